"""Which names say that their value is a secret: those of variables, options and keys alike."""

from __future__ import annotations

import enum
import functools
import os
import re

PREFIX = "HARNESS_SECRET_"


class Says(enum.IntEnum):
    NOTHING = 0
    IF_LONG = 1  # `cohere_key`, but also `text_key`
    UNLESS_A_NUMBER = 2  # `token`, which may count or number a model's own
    SURELY = 3


_SURE = (
    r"(?:passwords?|passwd|passphrases?|(?:^|_)(?:secrets?|credentials?|authorization)"
    r"|(?:api|access|secret|private|license|account|auth|wandb|hf|openai|anthropic)_?key(?:s|_id)?"
    r"|(?:hub|hf|auth|access|api|bearer|refresh|session|github|gh|gitlab|slack|wandb)_?tokens?)"
)
_SAYS = (
    (Says.NOTHING, r"^(?:no|is|has|disable|enable|ask|requires?|skip)_"),
    (Says.NOTHING, r"_(?:path|file|dir|url|uri|endpoint|name|type|env|var|stdin|sock|py|txt|json|ya?ml)$"),
    (Says.SURELY, rf"{_SURE}(?:_?\d+)?$"),
    (
        Says.NOTHING,
        r"(?:^|_)(?:bos|eos|eot|eod|eoi|boi|pad|padding|unk|unknown|sep|cls|mask|masked|special|start|end|stop|image"
        r"|video|audio|placeholder|instance|class|initializer|modifier|first|last|next|new|per|prefix|suffix|blank"
        r"|think|delimiter|context|predicted|generated|sampled|target|unexpected|added)_?token|_ids?$",
    ),
    (Says.NOTHING, r"(?:^|_)(?:forward|backward|first|last|second|single|one|two|multi|per|low|high|band)_pass$"),
    (Says.SURELY, r"(?:db|sql|pg|redis|mongo|user|admin|root|login|mail|smtp|ftp|ssh|proxy)_?(?:pass|pwd|pw)$"),
    (Says.UNLESS_A_NUMBER, r"(?:token|(?:^|_)(?:auth|pat|pass|pwd|pw))(?:_?\d+)?$"),
    (Says.IF_LONG, r"(?:^|_)key$|token_"),
)
# No value at all, a switch, or something that stands for the value.
_NO_VALUE = re.compile(
    r"(?i:|true|false|yes|no|on|off|none|null|auto|str|int|bool|0|1)"
    r"|\*+|\.\.\.|\?\?\?|%s|<[^<>]*>|\[[A-Z_]*\]|\$?\{.*\}|\$[A-Z_]+"
)
_NUMBER = re.compile(r"[-+]?(?:\d{1,7}|\d*\.\d+|\d+(?:\.\d*)?e[-+]?\d+)[a-z%/]{0,2}")
_OF_A_VOCABULARY = re.compile(r"\W*|[^<|\[]*[<|\[].*[>|\]]|.*[▁Ġ].*")  # as `▁<MID>` or `|NEWLINE|`
_NAME = re.compile(r"[A-Za-z]{0,14}\d{0,3}(?:[_./ ][A-Za-z]{0,14}\d{0,3})+")  # as `model.layers.0.mlp`
_LONG = 16


@functools.lru_cache(maxsize=4096)
def says(name: str) -> Says:
    if name.startswith(PREFIX):
        return Says.SURELY
    whole, last = (_in_snake_case(each) for each in (name, name.rpartition(".")[2]))
    for answer, pattern in _SAYS:
        if re.search(pattern, last if pattern.startswith("^") else whole):
            return answer
    return Says.UNLESS_A_NUMBER if re.search(rf"{_SURE}_", last) else Says.NOTHING


def is_secret(name: str, value: str, is_variable: bool = False) -> bool:
    """A variable's name is taken at its word sooner than one in a text, which may be a constant of a program."""
    answer = says(name)
    if not answer or _NO_VALUE.fullmatch(value) or f"<{PREFIX}" in value or _is_path(value):
        return False
    if answer is Says.SURELY or name.endswith(("_PASS", "_PWD", "_PW")):
        return True
    if _NUMBER.fullmatch(value):
        return False
    if answer is Says.UNLESS_A_NUMBER:
        return not _OF_A_VOCABULARY.fullmatch(value[:100])
    if is_variable or name.startswith(("env.", "stack.env.")):
        return len(value) >= (_LONG if name.upper().endswith("KEY") else _LONG // 2)
    return len(value) >= _LONG and bool(re.search(r"\d", value)) and not _NAME.fullmatch(value)


def _in_snake_case(name: str) -> str:
    return re.sub(r"[-. ]|(?<=[a-z])(?=[A-Z])", "_", name).lower().strip("_")


def _is_path(value: str) -> bool:
    return value.startswith("/") and os.path.exists(value)  # noqa: PTH110 (Path.exists raises for a long name)
