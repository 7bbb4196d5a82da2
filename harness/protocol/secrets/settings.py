"""Secrets that are known by the name before them, as in `password=abc`, `'api_key': 'abc'` or `--hub_token abc`."""

from __future__ import annotations

import re
from typing import Iterator

from harness.protocol.secrets.found import Found
from harness.protocol.secrets.names import Says, is_secret, says

# Every secret's name has one of these. A search for a fixed word is many times as fast as one for any name.
_STEMS = {
    stem.encode(): stem + rest + r"[\w.-]{0,40}(?![\w.-])(?=[\\'\" \t=:\]\x1b>])"
    for stem, rest in {
        **dict.fromkeys(["token", "key", "secret"], "s?(?![a-z])"),
        "pat": "(?![a-z])",
        **{"pass": "(?:words?|wd|phrases?|(?![a-z]))", "pw": "d?(?![a-z])", "auth": "(?:orization|(?![a-z]))"},
        "credential": "",
    }.items()
}
_LONGEST_NAME = 80
_COLOUR = re.compile(r"\x1b\[[\d;]*m")
_NAME_BACKWARDS = re.compile(r"([\w.-]*)(?: ([A-Za-z]+))?", re.ASCII)
_VALUE = re.compile(
    r"""(?:\\?['"]\]?)?(?:\x1b\[[\d;]{0,20}m){0,4}  # the end of a quoted or a coloured name
    (?P<sign>
        :\ ?[\w\[\]|.]{1,30}(?:\ \|\ None)?\ =\  # with a type
        |[\ \t]{1,80}(?:==|=>?)[\ \t]{0,80}|=[=>]?(?:\ (?=['"]))?|[\ \t]{0,80}:(?!:)[\ \t]{0,80}
        |\ \.{3,80}\  # as Megatron prints its arguments
        |\ {0,80}[|│]\ {0,80}|\t{1,8}|>(?=[^<>\n]{1,4096}</)  # in a table, or in XML
        |,\ ?|\  # after an option
    )
    (?:\x1b\[[\d;]{0,20}m){0,4}(?P<list>\[(?=\\?['"]))?  # a colour, or the start of a list
    (?:
        (?:[bru]|SecretStr\()?(?P<quote>\\?['"])(?:(?:Bearer|Basic|[Tt]oken)\ )?
        (?P<quoted>(?:(?!(?P=quote))(?:\\.|[^\\\n])){0,4096}(?=(?P=quote))|[^\s'"\\]{0,4096})  # or one cut short
        |(?:(?:Bearer|Basic|[Tt]oken)\ )?(?P<bare>(?:\\\\|(?![,;&]\w{1,40}[=:]|</|\\[nrt'"])[^\s'"`\x1b]){1,4096})
    )""",
    re.VERBOSE,
)
# A call, a subscript, a list, an option or an attribute
_CODE = re.compile(r"[A-Za-z_][\w.]*[(\[]|[(\[{=]|--|\$\(|(?:self|args|cfg|config|os)\.|f$")
_AFTER_A_STRING = re.compile(r" ?[+%] |, |\)|\.format\(")  # the quote of "password=" opens nothing
_NEXT_ITEM = re.compile(r"""\\?['"], ?\\?['"]([^\s'"\\]{1,4096})""")
_MORE_WORDS = re.compile(r" [A-Za-z]+\b(?![=:])")
_REST_OF_A_LINE = re.compile(r"(?: [^\s=:,#'\"\\]{1,100}){1,20}(?=\r?\n|$)")


def find(text: str, lowered: bytes, words: set[bytes]) -> Iterator[Found]:
    """`lowered` has a byte for each character, and `words` are the text's different ones."""
    vocabulary = b" ".join(words).lower()
    for stem, pattern in _STEMS.items():
        passed = 0
        for name in re.finditer(pattern.encode(), lowered) if stem in vocabulary else ():
            if name.start() >= passed and (value := _VALUE.match(text, name.end())):
                passed = value.end() if value["bare"] else 0
                yield from _judged(text, value)


def _judged(text: str, value: re.Match[str]) -> Iterator[Found]:
    before = text[max(value.start() - _LONGEST_NAME, 0) : value.start()]
    before = _COLOUR.sub("", before)
    backwards = _NAME_BACKWARDS.match(before[::-1])
    assert backwards
    name, lead = backwards[1][::-1], before[: -len(backwards[1])]
    if lead.endswith("\\"):  # the n of an escaped line end
        name = name[1:]
    if backwards[2] and name.lower() in ("key", "token", "pass"):  # "API key", "next token"
        name = f"{backwards[2][::-1]} {name}"
    sign = value["sign"].strip()
    is_sure = says(name) is Says.SURELY
    is_table = sign in ("|", "│", ">") or value["sign"].startswith("\t")
    # yacs and its like take `AUTH.TOKEN abc`, and a list of pairs has `("Authorization", "abc")`.
    is_pair = is_sure and (name.isupper() and "." in name if not sign else lead.endswith(("('", '("')))
    is_bare_word = sign in ("", ",") and not (name.startswith("--") or is_table or is_pair)
    if (lead.endswith("/") and sign != "=") or is_bare_word or (is_table and not is_sure):
        return
    if value["quote"]:
        if is_secret(name, value["quoted"]) and not _AFTER_A_STRING.match(value["quoted"]):
            yield Found(*value.span("quoted"), "quoted", is_sure)
            end = value.end()
            while value["list"] and (item := _NEXT_ITEM.match(text, end)):
                yield Found(*item.span(1), "quoted", is_sure)
                end = item.end()
        return
    start, bare = value.start("bare"), value["bare"].rstrip(",;.:)]}")
    end = start + len(bare)
    is_prose = sign == ":" and not is_sure and _MORE_WORDS.match(text, value.end())
    if is_prose or _is_code(name, value, bare) or not is_secret(name, bare):
        return
    begins_its_line = not lead.rpartition("\n")[2].strip()
    if sign == ":" and begins_its_line and (rest := _REST_OF_A_LINE.match(text, end)):  # YAML needs no quotes
        end = rest.end()
    yield Found(start, end, "bare", is_sure)


def _is_code(name: str, value: re.Match[str], bare: str) -> bool:
    """As the source lines of a traceback are."""
    if "==" in value["sign"] or _CODE.match(bare):
        return True
    if not re.fullmatch(r"[A-Za-z_.]+", bare):
        return False
    is_assigned = value["sign"].endswith(" = ")
    is_passed_on = bare.lower().endswith(re.split(r"[-_. ]", name.lower())[-1])  # token=hf_token
    is_argument = value["bare"].startswith((",", ")", "]"), len(bare))
    return (is_assigned and says(name) is not Says.SURELY) or (is_passed_on and (is_assigned or is_argument))
