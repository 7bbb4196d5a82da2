"""Where each cell will run, or why it cannot. Every environment is built before the first cell starts."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from harness.controller.config import preload
from harness.controller.config.plan import Task
from harness.controller.envs import cache, machine, prepare
from harness.controller.envs.environment import Environment
from harness.controller.matrix.outcomes import Outcome
from harness.controller.runner import memory
from harness.controller.runner.confine import abilities, policy
from harness.errors import BuildError, Unsupported
from harness.protocol import secrets
from harness.protocol.cells import Cell

_VISIBLE = "CUDA_VISIBLE_DEVICES"


@dataclass(frozen=True)
class Place:
    environment: Environment
    device: str
    gpus: int = 0  # that it sees


def find_places(tasks: Sequence[Task], say: cache.Say) -> dict[Cell, Place | Outcome]:
    environments = _Environments(say)
    places: dict[Cell, Place | Outcome] = {}
    for task in tasks:
        try:
            if task.case and task.case.not_reproduced and task.config["device"] != "cuda":
                raise Unsupported(task.case.not_reproduced)
            if task.config["device"] == "cuda" and not machine.has_nvidia_driver():
                raise Unsupported("device=cuda needs an NVIDIA GPU and its driver, and this machine has none.")
            if policy.is_confined(task):
                abilities.store_for(None, policy.has_own_network(task))
            places[task.cell] = _place(task, environments.of(task))
        except Unsupported as reason:
            places[task.cell] = Outcome(unsupported=secrets.hidden(str(reason)), is_not_taken=reason.is_not_taken)
        except BuildError as error:
            places[task.cell] = Outcome(error=secrets.hidden(str(error)))
    return places


def build_environments(tasks: Sequence[Task], say: cache.Say) -> dict[Cell, Outcome]:
    """For cells that will run on another machine. Returns those whose environment cannot be built."""
    environments = _Environments(say)
    failed = {}
    for task in tasks:
        try:
            environments.of(task)
        except Unsupported:
            continue  # it may yet be supported there
        except BuildError as error:
            failed[task.cell] = Outcome(error=secrets.hidden(str(error)))
    return failed


class _Environments:
    """Remembers a failure too, so that a build that fails is tried once, not once for each cell."""

    def __init__(self, say: cache.Say) -> None:
        self._say = say
        self._found: dict[str, Environment | Exception] = {}

    def of(self, task: Task) -> Environment:
        cell, config, framework = task.cell, task.config, task.framework
        key = cache.key(cell.stack, config["stack"], config["python"], config["pins"], task.shows_imports)
        host = self._once(key, lambda: prepare.on_host(cell.stack, config, self._say, not task.shows_imports))
        if not host.locked and not host.preload:
            host = replace(host, preload=preload.for_cell(framework, task.command))
        if config["image"]["kind"] == "host":
            return host
        key = cache.key(key, cell.image, config["image"], framework, config["device"])
        entered = self._once(key, lambda: prepare.in_image(host, cell.image, framework, config, self._say))
        # A case about an import that fails must be left to show it, so its image need only start Python.
        entered.require_start("sys" if task.may_fail_to_import else framework)
        return entered

    def _once(self, key: str, make: Callable[[], Environment]) -> Environment:
        if key not in self._found:
            try:
                self._found[key] = make()
            except (BuildError, Unsupported) as error:
                self._found[key] = error
        if isinstance(found := self._found[key], Exception):
            raise found
        return found


def _place(task: Task, environment: Environment) -> Place:
    if missing := environment.missing(task.imports):
        raise BuildError(f"{environment.python} lacks {', '.join(missing)}. Install that, or choose another stack.")
    if task.engine.needs and (missing := environment.missing(task.engine.needs)):
        raise Unsupported(
            f"parallel={task.cell.parallel} needs {', '.join(missing)}, which {environment.python} lacks.",
            is_not_taken=True,
        )
    if task.config["limits"]["memory_mb"]:
        if task.config["image"]["kind"] == "oci":
            raise Unsupported("limits.memory_mb does not reach into a container, which its engine starts.")
        if not memory.has_means():
            raise Unsupported("limits.memory_mb needs systemd-run, or a memory cgroup that you may write to.")
    device = task.config["device"]
    if device != "cpu" and (visible := task.config["env"].get(_VISIBLE)) is not None:
        environment = replace(environment, extra=(*environment.extra, (_VISIBLE, str(visible))))
    gpus = 0 if device == "cpu" else environment.gpus(task.framework)
    if device != "cuda" and not gpus:
        return Place(environment, "cpu")
    if gpus < task.devices_per_node:
        raise Unsupported(
            f"parallel={task.cell.parallel} needs {task.devices_per_node} GPU{'s' * (task.devices_per_node > 1)}, and "
            f"stack {task.cell.stack} sees {gpus} in image {task.cell.image}. {_remedy(task, environment, gpus)}"
        )
    # Older releases look for nvcc wherever there is a GPU, and transformers imports DeepSpeed wherever it is installed.
    if environment.locked and "MissingCUDA" in (error := environment.import_error("deepspeed") or ""):
        raise Unsupported(f"On a GPU, this stack's DeepSpeed needs the CUDA toolkit: {error}. Or set device=cpu.")
    # DeepSpeed asks the card for its kind as it is imported, and CUDA does not survive a fork.
    preload = tuple(name for name in environment.preload if not name.endswith(("deepspeed", "warm_up")))
    return Place(replace(environment, preload=preload), "cuda", gpus)


def _remedy(task: Task, environment: Environment, gpus: int) -> str:
    if gpus:
        return "Set gpu.share=true, fewer ranks or device=cpu."
    if task.config["image"]["kind"] not in ("host", "oci"):
        return "Only the host and oci: images reach a GPU."
    if task.framework == "paddle":
        return "No stack has Paddle's GPU build. Install paddlepaddle-gpu yourself, and use stack=current."
    if not environment.locked:
        return "Install a build of torch that this driver can run."
    if task.config["stack"]["build"] == "auto":
        return "Its torch has no build for this driver and card. Choose a newer stack, or device=cpu."
    return "Set stack.build=auto or device=cpu."
