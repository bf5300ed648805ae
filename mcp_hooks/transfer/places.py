"""Validates the destination of an export, a backup or a copy, and creates its file atomically."""

import os
import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from mcp_hooks._util.errors import ConfigError, HooksError
from mcp_hooks.config import Config
from mcp_hooks.config.folders import with_home

_DRAFT_PREFIX = ".mcp-hooks-unfinished-"
_LIKE_A_CONNECTION_STRING = re.compile(r"://|^postgres(ql)?\W*:|:[^/\\]+@|(^|\s)(host|dbname|user|password)\s*=")
_JOURNALS = ("-wal", "-journal")


def file_or_url(text: str, config: Config) -> Path | str:
    if not text.startswith(("postgresql://", "postgres://")):
        return output_file(text, config, wanted="the path of a file, or a URL that starts with postgresql://")
    # The driver would take a part of such a password for the host or the port, and quote that part in its error.
    if re.search(r"[@/?].*@", text.partition("://")[2], re.DOTALL):
        raise ConfigError("The URL is not valid. Percent-encode @, / and ? in its user and password.")
    return text


def output_file(text: str, config: Config, wanted: str = "the path of a file") -> Path:
    """The path with its links resolved. It is refused if mcp-hooks or another SQLite user depends on that file."""
    if not text or text in ("-", ":memory:") or _LIKE_A_CONNECTION_STRING.search(text):
        raise ConfigError(f"Give {wanted}.")  # The text is not shown, because it may hold a password.
    path = Path(os.path.realpath(with_home(text)))
    with _file_errors(path):
        if any(_is_same(path, own) for own in _own_files(config)):
            raise HooksError(f"{path} is the database, its key or the config. Choose another name.")
        if text.endswith(("/", os.sep)) or (path.exists() and not path.is_file()):
            raise HooksError(f"{path} is not a plain file. Give a file's name.")
        if not path.parent.is_dir():
            raise HooksError(f"There is no folder {path.parent}.")
        # SQLite would apply another database's journal to the new file, and so ruin it.
        for journal in (Path(f"{path}{suffix}") for suffix in _JOURNALS):
            if journal.exists():
                raise HooksError(
                    f"{journal} shows that a database of that name is open, or was not closed. Choose another name."
                )
    return path


def refuse_to_overwrite(path: Path) -> None:
    if path.exists():
        raise HooksError(f"{path} exists already. Choose another name, or pass --force to replace it.")


@contextmanager
def draft_of(path: Path, *, replace: bool) -> Iterator[Path]:
    """Yield an empty file that only this user can read. On success, it is flushed and moved to `path`."""
    # The draft has a folder of its own, so that SQLite's journal is removed with it.
    with _file_errors(path), tempfile.TemporaryDirectory(prefix=_DRAFT_PREFIX, dir=path.parent) as folder:
        draft = Path(folder, "draft")
        draft.touch(mode=0o600)
        yield draft
        with draft.open("r+b") as file:
            os.fsync(file.fileno())
        if replace:
            draft.replace(path)
        else:
            _take_free_name(draft, path)


def keep_private(path: Path) -> None:
    with suppress(OSError):  # Only a file's owner may change its mode.
        path.chmod(0o600)


def _take_free_name(draft: Path, path: Path) -> None:
    """Unlike a rename, a link fails if another process has taken the name meanwhile."""
    try:
        os.link(draft, path)
    except OSError:
        if os.path.lexists(path):
            raise HooksError(f"Another process made {path} meanwhile. That file was left as it is.") from None
        draft.rename(path)  # Some file systems have no links.


@contextmanager
def _file_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise HooksError(f"{path} cannot be written: {error.strerror or error}.") from None


def _own_files(config: Config) -> list[Path]:
    files = [config.path, config.path.with_name(".env")] if config.path else []
    if isinstance(config.database, Path):
        for database in (config.database, config.database.resolve()):
            files += [Path(f"{database}{suffix}") for suffix in ("", "-shm", ".key", *_JOURNALS)]
    return files


def _is_same(path: Path, other: Path) -> bool:
    return path == other.resolve() or (path.exists() and other.exists() and path.samefile(other))
