"""What a launcher has told this process, and how its ranks tell each other one thing before they have a folder."""

import os
from dataclasses import dataclass

_PADDLE_RANK = "PADDLE_TRAINER_ID"


@dataclass(frozen=True)
class Launch:
    framework: str | None = None  # whose launcher it is
    rank: int = 0
    ranks: int = 1
    ranks_per_node: int = 1
    address: str = ""  # of the first node

    @classmethod
    def of_environment(cls) -> "Launch":
        said = os.environ
        if said.get(_PADDLE_RANK):
            ranks = int(said.get("PADDLE_TRAINERS_NUM") or 1)
            here = int(said.get("PADDLE_LOCAL_SIZE") or ranks)
            return cls("paddle", int(said[_PADDLE_RANK]), ranks, here, said.get("PADDLE_MASTER", ""))
        if said.get("RANK") and said.get("WORLD_SIZE"):
            ranks = int(said["WORLD_SIZE"])
            here = int(said.get("LOCAL_WORLD_SIZE") or ranks)
            return cls("torch", int(said["RANK"]), ranks, here, f"{said.get('MASTER_ADDR')}:{said.get('MASTER_PORT')}")
        return cls()

    @property
    def words(self) -> list[str]:
        """The same in the keys of `harness run`."""
        words = [f"ranks={self.ranks}"] if self.framework else []
        if (nodes := self.ranks // self.ranks_per_node) > 1:
            node = self.rank // self.ranks_per_node
            words += [f"nodes.count={nodes}", f"nodes.rank={node}", f"nodes.address={self.address}"]
        return words

    def from_main(self, text: str = "") -> str:
        """The main rank's text. Every rank calls this once."""
        if self.ranks == 1:
            return text
        if self.framework == "paddle":
            from harness.runtime.integrations.paddle.private import launchers_store, serve_store_on_loopback

            if self.ranks == self.ranks_per_node:
                serve_store_on_loopback()
            store = launchers_store()
        else:
            from harness.runtime.process.rank.torch.group import launchers_store

            store = launchers_store()
        key = f"harness/out/{os.environ.get('TORCHELASTIC_RESTART_COUNT', 0)}"  # the store outlives a restart
        if self.rank == 0:
            store.set(key, text)
        return bytes(store.get(key)).decode()
