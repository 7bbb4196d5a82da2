"""Made-up text of any size."""

import random
from pathlib import Path

from harness import paths


def write_corpus(path: Path, characters: int) -> Path:
    """Lines of words that are drawn from the sample corpus."""
    words = (paths.builtin("scenarios") / "lora/sample/corpus.txt").read_text(encoding="utf-8").split()
    draw, written = random.Random(0), 0
    with path.open("w", encoding="utf-8") as file:
        while written < characters:
            written += file.write(" ".join(draw.choices(words, k=draw.randrange(20, 200))) + "\n")
    return path
