"""Text files: a corpus, a table, molecules, and names in three languages."""

import itertools
import random
from collections.abc import Iterable
from pathlib import Path

from ecosystem.inputs.words import sentences


def write(name: str, lines: Iterable[str]) -> None:
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_text("".join(f"{line}\n" for line in lines))


random.seed(0)
write("data/wikitext-2.txt", sentences(60))

people = [f"{random.gauss(40, 9):.2f},{random.gauss(170, 8):.2f},{random.choice('abc')}" for _ in range(120)]
write("table.csv", ["age,height,group", *people])
for name in ("train", "eval"):  # AutoKeras's tests download these as they are imported
    write(f"keras/datasets/{name}.csv", ["age,height,group", *people])

chains = itertools.product(range(1, 11), ["", "O", "N", "Cl"])
write("molecules.csv", ["smiles,weight", *(f"{'C' * size}{end},{size + len(end) / 2}" for size, end in chains)])

for language, letters in {"North": "aeklmn", "South": "iourst", "West": "aybdgw"}.items():
    write(f"names/{language}.txt", ("".join(random.choices(letters, k=random.randint(4, 8))) for _ in range(30)))
