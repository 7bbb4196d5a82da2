"""How a cell divides: into ranks, nodes and micro-batches."""

import re

from harness.controller.config.compose import Config
from harness.errors import InputError
from harness.protocol.cells import Cell
from harness.runtime import engines


def ranks(config: Config) -> int:
    """How many ways a batch is split."""
    engine = engines.named(config["parallel"]["engine"])
    wanted = config["ranks"] or max(config["parallel"]["ranks"], config["nodes"]["count"])
    count = max(wanted, engine.fewest_ranks) if engine.takes_ranks else 1
    _check_nodes(config, count)
    return count


def _check_nodes(config: Config, ranks: int) -> None:
    count, rank, address = (config["nodes"][key] for key in ("count", "rank", "address"))
    if rank >= count:
        raise InputError(f"nodes.rank counts from 0, so it must be below nodes.count, which is {count}.")
    if count == 1:
        return
    if not engines.named(config["parallel"]["engine"]).has_process_group or config["executor"]["kind"] != "local":
        raise InputError("Several nodes need parallel=ddp, fsdp or a ZeRO stage, and `harness run` on each of them.")
    if ranks % count:
        raise InputError(f"ranks counts those of all nodes, and {ranks} does not divide by nodes.count {count}.")
    if not (found := re.fullmatch(r"[\w.-]+:(\d+)", address or "")) or not 0 < int(found[1]) < 2**16:
        raise InputError("Several nodes need nodes.address=HOST:PORT: node 0's name, and a port that is free on it.")


def micro_batch_size(train: Config, ranks: int, cell: Cell) -> int | None:
    batch_size, micro = train["batch_size"], train["micro_batch_size"]
    if batch_size is None:
        return None
    unit = ranks * (micro or 1)
    if batch_size % unit:
        parts = f"{ranks} ranks" + (f" × train.micro_batch_size {micro}" if micro else "")
        raise InputError(
            f"train.batch_size {batch_size} is global, and does not divide by {parts} under {cell.parallel}. "
            f"Use a multiple of {unit}, such as {(batch_size // unit + 1) * unit}."
        )
    return micro or batch_size // ranks
