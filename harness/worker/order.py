"""The one file that the controller hands to a worker: `config.json` in the cell's folder."""

from __future__ import annotations

import json
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from harness.worker import secrets

FILE_NAME = "config.json"


@dataclass(frozen=True)
class Order:
    cell: dict[str, str]
    config: dict[str, Any]
    out: str
    scenario_folder: str
    patches: list[str]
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
        return self.scratch / f"node{self.node}.json" if self.node else Path(self.out, FILE_NAME)

    @property
    def nodes(self) -> int:
        return int(self.config["nodes"]["count"])

    @property
    def node(self) -> int:
        return int(self.config["nodes"]["rank"])

    @property
    def own_ranks(self) -> range:
        """Those that run on this node."""
        share = self.processes // self.nodes
        return range(self.node * share, (self.node + 1) * share)

    @property
    def first_node(self) -> tuple[str, int]:
        host, _, port = self.config["nodes"]["address"].partition(":")
        return host, int(port)

    @property
    def is_on_loopback(self) -> bool:
        return self.nodes == 1 or self.first_node[0] == "localhost" or self.first_node[0].startswith("127.")

    def dumps(self) -> str:
        return json.dumps(asdict(self), indent=2)

    @classmethod
    def read(cls, path: str) -> Order:
        """In a worker: the file has placeholders for secrets, and the job needs the real ones."""
        secrets.take_back()
        return cls(**secrets.revealed(json.loads(Path(path).read_bytes())))


def log_file(logs: Path, rank: int) -> Path:
    return logs / f"rank{rank}.log"


def events_file(logs: Path, rank: int) -> Path:
    return logs / f"rank{rank}.events.jsonl"


def stacks_file(logs: Path, rank: int) -> Path:
    return logs / f"rank{rank}.stacks.txt"


def launcher_log(logs: Path, node: int = 0) -> Path:
    return logs / f"launcher{node or ''}.log"
