"""A case that is a folder: its script runs there, and its paths start there."""

from pathlib import Path
from typing import Any, TypeVar

from msgspec.structs import replace

from harness.controller.matrix.cases import FOLDER_KEY, Advice, Case, Failing

_PATHS = ("script.path", "deepspeed.config")

Part = TypeVar("Part", bound=Advice | Failing)


def placed(case: Case, folder: Path) -> Case:
    def keys(given: dict[str, Any]) -> dict[str, Any]:
        return given | {key: str(folder / given[key]) for key in _PATHS if isinstance(given.get(key), str)}

    def part(each: Part) -> Part:
        return replace(each, set=keys(each.set))

    fails_in = tuple(map(part, case.broken.fails_in))
    return replace(
        case,
        broken=replace(case.broken, set={FOLDER_KEY: str(folder)} | keys(case.broken.set), fails_in=fails_in),
        fixes={name: part(each) for name, each in case.fixes.items()},
        failed_advice={name: part(each) for name, each in case.failed_advice.items()},
    )
