"""The one file that the controller hands to a worker: `config.json` in the cell's folder."""

from __future__ import annotations

import json
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

FILE_NAME = "config.json"


@dataclass(frozen=True)
class Order:
    cell: dict[str, str]
    config: dict[str, Any]
    out: str
    scenario_folder: str
    framework: str
    device: str  # cpu or cuda
    ranks: int  # how many ways a batch is split
    processes: int
    micro_batch_size: int | None
    deepspeed: dict[str, Any] | None
    entry: str = "main"  # the function of job.py to call
    resume: bool = False
    format: int = 1

    @property
    def logs(self) -> Path:
        return Path(self.out, "logs")

    @property
    def scratch(self) -> Path:
        return Path(self.out, ".scratch")

    @property
    def path(self) -> Path:
        return Path(self.out, FILE_NAME)

    def dumps(self) -> str:
        return json.dumps(asdict(self), indent=2)

    @classmethod
    def read(cls, path: str) -> Order:
        return cls(**json.loads(Path(path).read_bytes()))


def log_file(logs: Path, rank: int) -> Path:
    return logs / f"rank{rank}.log"


def events_file(logs: Path, rank: int) -> Path:
    return logs / f"rank{rank}.events.jsonl"


def stacks_file(logs: Path, rank: int) -> Path:
    return logs / f"rank{rank}.stacks.txt"


def launcher_log(logs: Path) -> Path:
    return logs / "launcher.log"
