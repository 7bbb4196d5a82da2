"""Coloured boxes on noise: in a folder for each class, with captions, with YOLO's labels, and in MNIST's format."""

import json
import random
import struct
from pathlib import Path

from PIL import Image, ImageDraw

SIDE = 64
COLOURS = ["red", "green", "blue"]


def write(name: str, content: str | bytes) -> None:
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_bytes(content.encode() if isinstance(content, str) else content)


random.seed(0)
for split, count in {"train": 24, "val": 9}.items():
    captions = []
    for number in range(count):
        kind, x, y = number % len(COLOURS), random.randint(16, 48), random.randint(16, 48)
        image = Image.frombytes("RGB", (SIDE, SIDE), random.randbytes(3 * SIDE * SIDE))
        ImageDraw.Draw(image).rectangle((x - 12, y - 12, x + 12, y + 12), COLOURS[kind])
        for name in (f"classes/{split}/{COLOURS[kind]}", f"boxes/images/{split}", f"captions/{split}"):
            Path(name).mkdir(parents=True, exist_ok=True)
            image.save(f"{name}/{number}.png")
        write(f"boxes/labels/{split}/{number}.txt", f"{kind} {x / SIDE} {y / SIDE} {24 / SIDE} {24 / SIDE}\n")
        captions.append({"file_name": f"{number}.png", "text": f"a {COLOURS[kind]} box at {x} {y}"})
    write(f"captions/{split}/metadata.jsonl", "".join(f"{json.dumps(row)}\n" for row in captions))
    rows = [f"captions/{split}/{row['file_name']}\t{row['text']}\n" for row in captions]
    write(f"{split}.tsv", "".join(["filepath\ttitle\n", *rows]))
write("boxes/data.yaml", json.dumps({"train": "images/train", "val": "images/val", "names": COLOURS}))

for split, count in {"train": 160, "t10k": 40}.items():
    digits = [random.randrange(10) for _ in range(count)]
    # Each digit is a bright band at its own height.
    pixels = bytes(
        255 if row // 2 == digit + 2 else random.randrange(64)
        for digit in digits
        for row in range(28)
        for _ in range(28)
    )
    write(f"MNIST/raw/{split}-images-idx3-ubyte", struct.pack(">4i", 2051, count, 28, 28) + pixels)
    write(f"MNIST/raw/{split}-labels-idx1-ubyte", struct.pack(">2i", 2049, count) + bytes(digits))
