"""The files that a job needs, under names and with contents that say nothing of this machine."""

import contextlib
import os
import re
from collections.abc import Callable
from pathlib import Path

from harness.controller.config import sources
from harness.protocol import secrets
from harness.readers.data import files_in

MOST_BYTES = 5_000_000  # a case belongs in a repository
REMOVED = "removed"
_ABSOLUTE = re.compile(r"(?<![\w:/.~}*)-])/[\w.+@-]+(?:/[\w.+@-]+)+")
_EVERYWHERE = ("/dev/", "/proc/", "/sys/", "/usr/", "/bin/", "/etc/")
_WORD = re.compile(r"[\w.+@/-]+")
_QUOTED = re.compile(r"""["']([\w.+@/-]+)["']""")
_KEY_FILES = re.compile(r"\..*|id_\w+|token|.*(credential|secret).*|.*\.(pem|key|env|p12)", re.IGNORECASE)
_OF_OUTPUTS = ("checkpoint-*", "results.json", "*/results.json", "script/cases")
_SETTINGS_FILES = (".sh", ".yaml", ".yml", ".toml", ".cfg", ".ini")  # in which values need no quotes
_CODE = (".py", ".json", *_SETTINGS_FILES)


class Bundle:
    def __init__(self, roots: list[Path]) -> None:
        """A file keeps its place below the first of `roots` that holds it."""
        self._roots = roots
        self._names: dict[Path, str] = {}
        self.files: dict[str, bytes] = {}
        self.left_out: dict[str, str] = {}  # each name with the reason
        self.has_removed_secrets = False

    def add(self, path: Path) -> str:
        """With all that it imports or names. Returns its name in the case."""
        path = Path(os.path.abspath(path))  # noqa: PTH100 (a link keeps the name that the job knows it by)
        if path not in self._names:
            name = self._names[path] = self._name_of(path)
            files = self._files_of(path)
            if sum(each.stat().st_size for each in files) + sum(map(len, self.files.values())) > MOST_BYTES:
                self.left_out[name] = f"a case holds {MOST_BYTES // 10**6} MB at most"
                return name
            for file in files:
                self._copy(file, str(Path(name, file.relative_to(path))))
        return self._names[path]

    def of_words(self, text: str) -> str:
        """A command's word, or a key's value."""
        text = self.cleaned(text, adds=True)
        self._add_named(_WORD.findall(text))
        return text

    def cleaned(self, text: str, adds: bool = False) -> str:
        """Without secrets, and without this machine's paths."""
        bare = secrets.PLACEHOLDER.sub(REMOVED, text)
        self.has_removed_secrets |= bare != text
        return self._without_paths(self._without_secrets(bare, _in_settings), adds)

    def _without_paths(self, text: str, adds: bool) -> str:
        def moved(found: re.Match[str]) -> str:
            path = Path(found[0])
            if found[0].startswith(_EVERYWHERE) and not self._root_of(path):
                return found[0]
            if not os.path.lexists(Path(*path.parts[:2])):  # a route, or a key with slashes
                return found[0]
            return self.add(path) if adds else self._names.get(path) or self._name_of(path)

        return _ABSOLUTE.sub(moved, text)

    def _copy(self, file: Path, name: str) -> None:
        if _KEY_FILES.fullmatch(file.name) and file.suffix != ".py":
            self.left_out[name] = "it may hold a secret"
            return
        self.files[name] = file.read_bytes()
        if file.suffix.lower() not in _CODE:
            with contextlib.suppress(UnicodeError):  # data stays as it is, unless it holds a secret
                self.files[name] = self._without_secrets(self.files[name].decode(), secrets.find_in_data).encode()
            return
        has_bare_values = file.suffix.lower() in _SETTINGS_FILES
        find = secrets.find_in_data if file.suffix.lower() == ".json" else _in_settings if has_bare_values else _in_code
        text = self._without_secrets(self.files[name].decode(errors="surrogateescape"), find)
        self.files[name] = self._without_paths(text, adds=True).encode(errors="surrogateescape")
        self._add_named((_WORD if has_bare_values else _QUOTED).findall(text))
        for other in sources.with_siblings([file]) if file.suffix == ".py" else ():
            self.add(other)

    def _without_secrets(self, text: str, find: Callable[[str], list[secrets.Found]]) -> str:
        found = find(text)
        self.has_removed_secrets |= bool(found)
        return secrets.masked(text, found, REMOVED)

    def _add_named(self, words: list[str]) -> None:
        for word in dict.fromkeys(words):
            path = self._roots[0] / word
            if word.strip("./") and not word.startswith("/") and os.path.lexists(path):
                if ".." in Path(word).parts:
                    self.left_out[word] = "it lies above the working folder"
                else:
                    self.add(path)

    def _files_of(self, path: Path) -> list[Path]:
        """A folder that holds the project itself, or what earlier runs wrote, is only a place."""
        is_around = any(root.is_relative_to(path) for root in self._roots)
        is_own_output = any(any(path.glob(each)) for each in _OF_OUTPUTS)
        return [] if is_around or is_own_output else list(files_in(path))

    def _root_of(self, path: Path) -> Path | None:
        return next((root for root in self._roots if path.is_relative_to(root)), None)

    def _name_of(self, path: Path) -> str:
        if root := self._root_of(path):
            return str(path.relative_to(root))
        name = f"inputs/{'home' if path == Path.home() else path.name}"
        return f"inputs/{len(self._names)}/{path.name}" if name in self._names.values() else name


def _in_settings(text: str) -> list[secrets.Found]:
    """The job must still run, so a word stays though a password is the same one."""
    return [each for each in secrets.find(text) if each.kind != "word"]


def _in_code(text: str) -> list[secrets.Found]:
    """There a value with no quotes is an expression."""
    return [each for each in secrets.find(text) if each.kind in ("token", "quoted")]
