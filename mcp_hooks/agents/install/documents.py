"""Reads a settings file's bytes as a document that can be edited."""

import codecs
from pathlib import Path
from typing import Any

from mcp_hooks._util.json_document import JsonDocument, Keys
from mcp_hooks.agents.install.toml_document import TomlDocument

Document = JsonDocument | TomlDocument


def parse(path: Path, content: bytes | None) -> Document:
    text = (content or b"").decode("utf-8-sig")
    return TomlDocument(text) if path.suffix == ".toml" else JsonDocument(text)


def encode(document: Document, like: bytes | None) -> bytes:
    """The document's bytes, with a byte-order mark if `like` has one."""
    return document.text.encode("utf-8-sig" if (like or b"").startswith(codecs.BOM_UTF8) else "utf-8")


def lookup(data: Any, keys: Keys) -> Any:
    for key in keys:
        data = data.get(key) if isinstance(data, dict) else None
    return data


def section(document: Document, keys: Keys, kind: type) -> Any:
    """The object or list at `keys`, which is empty if the document has none."""
    parent = section(document, keys[:-1], dict) if len(keys) > 1 else document.data
    value = parent.get(str(keys[-1]), kind())
    if not isinstance(value, kind):
        raise ValueError(f"'{'.'.join(map(str, keys))}' should be {'a list' if kind is list else 'an object'}")
    return value


def prune(document: Document, keys: Keys, original: dict[str, Any]) -> None:
    """Remove an empty object or list, unless the user's original had it."""
    if lookup(document.data, keys) in ({}, []) and lookup(original, keys) is None:
        document.remove(keys)
