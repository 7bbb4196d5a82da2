"""A graph whose edges join nodes of one class, in the files of the Cora data set."""

import pickle
from pathlib import Path

import numpy as np

CLASSES, TRAINING, KNOWN, NODES = 3, 60, 560, 600  # the 500 after the training nodes are taken for validation

random = np.random.default_rng(0)
labels = np.eye(CLASSES)[np.arange(NODES) % CLASSES]
features = labels @ random.normal(size=(CLASSES, 8)) + random.normal(size=(NODES, 8))
edges = {node: [(node + step) % NODES for step in (-CLASSES, CLASSES)] for node in range(NODES)}

folder = Path("datasets/Cora/Cora/raw")
folder.mkdir(parents=True)
for prefix, nodes in {"": slice(TRAINING), "all": slice(KNOWN), "t": slice(KNOWN, NODES)}.items():
    (folder / f"ind.cora.{prefix}x").write_bytes(pickle.dumps(features[nodes]))
    (folder / f"ind.cora.{prefix}y").write_bytes(pickle.dumps(labels[nodes]))
(folder / "ind.cora.graph").write_bytes(pickle.dumps(edges))
(folder / "ind.cora.test.index").write_text("".join(f"{node}\n" for node in range(KNOWN, NODES)))
