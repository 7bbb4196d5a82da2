"""Secrets that are known by their looks: tokens, private keys, and the passwords in URLs."""

from __future__ import annotations

import functools
import re
from typing import Iterator

from harness.protocol.secrets.found import Found

_SHORTEST = 18
# What gitleaks lacks, or knows in one length alone. Without a digit or a capital it is a name, as `hf_hub_download` is.
_MORE_FORMS = (
    r"(?:hf|api_org|gh[pousr]|gsk|r8)_(?:(?=[a-z]{0,40}[A-Z\d])[A-Za-z\d]{20,}|[a-z]{30,})",
    r"(?:sk-|xai-|glpat-|xox[a-z]-|github_pat_|hf_oauth_|wandb_v1_|hvs\.|ya29\.)(?=[\w-]{0,60}[A-Z\d])[\w-]{20,}",
    r"sk-(?:[a-z]{1,8}-){0,2}[a-z]{20,}",
    r"local-[a-f\d]{40}",  # a key of one's own wandb server
    r"eyJ[\w-]{10,2000}\.eyJ[\w-]{2,}\.[\w-]*",  # a JWT with a short part
)
# What a word may follow with no space between: an escaped line end, a URL's escape, a colour.
_ESCAPE = re.compile(r"\\[nrt]|%[\dA-F]{2}|\[[\d;]{1,20}m")
# Each is looked for only in a text that has its sign. The secret is the last group that matched.
_IN_CONTEXT = (
    ("://", r"://(?:([^\s/:@<>]{0,256}:[^\s/<>]{1,2048})|(?:(?<=http://)|(?<=https://))([^\s/:@<>*]{1,2048}))@"),
    ("://", r"[?&](?i:[\w-]{0,32}(?:token|signature)|sig)=([^\s&#'\"<>\],;*\\]+)"),
    ("hooks.slack.com", r"hooks\.slack\.com/\w{1,20}/([\w+/]{20,})"),
    ("Bearer ", r"Bearer ((?=[\w.~+/-]{0,40}\d)[\w.~+/-]{16,}=*)"),
    # By itself, such a key of wandb's cannot be told from the id of a commit.
    ("wandb", r"wandb(?:[ .]login[^\n]{0,40}?|\W{1,4})(?<![\w/])([a-f\d]{40})\b"),
    *(
        (sign, rf"{sign}['\"]?[\w.@-]{{1,100}}:(?!\d+\s)([^\s'\"/][^\s'\"]*)") for sign in (" -u ", " --user ")
    ),  # as curl
    (" password ", r"login \S{1,200} password (\S+)"),  # .netrc
    (
        "PRIVATE KEY",
        r"(-----BEGIN[ A-Z\d]{0,40}PRIVATE KEY(?: BLOCK)?-----(?:(?:[^-]|-(?!----)){0,16000}-----END[ A-Z\d]{0,60}-----"
        r"|(?:(?:\s|\\[nr]){1,20}[A-Za-z\d+/=]{16,})+))",
    ),
)
_KEY_BEGINS = re.compile(r"-----BEGIN[ A-Z\d]{0,40}PRIVATE KEY")


def find(text: str, words: set[bytes]) -> Iterator[Found]:
    """`words` are the text's different ones. A log has few, so that most of it is never searched."""
    long_words = b" ".join([word for word in words if len(word) >= _SHORTEST]).decode()
    if long_words and _tokens().search(_without_escapes(long_words)):
        yield from (Found(*found.span(), "token") for found in _tokens().finditer(_without_escapes(text)))
    yield from in_context(text)


def in_context(text: str) -> Iterator[Found]:
    for sign, pattern in _IN_CONTEXT:
        for found in re.finditer(pattern, text) if sign in text else ():
            yield Found(*found.span(found.lastindex or 0), "token")


def open_key(text: str) -> int | None:
    """Where a private key begins whose end is still to come."""
    start = text.rfind("-----BEGIN")
    return start if start >= 0 and _KEY_BEGINS.match(text, start) and "-----END" not in text[start:] else None


def _without_escapes(text: str) -> str:
    return _ESCAPE.sub(lambda found: " " * len(found[0]), text)


@functools.lru_cache(maxsize=None)
def _tokens() -> re.Pattern[str]:
    """Made on first use, since that takes longer than a Python's start."""
    from harness.protocol.secrets.gitleaks import FORMS

    forms = "|".join([*_MORE_FORMS, *FORMS.values()])
    return re.compile(rf"(?<![A-Za-z\d])(?=[A-Za-z_4][\w.+/=~-]{{{_SHORTEST - 1}}})(?:{forms})[\w-]*", re.ASCII)
