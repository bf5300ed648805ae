"""Reads the config file as people save it: with a byte-order mark, CRLF, comments and trailing commas."""

import json
from difflib import SequenceMatcher
from pathlib import Path
from typing import Any

import jsonc  # type: ignore[import-untyped]

from mcp_hooks._util.errors import ConfigError


def is_comment(key: str) -> bool:
    """Keys by which people put comments into strict JSON."""
    return key.startswith(("//", "#", "_", "$")) or key in ("comment", "description")


def read_text(path: Path) -> str:
    try:
        return path.read_text("utf-8-sig")
    except UnicodeDecodeError:
        raise ConfigError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    except OSError as error:
        raise ConfigError(f"{path} cannot be read: {error.strerror}.") from None


def read_document(path: Path) -> dict[str, Any]:
    def without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        result: dict[str, Any] = {}
        for key, value in pairs:
            if result.setdefault(key, value) != value and not is_comment(key):
                raise ConfigError(f"{path}: the key '{key}' appears twice with different values. Keep one.")
        return result

    text = read_text(path)
    try:
        document = jsonc.loads(text, object_pairs_hook=without_repeats)
    except json.JSONDecodeError as error:
        raise ConfigError(f"{path}, line {_line_of(error, text)}: not valid JSON: {_cause(error)}.") from None
    except (RecursionError, ValueError):
        raise ConfigError(f"{path} is nested too deeply, or holds too long a number.") from None
    if not isinstance(document, dict):
        raise ConfigError(f'{path} must hold one JSON object, such as {{"servers": {{}}, "webhooks": []}}.')
    return document


def _line_of(error: json.JSONDecodeError, text: str) -> int:
    """The parser counts lines after comments and trailing commas are gone, so map its count back."""
    line = error.lineno - 1
    for _, start, end, original, original_end in SequenceMatcher(
        None, error.doc.split("\n"), text.split("\n")
    ).get_opcodes():
        if start <= line < end:
            return max(1, min(original + line - start + 1, original_end))
    return error.lineno


def _cause(error: json.JSONDecodeError) -> str:
    found = error.doc[error.pos : error.pos + 1]
    if not error.doc.strip():
        return "the file is empty; write {} for the defaults"
    if found == "`":
        return "remove the ``` lines that were pasted with it"
    if "escape" in error.msg:
        return "a backslash starts an escape, so in a Windows path write it twice"
    if found in ("'", "\u201c", "\u201d", "\u2018", "\u2019"):
        return 'use straight double quotes (")'
    if found and (not found.isascii() or not found.isprintable()):
        return f"the character U+{ord(found):04X} does not belong here"
    return error.msg.removesuffix(" at").removesuffix(" starting")
