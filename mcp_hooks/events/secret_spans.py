"""Finds secrets inside text.

Every built-in rule takes time linear in the text: each repetition is bounded, or consumed by the match that began it.
"""

import json
import re
from collections.abc import Iterable, Iterator

from mcp_hooks.events.secret_names import SecretNames

Span = tuple[int, int]

_TOKEN_SHAPES = {
    "sk-": r"[\w-]{20,}",
    "k_live_": r"\w{10,}",
    "k_test_": r"\w{10,}",
    **dict.fromkeys(["ghp_", "gho_", "ghu_", "ghs_", "ghr_", "github_pat_"], r"\w{20,}"),
    **dict.fromkeys(["xoxa-", "xoxb-", "xoxp-", "xoxr-", "xoxs-", "xapp-"], r"[\w-]{10,}"),
    **dict.fromkeys(["AKIA", "ASIA"], r"[A-Z0-9]{16}\b"),
    **dict.fromkeys(["npm_", "hf_", "gsk_", "shpat_", "dop_v1_"], r"[A-Za-z0-9]{30,}"),
    "glpat-": r"[\w-]{20,}",
    "pypi-": r"[\w-]{50,}",
    "AIza": r"[\w-]{30,}",
    "ya29.": r"[\w.-]{20,}",
    "SG.": r"[\w-]{20,24}\.[\w-]{30,}",
    "whsec_": r"[A-Za-z0-9+/]{16,}=*",
}
# Not inside a word, though it may follow a written-out escape such as \n or %20.
_START = r"(?:(?<![A-Za-z0-9])|(?<=\\[nrt])|(?<=%[0-9A-F]{2}))"
# Each rule is a text that must be present, which is quick to look for, and a pattern whose group is the secret.
_RULES = [
    (hint, re.compile(pattern, re.ASCII | re.DOTALL))
    for hint, pattern in [
        *((start, rf"{_START}([sr]?{re.escape(start)}{rest})") for start, rest in _TOKEN_SHAPES.items()),
        ("eyJ", r"(?:(?<![\w-])|(?<=\\n))(eyJ[\w-]{6,}+\.[\w-]{2,}+\.[\w-]*)"),
        ("PRIVATE KEY", r"(-----BEGIN [A-Z0-9 ]{0,30}PRIVATE KEY.*?(?:-----END [A-Z0-9 ]{0,50}-----|\Z))"),
        ("://", r"://[^\s/:@]{0,256}+:([^\s/]{1,512})@"),
        ("hooks.slack.com/", r"hooks\.slack\.com/([\w/-]+)"),
        ("/api/webhooks/", r"discord(?:app)?\.com/api/webhooks/([\w/-]+)"),
    ]
]
_ANY_HINT = re.compile("|".join(re.escape(hint) for hint, _ in _RULES))
_SHORT = 200

_BEARER = re.compile(r"\bbearer[ \t]{1,8}([\w.~+/=-]{6,})", re.ASCII | re.IGNORECASE)
_PLAIN_WORD = re.compile(r"[A-Za-z][a-z]{0,18}(?:-[a-z]{1,18})?\.{0,3}")
_NAME_BEFORE = re.compile(r"[\w.-]{0,64}")  # Matched against the text reversed.
_AFTER_NAME = re.compile(
    r"""(?P<rest>[\w.-]{0,64}+)(?:
        (?P<quote>\\{0,7}["'])(?:\s{0,40},\s{0,40}\\{0,7}["']value\\{0,7}["'])?\]?\s{0,8}(?:=>|[:=])\s{0,40}
      | [ \t]{0,8}(?P<sign>:=|=(?!=)|:(?![:/]))[ \t]{0,8}
      | (?P<space>[ ])(?!-)
    )""",
    re.VERBOSE,
)
_QUOTED = re.compile(r""""((?:[^"\\]|\\.)*+)"?|'([^']*+)'?|\\{1,7}"((?:[^\\"]|\\++(?!"))*+)""", re.DOTALL)
_BARE = re.compile(r"""(?i:(?:bearer|basic|token|digest)[ ]+)?([^\s&;"']+)""")
_BARE_IN_JSON = re.compile(r"([^\s,}\]]+)")
_REST_OF_LINE = re.compile(r"""([^\r\n"']+)""")
_LINE_END = re.compile(r"""[ \t]{0,8}(?:[\r\n"'#]|\Z)""")
_BRACKET = re.compile(r""""(?:[^"\\]|\\.)*+"?|[\[\]{}]""", re.DOTALL)
_ASCII_LOWER = str.maketrans("ABCDEFGHIJKLMNOPQRSTUVWXYZ", "abcdefghijklmnopqrstuvwxyz")


def spellings(secret: str) -> set[str]:
    """A value as it is, and as JSON and Python quote it."""
    return {secret, json.dumps(secret)[1:-1], json.dumps(secret, ensure_ascii=False)[1:-1], repr(secret)[1:-1]}


def occurrences(text: str, literals: Iterable[str]) -> Iterator[Span]:
    for literal in literals:
        start = text.find(literal)
        while start >= 0:
            yield start, start + len(literal)
            start = text.find(literal, start + len(literal))


class SecretFinder:
    def __init__(self, names: SecretNames, patterns: Iterable[str], literals: Iterable[str]) -> None:
        self._names = names
        self._word = re.compile("|".join(map(re.escape, names.words)))
        self._patterns = [re.compile(pattern) for pattern in patterns]
        self._literals = {spelling for literal in literals for spelling in spellings(literal)}

    def find(self, text: str) -> list[Span]:
        """Where the secrets are. The spans may overlap."""
        spans = list(occurrences(text, self._literals))
        if len(text) > _SHORT or _ANY_HINT.search(text):
            spans += [match.span(1) for hint, rule in _RULES if hint in text for match in rule.finditer(text)]
        lowered = text.lower()
        if len(lowered) != len(text):  # A few letters grow in lower case, which would shift the spans.
            lowered = text.translate(_ASCII_LOWER)
        if "bearer" in lowered:
            spans += [match.span(1) for match in _BEARER.finditer(text) if not _PLAIN_WORD.fullmatch(match[1])]
        if self._word.search(lowered):
            spans += self._named_values(text, lowered)
        for pattern in self._patterns:
            spans += [match.span() for match in pattern.finditer(text)]
        return spans

    def _named_values(self, text: str, lowered: str) -> Iterator[Span]:
        """Values after a secret's name: `name=value`, `"name": value`, `Name: value` and `--name value`."""
        position = 0
        while word := self._word.search(lowered, position):
            position = word.end()
            link = _AFTER_NAME.match(lowered, position)
            if not link:
                continue
            before = _NAME_BEFORE.match(text[max(0, word.start() - 64) : word.start()][::-1])
            name = text[word.start() - (before.end() if before else 0) : link.end("rest")]
            if (link["space"] and not name.startswith("--")) or not self._names.is_secret(name.lstrip("-")):
                continue
            if span := _value_after(text, name, link):
                position = span[1]
                yield span


def _value_after(text: str, name: str, link: re.Match[str]) -> Span | None:
    start = link.end()
    if quoted := _QUOTED.match(text, start):
        return quoted.span(quoted.lastindex or 0)
    if link["quote"] and text.startswith(("{", "["), start):
        return start, _end_of_container(text, start)
    if link["sign"] == ":" and not _is_setting(text, name, start):
        return None
    if link["quote"]:
        shape = _BARE_IN_JSON
    else:
        shape = _REST_OF_LINE if link["sign"] == ":" and name.lower().endswith("cookie") else _BARE
    value = shape.match(text, start)
    return value.span(1) if value else None


def _is_setting(text: str, name: str, start: int) -> bool:
    """Tells `password: hunter2` from a sentence such as "The key: be patient"."""
    value = _BARE.match(text, start, start + 200)
    if not value:
        return False
    if not name.isalpha() or not name[1:].islower() or value.start(1) != start:
        return True
    word = value[1].rstrip(",!?")
    ends_line = _LINE_END.match(text, value.end()) and word == value[1] and not word.endswith(".")
    return bool(ends_line) or not _PLAIN_WORD.fullmatch(word)


def _end_of_container(text: str, start: int) -> int:
    depth = 0
    for token in _BRACKET.finditer(text, start):
        depth += (token[0] in ("{", "[")) - (token[0] in ("}", "]"))
        if depth == 0:
            return token.end()
    return len(text)
