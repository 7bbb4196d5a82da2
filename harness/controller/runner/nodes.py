"""A further node of a run that spans several. Node 0 owns the folder and judges; the others only add ranks."""

import contextlib
import json
import socket
import time
from pathlib import Path

from harness.controller.config.compose import leaves
from harness.controller.config.plan import Task
from harness.controller.envs import cache
from harness.controller.envs.prepare import entry_script
from harness.controller.matrix.outcomes import Outcome
from harness.controller.runner.cell import Options, prepare_start
from harness.controller.runner.confine.fence import Fence
from harness.controller.runner.launch import Launcher
from harness.controller.runner.places import find_places
from harness.errors import BuildError, InputError
from harness.protocol.events import Exit
from harness.protocol.files import write_whole
from harness.protocol.spec import FILE_NAME, CellSpec, events_file
from harness.protocol.stream import EventReader

_MAY_DIFFER = ("nodes.rank", "threads", "python", "env.", "stack.build")


def join(task: Task, folder: Path, options: Options) -> bool:
    """Returns whether this node's ranks finished."""
    with cache.in_use():
        place = find_places([task], options.say)[task.cell]
        if isinstance(place, Outcome):
            raise BuildError(place.error or place.unsupported)
        start = prepare_start(task, place, folder, options, range(task.devices_per_node))
        _wait_for_first_node(start.spec, options.say)
        _require_same_job(start.spec)
        with (
            contextlib.closing(Launcher(entry_script(options.say))) as launcher,
            contextlib.closing(Fence(task, start.spec, launcher.gateway)) as fence,
        ):
            write_whole(fence.spec.path, fence.spec.dumps())
            launcher.launch(start.within(fence.spec), warm=False, poll=lambda: False)
    streams = [EventReader(events_file(start.spec.logs, rank)).new() for rank in start.spec.own_ranks]
    return all(any(isinstance(event, Exit) and not event.status for event in stream) for stream in streams)


def _wait_for_first_node(spec: CellSpec, say: cache.Say) -> None:
    """Its launcher listens only once it has laid out the folder."""
    host, port = spec.first_node
    limit = spec.watchdog.setup_seconds or float("inf")
    say(f"Waiting for node 0 at {host}:{port}.")
    deadline = time.monotonic() + limit
    while time.monotonic() < deadline:
        with contextlib.suppress(OSError), socket.create_connection((host, port), timeout=5):
            return
        time.sleep(0.5)
    raise BuildError(f"Node 0 did not answer at {host}:{port} within watchdog.setup_seconds ({limit:.0f}).")


def _require_same_job(spec: CellSpec) -> None:
    path = Path(spec.out, FILE_NAME)
    if not (path.exists() and spec.scratch.exists()):
        raise InputError(f"Node 0 is not running in {spec.out}. Every node needs the same --out, on a shared disk.")
    first = CellSpec.of(json.loads(path.read_bytes()))
    theirs, ours = (dict(leaves({**each.config, "--resume": each.resume})) for each in (first, spec))
    for key in sorted(theirs.keys() | ours.keys()):
        if theirs.get(key) != ours.get(key) and not key.startswith(_MAY_DIFFER):
            raise InputError(f"Node 0 has {key}={theirs.get(key)}, and this node {ours.get(key)}. They must agree.")
