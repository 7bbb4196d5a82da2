"""Shrinks each config that the script reads with `from_pretrained`, with all the configs inside it."""

from __future__ import annotations

import sys
import traceback
from typing import TYPE_CHECKING, Any, Callable, Iterator

from harness.runtime.emulate.tiny import depth, literals, saves, width
from harness.runtime.instrument.registry import around
from harness.runtime.process.rank.context import Job

if TYPE_CHECKING:
    from transformers import PretrainedConfig

_WARNING = (
    "{} is a few narrow layers with seeded weights, so its losses mean nothing, "
    "and a fault that needs the real weights, sizes or memory cannot show."
)
_PREPROCESSORS = ("tokenization_", "processing_", "feature_extraction_")


def base_class() -> type[PretrainedConfig]:
    module = sys.modules["transformers.configuration_utils"]
    return getattr(module, "PreTrainedConfig", None) or module.PretrainedConfig


def install(job: Job) -> None:
    """Each class may have a `from_pretrained` of its own, but all read a dictionary and then build from it."""
    names: list[str] = []  # of the pretrained config that was read last

    def get_config_dict(usual: Callable[..., object], kind: type, *arguments: object, **keywords: Any) -> object:
        name = arguments[0] if arguments else keywords.get("pretrained_model_name_or_path")
        found = usual(kind, *arguments, **keywords)
        names[:] = [] if _is_for_preprocessor() or saves.is_own_model(name, keywords.get("subfolder")) else [str(name)]
        return found

    def from_dict(usual: Callable[..., object], *arguments: object, **keywords: object) -> object:
        name = names.pop() if names else None
        built = usual(*arguments, **keywords)
        if name is not None:
            shrink(job, built[0] if isinstance(built, tuple) else built, name)
        return built

    def to_json_file(
        usual: Callable[..., object], config: PretrainedConfig, *arguments: object, **keywords: object
    ) -> object:
        vars(config).setdefault(saves.MARK, False)
        return usual(config, *arguments, **keywords)

    around(base_class(), "get_config_dict", get_config_dict)
    around(base_class(), "from_dict", from_dict)
    around(base_class(), "to_json_file", to_json_file)


def _is_for_preprocessor() -> bool:
    """A tokenizer reads the config only to learn its own class."""
    modules = (frame.f_globals.get("__name__", "") for frame, _ in traceback.walk_stack(sys._getframe()))
    return any(name.startswith("transformers.") and any(part in name for part in _PREPROCESSORS) for name in modules)


def parts(config: PretrainedConfig) -> Iterator[PretrainedConfig]:
    yield config
    for value in list(vars(config).values()):
        if isinstance(value, base_class()):
            yield from parts(value)


def is_shrunk(config: PretrainedConfig) -> bool:
    return bool(getattr(config, saves.MARK, False))


def shrink(job: Job, config: PretrainedConfig, name: str) -> None:
    """In place, since the script may hold it."""
    if is_shrunk(config):
        return
    real = _described(config)
    widths = {width.width_of(vars(part)) for part in parts(config)}
    narrows = not any(literals.is_written_out(each) for each in widths if each > width.WIDTH)
    outer = width.width_of(vars(config))
    for part in parts(config):
        if not is_shrunk(part):
            _cut(part)
            if narrows:
                width.narrow(vars(part), widths, outer)
            vars(part)[saves.MARK] = True
    job.change(f"model {name}", real, f"{_described(config)}, seeded", _WARNING.format(name))


def _cut(config: PretrainedConfig) -> None:
    real = depth.depth_of(vars(config))
    by_layer = config.to_dict().get("per_layer_config") if getattr(config, "is_heterogeneous", False) else None
    overrides = {int(layer): values for layer, values in (by_layer or {}).items()}
    kept = depth.cut(vars(config), overrides)
    if overrides:
        config.per_layer_config = {new: overrides[old] for new, old in enumerate(kept) if old in overrides}
    if len(kept) < real and getattr(config, "stage_names", None):  # a backbone names each layer
        config.stage_names = config.stage_names[: len(kept) + 1]
        config.out_indices = sorted({min(each, len(kept)) for each in config.out_indices})


def _described(config: PretrainedConfig) -> str:
    sizes = [(depth.depth_of(vars(part)), width.width_of(vars(part))) for part in parts(config)]
    return " and ".join(f"{layers} layers of width {wide}" for layers, wide in sizes if layers and wide) or "its layers"
