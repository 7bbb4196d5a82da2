"""One process, and nothing around the model."""

from harness.runtime.engines.base import Engine


class Single(Engine):
    name = "single"
    ranks = 1
    takes_ranks = False
    has_process_group = False
    frameworks = ("torch", "paddle")


ENGINES = [Single()]
