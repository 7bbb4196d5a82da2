"""Seeded sentences of a made-up language."""

import random

_SUBJECTS = ["the cat", "a dog", "my friend", "the old man", "her sister", "that bird", "our teacher", "a child"]
_VERBS = ["sees", "likes", "finds", "paints", "carries", "wants", "drops", "sells"]
_COLOURS = ["red", "green", "blue", "yellow", "black", "white"]
_THINGS = ["ball", "house", "book", "apple", "boat", "chair", "stone", "hat"]


def sentences(count: int) -> list[str]:
    """No two are the same, so that any split of them is a true one."""
    every = [f"{a} {b} a {c} {d} ." for a in _SUBJECTS for b in _VERBS for c in _COLOURS for d in _THINGS]
    return random.Random(0).sample(every, count)
