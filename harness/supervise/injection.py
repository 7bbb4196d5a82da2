"""The variables under which every Python that a command starts runs attach/sitecustomize.py."""

from __future__ import annotations

import contextlib
import os
import shlex
import shutil
from pathlib import Path
from typing import Mapping

from harness.protocol import gaps
from harness.protocol.spec import CellSpec

SPEC = "HARNESS_ATTACH_SPEC"
_STARTERS = ("python", "python3", "torchrun", "accelerate", "deepspeed")
# `PYTHONPATH=. python train.py` would drop our folder. A stand-in for the program puts it back, and runs the real one.
_STAND_IN = """#!/bin/sh
site={site} own={own}
case ":$PYTHONPATH:" in *":$site:"*) ;; *) export PYTHONPATH="$site${{PYTHONPATH:+:$PYTHONPATH}}" ;; esac
IFS=:
for folder in $PATH; do
  [ "$folder" != "$own" ] && [ -f "$folder/{name}" ] && [ -x "$folder/{name}" ] && exec "$folder/{name}" "$@"
done
echo "{name}: not found" >&2
exit 127
"""


def variables(spec: CellSpec, package: Path, usual: Mapping[str, str], is_program: bool) -> dict[str, str]:
    """`package` is our own folder. Several ranks may call this at once."""
    site = spec.scratch / "site"
    link = site / "package/harness"  # under which our frames are told from the user's, even in a checkout
    link.parent.mkdir(parents=True, exist_ok=True)
    with contextlib.suppress(FileExistsError):
        link.symlink_to(package)
    _write(site / "sitecustomize.py", (package / "attach/sitecustomize.py").read_text())
    gaps.lay_out(spec.scratch)
    changed = {
        SPEC: str(spec.path),
        "PYTHONPATH": os.pathsep.join(filter(None, [str(site), usual.get("PYTHONPATH")])),
        # A step limit must be there before the script is compiled, and a cell's ranks before its launcher runs.
        "HARNESS_ATTACH_AT_ONCE": "1" if spec.config["train"]["max_steps"] or not spec.is_watch else "",
    }
    if is_program:
        own, path = spec.scratch / "bin", usual.get("PATH", os.defpath)
        own.mkdir(exist_ok=True)
        for name in (name for name in _STARTERS if shutil.which(name, path=path)):
            _write(own / name, _STAND_IN.format(site=shlex.quote(str(site)), own=shlex.quote(str(own)), name=name))
        changed["PATH"] = os.pathsep.join([str(own), path])
    return changed


def has_started(spec: CellSpec, what: str) -> bool:
    """Whether any process has started `python`, or a `framework`."""
    return (spec.scratch / f"started-{what}").exists()


def _write(file: Path, text: str) -> None:
    partial = file.with_name(f".{os.getpid()}")
    partial.write_text(text)
    partial.chmod(0o755)
    partial.replace(file)
