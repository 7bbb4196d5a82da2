"""Makes each cell of a matrix a test item. pytest loads this in every run, so the rest is imported only when needed."""

import contextlib
import hashlib
import os
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    from harness.protocol.results import CellResult


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line(
        "markers", "harness(command, **axes): one test for each cell, with the arguments of harness.api.matrix"
    )


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    if mark := metafunc.definition.get_closest_marker("harness"):
        from harness import api

        if "cell" not in metafunc.fixturenames:
            metafunc.fixturenames.append("cell")
        try:
            with _in(metafunc.config.rootpath):
                ids = api.plan(*mark.args, **mark.kwargs, references=False)
        except (api.InputError, api.BuildError) as error:
            pytest.fail(f"{metafunc.definition.name}: {error}", pytrace=False)
        metafunc.parametrize("cell", ids, indirect=True, ids=_short(ids))


@pytest.hookimpl(tryfirst=True)
def pytest_pyfunc_call(pyfuncitem: pytest.Function) -> None:
    """Here and not in the fixture, so that a bad verdict is a failed test, and no error of its setup."""
    if pyfuncitem.get_closest_marker("harness"):
        cell: Any = pyfuncitem.funcargs["cell"]
        if cell.verdict == "unsupported":
            pytest.skip(cell.reason)
        if cell.verdict in ("unexpected", "error"):
            where = f"\nat: {cell.failure.where}" if cell.failure and cell.failure.where else ""
            pytest.fail(f"{cell.verdict}: {cell.reason}{where}\nrerun: {cell.rerun}\nfiles: {cell.dir}", pytrace=False)


@pytest.fixture
def cell(request: pytest.FixtureRequest, tmp_path_factory: pytest.TempPathFactory) -> "CellResult":
    """The result of this test's cell. A matrix runs once, for all the tests and workers that have its arguments."""
    from dataclasses import replace

    from filelock import FileLock

    from harness import api
    from harness.controller.matrix.verdicts import never_ran
    from harness.controller.reports import results

    mark = request.node.get_closest_marker("harness")
    if mark is None:
        pytest.fail("The fixture `cell` needs @pytest.mark.harness(COMMAND) on its test.", pytrace=False)
    base = tmp_path_factory.getbasetemp()
    name = hashlib.sha256(repr((mark.args, mark.kwargs)).encode()).hexdigest()[:12]
    folder = (base.parent if hasattr(request.config, "workerinput") else base) / f"harness-{name}"
    with FileLock(folder.with_suffix(".lock")), _in(request.config.rootpath):
        if not folder.exists():
            api.matrix(*mark.args, **mark.kwargs, out=folder)
        found = {each.id: each for each in results.read(folder)}
        if request.param in found:
            own = found[request.param]
            if os.environ.get("CI") and own.named in never_ran(found.values()):
                own = replace(own, verdict="error", reason=f"The mark names this cell, but it cannot run. {own.reason}")
            return replace(own, dir=str(folder / own.dir))
        # The loop does not take this cell. The one that it runs in its place must not go unseen.
        planned = api.plan(*mark.args, **mark.kwargs)
    others = [each for each in found.values() if each.id not in planned]
    if not others:
        pytest.skip("The command's loop does not take this cell's settings.")
    worst = max(others, key=lambda each: results.VERDICTS.index(each.verdict))
    return replace(worst, dir=str(folder / worst.dir))


def _short(ids: list[str]) -> list[str]:
    """Precision and engine, and whatever else differs."""
    rows = [each.split(".", 4) for each in ids]
    shown = [place for place in range(5) if place in (2, 3) or len({row[place] for row in rows}) > 1]
    return ["-".join(row[place] for place in shown) for row in rows]


@contextlib.contextmanager
def _in(folder: Path) -> Iterator[None]:
    before = Path.cwd()
    os.chdir(folder)
    try:
        yield
    finally:
        os.chdir(before)
