"""Reads the config file as people save it: with a byte-order mark, CRLF, comments and trailing commas."""

import json
from pathlib import Path
from typing import Any

from mcp_hooks._util.errors import ConfigError
from mcp_hooks._util.json_document import JsonDocument, NotAnObject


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
    text = read_text(path)
    if not text.strip():
        raise ConfigError(f"{path}, line 1: not valid JSON: the file is empty; write {{}} for the defaults.")
    try:
        document = JsonDocument(text)
    except json.JSONDecodeError as error:
        raise ConfigError(f"{path}, line {error.lineno}: not valid JSON: {_cause(error)}.") from None
    except NotAnObject:
        raise ConfigError(f'{path} must hold one JSON object, such as {{"servers": {{}}, "webhooks": []}}.') from None
    except (RecursionError, ValueError):
        raise ConfigError(f"{path} is nested too deeply, or holds too long a number.") from None
    if key := next((key for key in document.repeated_keys() if not is_comment(key)), None):
        raise ConfigError(f"{path}: the key '{key}' appears twice with different values. Keep one.")
    return document.data


def _cause(error: json.JSONDecodeError) -> str:
    found = error.doc[error.pos : error.pos + 1]
    if found == "`":
        return "remove the ``` lines that were pasted with it"
    if "escape" in error.msg:
        return "a backslash starts an escape, so in a Windows path write it twice"
    if found in ("'", "\u201c", "\u201d", "\u2018", "\u2019"):
        return 'use straight double quotes (")'
    if found and (not found.isascii() or not found.isprintable()):
        return f"the character U+{ord(found):04X} does not belong here"
    return error.msg.removesuffix(" at").removesuffix(" starting")
