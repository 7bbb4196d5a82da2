"""`PYTHONPATH=. python train.py` in a shell script would drop our folder. A stand-in for `python` puts it back.

A stand-in is on the `PATH`, where a script can notice it. So there are none unless they are needed, and harmless.
"""

from __future__ import annotations

import contextlib
import os
import re
import shutil
from pathlib import Path
from typing import Sequence

SITE = "HARNESS_ATTACH_SITE"
_STARTERS = ("python", "python3", "torchrun", "accelerate", "deepspeed")
_REPLACES_THE_PATH = re.compile(r"\bPYTHONPATH=(?!\S*\$\{?PYTHONPATH)|\bunset\b.*PYTHONPATH")
_ASKS_WHERE = re.compile(rf"\b(which|whereis|command -[vV]|type(?: -\w+)?) +[\"']?({'|'.join(_STARTERS)}|\$)")
_LONGEST_SCRIPT = 1 << 20
# bash, since other shells drop the variables whose names they cannot spell.
_STAND_IN = """#!{shell}
site=${site} own=${{0%/*}} name=${{0##*/}}
case ":$PYTHONPATH:" in *":$site:"*) ;; *) export PYTHONPATH="$site${{PYTHONPATH:+:$PYTHONPATH}}" ;; esac
IFS=:
for folder in $PATH; do
  [ "$folder" != "$own" ] && [ -f "$folder/$name" ] && [ -x "$folder/$name" ] && exec "$folder/$name" "$@"
done
echo "$name: not found" >&2
exit 127
"""


def are_needed(words: Sequence[str]) -> bool:
    return bool(_REPLACES_THE_PATH.search(_text_of(words)))


def are_harmless(words: Sequence[str]) -> bool:
    return not _ASKS_WHERE.search(_text_of(words))


def on_path(parent: Path, path: str) -> str:
    """A shell remembers where it found a program, so `parent` must last for as long as the job."""
    names = [name for name in _STARTERS if shutil.which(name, path=path)]
    folder = parent / "-".join(["bin", *names])
    folder.mkdir(parents=True, exist_ok=True)
    for name in names:
        partial = folder / f".{os.getpid()}"
        partial.write_text(_STAND_IN.format(shell=shutil.which("bash") or "/bin/sh", site=SITE))
        partial.chmod(0o755)
        partial.replace(folder / name)
    return os.pathsep.join([str(folder), path])


def _text_of(words: Sequence[str]) -> str:
    """The command, and the scripts that it names."""
    texts = list(words)
    for file in (Path(shutil.which(word) or word) for word in words):
        with contextlib.suppress(OSError):
            if file.is_file() and file.stat().st_size < _LONGEST_SCRIPT and b"\0" not in (data := file.read_bytes()):
                texts.append(data.decode(errors="replace"))
    return "\n".join(texts)
