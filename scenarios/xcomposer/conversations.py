"""Reads upstream's data formats. It imports no library, so that the controller can run it too."""

from __future__ import annotations

import random
import re
from fractions import Fraction
from pathlib import Path
from typing import Any, NamedTuple

from harness.job import InputError, read_lines, read_records
from harness.job.files import JSON_SUFFIXES, as_text, brief, folded, require_format

IMAGE_MARK = "<ImageHere>"
TURN_START = "[UNUSED_TOKEN_146]"
TURN_END = "[UNUSED_TOKEN_145]"
ROLES = {"user": "user", "human": "user", "assistant": "assistant", "bot": "assistant", "gpt": "assistant"}
MOST_ROWS = 100_000_000


class Turn(NamedTuple):
    role: str
    text: str


class Conversation(NamedTuple):
    place: str  # its file and item, for messages
    id: Any
    images: tuple[str, ...]
    turns: tuple[Turn, ...]


class Source(NamedTuple):
    """A JSON file, and how many rows to take from it."""

    path: Path
    conversations: list[Conversation]
    wanted: int

    def draw(self, chance: random.Random) -> list[Conversation]:
        """Every row as often as `wanted` allows, and a random choice of them for the rest."""
        copies, rest = divmod(self.wanted, len(self.conversations))
        return self.conversations * copies + chance.sample(self.conversations, rest)


def read_sources(path: Path, data: Any) -> list[Source]:
    """A JSON file, or those that a data.txt lists. `data` is that section of the config."""
    if path.suffix.lower() != ".txt":
        conversations = read_conversations(path, data, [])
        return [Source(path, conversations, len(conversations))]
    sources = [
        read_listed(line.strip(), f"{path} line {number}", path.parent, data)
        for number, line in read_lines(path, data.encoding)
        if line.strip() and not line.lstrip().startswith("#")
    ]
    if not any(source.wanted for source in sources):
        raise InputError(f'{path} asks for no rows. Write one "PATH AMOUNT" a line, such as "chats.json 0.5".')
    return sources


def read_listed(line: str, place: str, folder: Path, data: Any) -> Source:
    name, amount = (*line.rsplit(None, 1), "")[:2]
    if not amount or line.strip('"').lower().endswith((".json", ".jsonl")):
        name, amount = line, ""
    elif not re.fullmatch(r"(\d{1,20}\.?\d{0,20}|\.\d{1,20})([eE][+-]?\d{1,2})?", amount):
        raise InputError(f'{place}: the amount "{amount}" is not a number such as 2 or 0.5. Write "PATH AMOUNT".')
    path = find(name.strip('"'), place, "file", [folder], data)
    conversations = read_conversations(path, data, [folder])
    if not amount:
        return Source(path, conversations, len(conversations))
    # A fraction, since 0.57 * 100 is 56 as a float.
    asked = Fraction(amount) * (1000 if data.amounts == "thousands" else len(conversations))
    if 0 < asked < 1 or asked > MOST_ROWS:
        raise InputError(
            f"{place}: with data.amounts={data.amounts}, the amount {amount} is {float(asked):,g} rows. "
            "Correct it, or set data.amounts (thousands or ratio)."
        )
    return Source(path, conversations, int(asked))


def read_conversations(path: Path, data: Any, folders: list[Path]) -> list[Conversation]:
    require_format(path, JSON_SUFFIXES, "JSON, JSON Lines, and a data.txt that lists such files")
    # Upstream's own examples lie in data/, and name their images as data/images/NAME.
    folders = [path.parent, *folders, path.parent.parent]
    conversations = []
    for place, record in read_records(path, data.encoding):
        fields = folded(record)
        names = image_names(fields, place)
        turns = read_turns(fields, place)
        marks = sum(turn.text.count(IMAGE_MARK) for turn in turns)
        if marks and marks != len(names):
            raise InputError(
                f'{place} has {marks} {IMAGE_MARK} in its text, but {len(names)} in "image". '
                "Mark each image once, or mark none, and they come first."
            )
        images = tuple(str(find(name, place, "image", folders, data)) for name in names)
        conversations.append(Conversation(place, fields.get("id"), images, turns))
    if not conversations:
        raise InputError(f"{path} holds no conversation. Write a JSON list of them.")
    return conversations


def image_names(fields: dict[str, Any], place: str) -> list[str]:
    given = fields.get("image") or fields.get("images")
    for key, value in fields.items():
        # The row would otherwise train as text only.
        if value and not given and re.fullmatch(r"(img|image)s?_?((path|file|name|url)s?)?", key):
            raise InputError(f'{place} has "{key}", but no "image". Rename that field.')
    names = given if isinstance(given, list) else [given] if given else []
    if not all(isinstance(name, str) and name.strip() for name in names):
        raise InputError(f'{place}: "image" is {brief(given)}. Give a path or a list of paths, or leave it out.')
    return [name.strip() for name in names]


def read_turns(fields: dict[str, Any], place: str) -> tuple[Turn, ...]:
    example = '{"from": "user", "value": "Hello"}'
    if "conversations" not in fields:
        raise InputError(f'{place} has no "conversations", only {brief(list(fields))}. Add a list of {example}.')
    given = fields["conversations"]
    if not isinstance(given, list) or not given:
        raise InputError(f'{place}: "conversations" is {brief(given)}. Make it a list of turns such as {example}.')
    turns = []
    for number, turn in enumerate(given, 1):
        where = f"{place}, turn {number}"
        parts = folded(turn) if isinstance(turn, dict) else {}
        if "from" not in parts or "value" not in parts:
            raise InputError(f"{where} is {brief(turn)}. Write it like {example}.")
        role = ROLES.get(str(parts["from"]).strip().lower())
        if role is None:
            raise InputError(f"{where}: unknown role {brief(parts['from'])}. Use one of: {', '.join(ROLES)}.")
        text = as_text(where, '"value"', parts["value"])
        if TURN_START in text or TURN_END in text:
            raise InputError(f"{where} holds {TURN_START} or {TURN_END}. Remove it: the job adds these to each turn.")
        turns.append(Turn(role, text.strip()))
    return tuple(turns)


def find(name: str, place: str, what: str, near: list[Path], data: Any) -> Path:
    """Upstream starts a relative path at the working folder. Data that has been moved starts it near the file."""
    if "://" in name[:12] or name.startswith("data:"):
        raise InputError(f"{place}: {what} {brief(name)} is a URL. Save it as a file, and give its path.")
    folders = [Path(data.root)] if data.root else [*near, Path.cwd()]
    tried = list(dict.fromkeys(folder / name.replace("\\", "/") for folder in folders))
    try:
        found = [path for path in tried if path.is_file()]
    except OSError as error:
        raise InputError(f"{place}: {what} {brief(name)} cannot be read: {error.strerror}.") from None
    if not found:
        raise InputError(
            f'{place}: {what} "{name}" does not exist (tried {", ".join(map(str, tried))}). '
            "Correct the path, or set data.root to the folder where it starts."
        )
    for other in found[1:]:
        if not other.samefile(found[0]):
            raise InputError(
                f'{place}: {what} "{name}" could be {found[0]} or {other}. Set data.root to the folder where it starts.'
            )
    return found[0]
