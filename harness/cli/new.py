"""Copy a scenario to ./scenarios/NAME, without its cases, to start real work from."""

import argparse
import json
import re
import shutil
import tempfile
from importlib import metadata
from pathlib import Path
from urllib.parse import unquote, urlsplit

import jinja2

from harness import paths
from harness.config import catalog
from harness.errors import InputError

# What a scenario's README says below this line is about its cases.
_CASES_BEGIN = "<!-- cases -->"


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("name", metavar="NAME")
    parser.add_argument("--from", dest="source", required=True, metavar="SCENARIO", help="`harness list` shows them")


def main(options: argparse.Namespace) -> int:
    name, source = options.name, catalog.load_scenario(options.source)
    if not re.fullmatch(r"\w[\w-]*", name):
        raise InputError(f'"{name}" cannot name a scenario. Use letters, digits, - and _.')
    target = Path("scenarios", name)
    if target.exists() or target.is_symlink() or target.parent.is_file():
        raise InputError(f"{target} is taken, and is never overwritten. Choose another name.")
    target.parent.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".new-", dir=target.parent) as workshop:
        copy = Path(workshop, name)
        _copy(source.folder, copy)
        (copy / "README.md").write_text(_readme(source.folder, name), encoding="utf-8")
        copy.rename(target)
    print(f"Wrote {target}, from {source.name}. Edit its job.py and scenario.yaml.")
    _add_noxfile()
    print(f"  harness run {name}\n  harness matrix {name}")
    return 0


def _copy(source: Path, target: Path) -> None:
    """Contents only: an installed package's files and folders may be read-only."""
    for file in source.rglob("*"):
        parts = file.relative_to(source).parts
        if file.is_file() and parts[0] != "cases" and "__pycache__" not in parts:
            target.joinpath(*parts).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(file, target.joinpath(*parts))


def _readme(source: Path, name: str) -> str:
    file = source / "README.md"
    text = file.read_text(encoding="utf-8").partition(_CASES_BEGIN)[0] if file.exists() else ""
    text = re.sub(r"\A# .*\n", "", text)
    text = re.sub(rf"(harness (?:run|matrix)) {re.escape(source.name)}(?![\w-])", rf"\1 {name}", text)
    text = re.sub(r"\[([^]]+)]\(\.\./[^)]*\)", r"\1", text)  # links into the harness's own tree
    return f"# {name}\n{text.rstrip()}\n"


def _add_noxfile() -> None:
    if Path("noxfile.py").exists():
        return
    source = _where_from()
    if source is None:
        print("Wrote no noxfile.py: this installation does not record where it came from.")
        return
    template = jinja2.Template((paths.PACKAGE / "templates/noxfile.py.jinja").read_text(), keep_trailing_newline=True)
    literals = {"source": source, "precisions": list(catalog.group_files("precision"))}
    with Path("noxfile.py").open("x", encoding="utf-8") as file:
        file.write(template.render({key: json.dumps(value, ensure_ascii=False) for key, value in literals.items()}))
    print(f"Wrote noxfile.py, which installs the harness from {source[-1]}.")


def _where_from() -> list[str] | None:
    """pip's arguments for this very harness, from what its installer recorded (PEP 610)."""
    try:
        origin = json.loads(metadata.distribution("training-harness").read_text("direct_url.json") or "null")
    except metadata.PackageNotFoundError:
        return None
    if origin is None:
        return None
    if origin.get("dir_info", {}).get("editable"):
        return ["-e", unquote(urlsplit(origin["url"]).path)]
    url = re.sub(r"^(https?://)[^/]*@", r"\1", origin["url"])  # a token must not reach the user's repository
    if vcs := origin.get("vcs_info"):
        url = f"{vcs['vcs']}+{url}@{vcs['commit_id']}"
    return [url + (f"#subdirectory={origin['subdirectory']}" if "subdirectory" in origin else "")]
