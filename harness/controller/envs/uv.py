"""Runs uv with the user's pip settings, which uv itself ignores."""

import configparser
import contextlib
import os
import re
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

from uv import find_uv_bin

from harness.controller.envs import cache, programs
from harness.errors import BuildError
from harness.protocol import secrets

_TRUE = ("1", "true", "yes", "on", "y", "t")


def run(*arguments: str | Path, say: cache.Say | None = None, index_only: bool = False) -> str:
    """Return what uv prints, and pass each line of its progress to `say`.

    With `index_only`, local wheels and extra indexes are left out, as they must be for a lock that others will use.
    """

    def hear(line: str) -> None:
        if say and line and not line.startswith((" ", "Using", "Activate", "Creating")):
            say(f"  {line}")

    command = [find_uv_bin(), "--color=never", "--no-python-downloads", *secrets.revealed(list(map(str, arguments)))]
    if arguments[:2] == ("pip", "install") and _pip_settings().get("no-index", "").lower() in _TRUE:
        command.append("--no-index")  # it has no variable
    # In the cache, away from the uv settings and the .python-version of the user's project.
    return programs.run(command, cache.root(), environment(index_only), hear)


def dry_run(python: Path, *arguments: str, held: Sequence[str] = ()) -> list[str]:
    """What uv would install, as requirements. It keeps each installed package that will do."""
    with tempfile.NamedTemporaryFile("w", suffix=".txt") as constraints:
        print(*held, sep="\n", file=constraints, flush=True)
        options = ["--dry-run", "--break-system-packages", *(["--constraints", constraints.name] if held else [])]
        return re.findall(r"^ \+ (.+)$", run("pip", "install", "--python", python, *options, *arguments), re.MULTILINE)


def is_unsolvable(error: BuildError) -> bool:
    """As against a failed download or build. Only the end of a long proof is quoted."""
    return bool(re.search(r"No solution found|unsatisfiable", str(error)))


def environment(index_only: bool = False) -> dict[str, str]:
    pip = _pip_settings()
    translated = {
        "UV_CACHE_DIR": str(cache.root() / "downloads" / "uv"),
        "UV_DEFAULT_INDEX": "" if "UV_INDEX_URL" in os.environ else pip.get("index-url", ""),
        "UV_INDEX": " ".join(pip.get("extra-index-url", "").split()),
        # pip takes the best match of all indexes. The locked hashes make that safe.
        "UV_INDEX_STRATEGY": "unsafe-best-match" if pip.get("extra-index-url") else "",
        "UV_FIND_LINKS": ",".join(_places(pip.get("find-links", ""))),
        "UV_INSECURE_HOST": " ".join(pip.get("trusted-host", "").split()),
        "UV_HTTP_TIMEOUT": pip.get("timeout", pip.get("default-timeout", "")).partition(".")[0],
        "SSL_CERT_FILE": pip.get("cert") or os.environ.get("REQUESTS_CA_BUNDLE", ""),
        "UV_SYSTEM_CERTS": "true",  # pip trusts the system's certificates
        "SSL_CLIENT_CERT": pip.get("client-cert", ""),
    }
    variables = {name: value for name, value in translated.items() if value} | dict(os.environ)
    if proxy := pip.get("proxy"):  # for pip, it wins over the variables
        variables |= dict.fromkeys(["HTTP_PROXY", "HTTPS_PROXY", "http_proxy", "https_proxy"], proxy)
    # DS_ACCELERATOR makes DeepSpeed's build import torch, which is not there yet.
    unwanted = ["VIRTUAL_ENV", "UV_PYTHON", "PYTHONPATH", "DS_ACCELERATOR", "UV_TORCH_BACKEND"]
    if index_only:
        unwanted += ["UV_FIND_LINKS", "UV_INDEX", "UV_EXTRA_INDEX_URL"]
    return {name: value for name, value in variables.items() if name not in unwanted}


def _places(find_links: str) -> list[str]:
    """pip passes over a folder that does not exist, and uv stops at it."""
    folders = {place: Path(place).expanduser().absolute() for place in find_links.split()}
    return [
        place if "://" in place else str(path) for place, path in folders.items() if "://" in place or path.exists()
    ]


def _pip_settings() -> dict[str, str]:
    """From pip's files and variables, in pip's order. pip itself may not be installed."""
    shared = os.environ.get("XDG_CONFIG_DIRS", "/etc/xdg").split(os.pathsep)
    own = Path(os.environ.get("XDG_CONFIG_HOME", Path.home() / ".config"))
    files = [*(Path(folder, "pip/pip.conf") for folder in shared), Path("/etc/pip.conf")]
    files += [Path.home() / ".pip/pip.conf", own / "pip/pip.conf", Path(sys.prefix, "pip.conf")]
    if chosen := os.environ.get("PIP_CONFIG_FILE"):
        files = [] if chosen == os.devnull else [*files, Path(chosen)]
    parser = configparser.RawConfigParser(strict=False)
    with contextlib.suppress(configparser.Error):  # pip's to complain of
        parser.read(files, encoding="utf-8")
    pairs = [pair for section in ("global", "install") if section in parser for pair in parser.items(section)]
    pairs += [(name.removeprefix("PIP_"), value) for name, value in os.environ.items() if name.startswith("PIP_")]
    return {name.lower().replace("_", "-"): value for name, value in pairs}
