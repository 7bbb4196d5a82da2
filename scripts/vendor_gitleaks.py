"""Writes gitleaks' forms of tokens, and its licence, into harness/protocol/secrets/. Needs apt, and Python 3.11.

    python scripts/vendor_gitleaks.py

The rules come from Debian's package, which apt checks against the archive's signature. Nothing is installed.
"""

import re
import subprocess
import tempfile
from pathlib import Path

import tomllib

PACKAGE = "golang-github-gitleaks-gitleaks-dev"
ARCHIVE = "deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] http://deb.debian.org/debian testing main"
TARGET = Path(__file__).parent.parent / "harness/protocol/secrets"

# gitleaks keeps these from matching ordinary text by a measure of entropy, which a made-up or unlucky token fails.
TOO_LOOSE = ("facebook-access-token", "sourcegraph-access-token", "square-access-token", "vault-service-token")
# Only a form that is one word, with a fixed beginning, can be found at a log's speed. The others go by their names.
NOT_ONE_WORD = re.compile(r"\\s|\[ |://|\\t|^(\(\?i\))?(\\b)?\(?\[")
END = re.compile(r"""\(\?:\[\\x60'"\\s;\]\|\\\\\[nr\]\|\$(\|\\b)?\)$|\(\?:\[\^[^\]]+\]\|\\z\)$|\\b$""")


def translated(regex: str) -> str | None:
    """From Go's syntax to Python's, with no groups and nothing around the token. None for a rule of another kind."""
    regex = END.sub("", regex)
    if NOT_ONE_WORD.search(regex):
        return None
    regex = regex.replace(r"\b", "")
    regex = re.sub(r"(?<!\\)\((\?P<\w+>|(?!\?))", "(?:", regex)
    regex = regex.replace("|ACCA)", ")")  # with it, one in 256 strings of twenty bases of DNA is a key of AWS
    return with_scoped_flags(regex)


def with_scoped_flags(regex: str) -> str:
    """In Go, (?i) holds from where it stands to the end of its group."""
    before, flag, rest = regex.partition("(?i)")
    if not flag:
        return regex
    depth, end = 0, len(rest)
    for found in re.finditer(r"\\.|\[(?:\\.|[^\]])*\]|[()]", rest):
        depth += {"(": 1, ")": -1}.get(found[0], 0)
        if depth < 0:
            end = found.start()
            break
    return f"{before}(?i:{with_scoped_flags(rest[:end])}){with_scoped_flags(rest[end:])}"


def unpack(folder: Path) -> str:
    """Returns the release."""
    (folder / "lists/partial").mkdir(parents=True)
    (folder / "sources.list").write_text(ARCHIVE)
    places = {"State::Lists": "lists", "Cache": ".", "Etc::SourceList": "sources.list", "Etc::SourceParts": "none"}
    apt = ["apt-get", "-qq", *(f"-oDir::{name}={folder / place}" for name, place in places.items())]
    subprocess.run([*apt, "update"], check=True)
    subprocess.run([*apt, "download", PACKAGE], cwd=folder, check=True)
    (package,) = folder.glob("*.deb")
    subprocess.run(["dpkg-deb", "--extract", package, folder], check=True)
    return package.name.split("_")[1].partition("-")[0]


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        release = unpack(Path(folder))
        rules = tomllib.loads(next(Path(folder).rglob("config/gitleaks.toml")).read_text())["rules"]
        licence = Path(folder, "usr/share/doc", PACKAGE, "copyright").read_text()
    lines = [
        f'"""The forms of tokens that gitleaks {release} knows. scripts/vendor_gitleaks.py writes this file.\n',
        'Its licence is in gitleaks.LICENSE.\n"""\n\n# ruff: noqa: E501\n# fmt: off\nFORMS = {',
    ]
    for rule in rules:
        if "path" not in rule and rule["id"] not in TOO_LOOSE and (form := translated(rule["regex"])):
            re.compile(form)
            lines.append(f'    "{rule["id"]}": r"{form}",')
    (TARGET / "gitleaks.py").write_text("\n".join([*lines, "}\n"]))
    (TARGET / "gitleaks.LICENSE").write_text(licence)


if __name__ == "__main__":
    main()
