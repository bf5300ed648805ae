"""The files that exist to hold secrets. What is written to one is secret without a name or a shape."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

from mcp_hooks.redaction.value_kinds import PLAIN_WORD, holds_substitution, is_literal, is_reference

Span = tuple[int, int]

_CREDENTIAL_FILE = re.compile(
    r"""(?:\A|[/\\])(?:
        \.env(?:[._-][\w.-]+)? | [\w.-]+\.env | \.dev\.vars | [._]netrc | \.pgpass | \.npmrc | \.pypirc | \.htpasswd
      | \.git-credentials | \.my\.cnf | \.s3cfg | id_(?:rsa|dsa|ecdsa|ed25519)(?:_\w+)? | [\w.-]+\.(?:key|secret|token)
      | \.?(?:[\w.-]+[._-])?(?:credentials|secrets?|token|password|api[_-]?key)(?:\.(?:txt|json|ya?ml|toml|ini))?
      | \.?secrets[/\\][\w-]+(?:\.txt)?
    )\Z""",
    re.VERBOSE | re.IGNORECASE,
)
_SAMPLE = re.compile(r"[._-](?:example|sample|template|dist|schema|defaults)\b", re.IGNORECASE)
_PATH_KEYS = frozenset({"file_path", "filePath", "path", "file", "filename", "target_file", "absolute_path"})
_TEXT_KEY = re.compile(
    r"(?:old|new|file|original)_?(?:str|string|text|content|file)|contents?|text|data|code|code_edit|lines",
    re.IGNORECASE,
)
_SETTING = re.compile(
    r"""[ \t]*+(?:(?:export[ ])?["']?[\w./:@-]{1,200}?["']?[ \t]?(?:=(?!=*\s*$)|:(?=\s))[ \t]*+)?(?P<value>.*)""",
    re.MULTILINE,
)
_NO_VALUE = re.compile(r"""[#;].*|\[[\w ."-]+\]|[\w."-]+:[ {\[|>-]*|[A-Z_]+=|[\W_]*""")
_HARMLESS_VALUE = re.compile(r"[\d.]{1,15}")
_PATCH_HEADER = re.compile(
    r"^[ \t]*(?:\*\*\* (?:(?:Add|Update) File: (.*)|End Patch)|\+\+\+ ([^\t\n]*)|diff --git )", re.MULTILINE
)
_PATCH_LINE = re.compile(r"^(?!--- |@@)[-+ ](.*)", re.MULTILINE)


def is_credential_file(path: str) -> bool:
    end = path[-200:].strip()
    return _CREDENTIAL_FILE.search(end) is not None and not _SAMPLE.search(end.rpartition("/")[2])


def is_about_credential_file(fields: Mapping[Any, Any]) -> bool:
    """Whether these are the arguments or the result of a tool that reads or writes such a file."""
    return not _PATH_KEYS.isdisjoint(fields) and any(
        isinstance(path := fields.get(key), str) and is_credential_file(path) for key in _PATH_KEYS
    )


def holds_files_text(key: str) -> bool:
    return _TEXT_KEY.fullmatch(key) is not None


def find_values(text: str, start: int, end: int) -> Iterator[Span]:
    """The values in a part of such a file. Names, comments and settings such as `PORT=3000` stay for the reader."""
    for line in _SETTING.finditer(text, start, end):
        written = line["value"].rstrip(", \t\r")
        value = written.strip("\"'")
        has_name = bool(line[0][: line.start("value") - line.start()].strip())
        if not value or is_reference(value) or holds_substitution(value) or is_literal(value):
            continue
        if (
            (PLAIN_WORD.fullmatch(value) or _HARMLESS_VALUE.fullmatch(value))
            if has_name
            else _NO_VALUE.fullmatch(written)
        ):
            continue
        first = line.start("value") + written.index(value)
        yield first, first + len(value)


def find_in_patches(text: str) -> Iterator[Span]:
    if "*** " not in text and "+++ " not in text:
        return
    headers = list(_PATCH_HEADER.finditer(text))
    for header, end in zip(headers, [*(each.start() for each in headers[1:]), len(text)], strict=False):
        if is_credential_file(header[1] or header[2] or ""):
            for line in _PATCH_LINE.finditer(text, header.end(), end):
                yield from find_values(text, *line.span(1))
