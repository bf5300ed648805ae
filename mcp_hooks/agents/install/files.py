"""Reads and replaces whole files."""

import contextlib
import os
import stat
import tempfile
from pathlib import Path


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
