"""Finds the value after a secret's name in commands, code, headers, YAML and JSON, and leaves prose and code whole.

It takes linear time: a look around a name is bounded, and the search goes on after the value that it found.
"""

import re
from collections.abc import Iterator

from mcp_hooks.redaction.assignments import Assignment
from mcp_hooks.redaction.secret_names import SecretNames, is_file_path

Span = tuple[int, int]

_QUOTE = r"""\\{0,7}["']"""
_TYPE = r"(?:&(?:'static[ ])?)?[\w.\[\]<>|?]{1,40}+(?:[ ]\|[ ]\w{1,20}+){0,3}"
_NAME_BEFORE = re.compile(r"[\w.-]{0,64}")  # Matched against the text reversed.
_LINK = re.compile(
    rf"""(?P<rest>(?:[\w-]|\.(?!=)){{0,64}}+)(?:
        (?P<json>(?:{_QUOTE},?|\r?\n)\s{{0,80}}+(?:{_QUOTE})?value(?:{_QUOTE})?\s?[:=]   # a name and value pair
            | {_QUOTE}\]?\s{{0,40}}+(?:=>|:|=(?!=)))\s{{0,40}}                           # "name": value
      | (?P<tuple>{_QUOTE},\s{{0,40}}+(?={_QUOTE}))                                      # ("name", "value")
      | (?P<call>\((?=["']))                                                             # setName("value")
      | (?P<typed>[ ]?:[ ]?{_TYPE}[ ]:?=[ ]                                              # name: type = value
            | (?:[ ](?:as[ ])?(?:string|\[\]byte)|\[\d{{0,5}}\])[ ]?=[ ]?)               # name string = value
      | (?P<equals>[ \t]{{0,40}}+(?:(?::{{1,3}}|[?+.]|\|\||\?\?)=|(?:=>|<-)(?=[ ]?["'])|=(?![=>~])))[ \t]{{0,40}}
      | (?P<colon>\*{{0,2}}[ ]?[:\uff1a](?![:/])(?:\*\*(?=[ ]))?)[ \t]{{0,40}}
      | (?P<space>[ \t]{{1,8}}+(?:\\\r?\n[ \t]{{0,40}}+)?(?!-))                          # --name value
      | (?P<tag>>)
    )""",
    re.VERBOSE,
)
# A space links a name to a value only after a flag, a word that declares a setting, or before a quote.
_BEFORE_SPACED_NAME = re.compile(
    r"(?:\b(?:ENV|setx?|setenv|SetEnv|set[ ]-[a-zA-Z]{1,3})|\#define|\blogin[ ]\S{1,40})[ ]\Z"
)
_DIRECTIVES = ("requirepass", "masterauth")


class NamedValues:
    """Finds the values that follow a secret's name in a text."""

    def __init__(self, names: SecretNames) -> None:
        self._names = names

    def find(self, text: str, lowered: str) -> Iterator[Span]:
        position = 0
        for stem_start, stem_end in self._stems(lowered):
            if stem_start < position or not (link := _LINK.match(lowered, stem_end)):
                continue
            position = link.end("rest")
            before = _NAME_BEFORE.match(text[max(0, stem_start - 64) : stem_start][::-1])
            name_start = stem_start - (before.end() if before else 0)
            name = text[name_start:position]
            if not self._names.is_secret(name.lstrip("-")):
                continue
            if link.lastgroup == "space" and not _space_assigns(text, name, name_start, link.end()):
                continue
            # `STRIPE_KEY=…`, `--key …` and `?key=…` pass a secret; `STORAGE_KEY = "…"` is a constant.
            is_handed_over = (name.isupper() or name.startswith("--")) and not link[0].endswith("= ")
            is_handed_over = is_handed_over or text.endswith(("?", "&"), 0, name_start)
            is_key = is_handed_over and name.lower().endswith("key") and not is_file_path(_word_at(text, link.end()))
            is_credential = is_key or self._names.is_credential(name.lstrip("-"))
            assignment = Assignment(text, name, name_start, link.lastgroup or "", link.end(), is_credential)
            if span := assignment.secret():
                # In `key="ApiKey" value="…"`, the value is itself the name of the next.
                position = span[0] if name == "key" and span[1] - span[0] < 64 else span[1]
                yield span

    def _stems(self, lowered: str) -> list[Span]:
        """A plain search for each stem is several times quicker than one pattern for them all."""
        found = []
        for stem in self._names.ascii_words if lowered.isascii() else self._names.words:
            end = 0
            while (start := lowered.find(stem, end)) >= 0:
                end = start + len(stem)
                found.append((start, end))
        return sorted(found)


def _word_at(text: str, start: int) -> str:
    words = text[start : start + 200].split(maxsplit=1)
    return words[0].strip("\"'") if words else ""


def _space_assigns(text: str, name: str, name_start: int, value_start: int) -> bool:
    if name.startswith("--"):
        return not name.startswith("--no-") and not name.endswith("-stdin")
    if name in _DIRECTIVES or (name.lower() == "password" and text.startswith(("'", '"'), value_start)):
        return True
    if name.isupper() or name == "password":
        return _BEFORE_SPACED_NAME.search(text, max(0, name_start - 50), name_start) is not None
    return not name.isalpha() and text.endswith(" set ", 0, name_start)
