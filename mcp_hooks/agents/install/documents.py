"""Reads a settings file as a document that can be edited, and replaces the file whole."""

import codecs
import contextlib
import os
import stat
import tempfile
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


def read(path: Path) -> bytes | None:
    try:
        return path.read_bytes()
    except FileNotFoundError:
        return None


def replace(path: Path, content: bytes | None) -> None:
    """Write the file atomically, or delete it for None. A link, the mode and the owner stay. A new file is private."""
    path = path.resolve()
    if content is None:
        path.unlink(missing_ok=True)
        return
    path.parent.mkdir(parents=True, exist_ok=True)
    descriptor, name = tempfile.mkstemp(dir=path.parent, prefix=f".{path.name}.")
    temporary = Path(name)
    try:
        with os.fdopen(descriptor, "wb") as file:
            file.write(content)
            file.flush()
            os.fsync(descriptor)
        if path.exists():
            status = path.stat()
            with contextlib.suppress(PermissionError, AttributeError):  # Windows has no chown.
                os.chown(temporary, status.st_uid, status.st_gid)
            temporary.chmod(stat.S_IMODE(status.st_mode))
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)
