"""The list of programs: what a row of programs.yaml may say."""

from pathlib import Path

import msgspec

from harness.protocol.findings import Finding

FILE = Path(__file__).parent / "programs.yaml"


class Excerpt(msgspec.Struct, forbid_unknown_fields=True):
    """An example in a README or a docstring, from the first line that holds `first` to the next that holds `last`."""

    file: str
    first: str
    last: str


class TrueFault(msgspec.Struct, forbid_unknown_fields=True):
    """A fault that the program really has, as its source shows."""

    guard: str
    says: str  # a part of the finding's message
    reason: str

    def matches(self, finding: Finding) -> bool:
        return finding.guard == self.guard and self.says in finding.message


class Program(msgspec.Struct, forbid_unknown_fields=True):
    project: str
    environment: str
    command: str
    weights: list[str]  # patterns of files that it must leave, and that are compared with no mask
    sdist: str | None = None
    take: list[str] = []  # the sdist's files and folders that the command needs
    excerpt: Excerpt | None = None  # of the sdist. It becomes example.py
    inputs: list[str] = []  # scripts in inputs/
    configs: list[str] = []  # files in configs/
    env: dict[str, str] = {}
    probe: bool = False  # see probe/sitecustomize.py
    masks: list[str] = []  # besides those of masks.yaml
    varies: list[str] = []  # patterns of files whose contents differ from one run alone to the next
    true_faults: list[TrueFault] = []
    quick: bool = False


def read(file: Path) -> dict[str, Program]:
    return msgspec.yaml.decode(file.read_bytes(), type=dict[str, Program])
