"""Keeps events on local disk while the database cannot take them.

The processes of one database share a folder. None of them takes a lock, so a suspended process blocks no other:

- A writer appends lines to the one open file, and then checks that the file still has that name. If not, it appends
  them again.
- A reader first seals the open file, by giving it a name that is never used again. It deletes a sealed file only
  when every line of it is committed.

An event may thus be read twice. The journal skips the ids that the log already has.
"""

import hashlib
import json
import os
import secrets
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from platformdirs import user_state_path
from pydantic import BaseModel

from mcp_hooks._util.folders import make_private_folder
from mcp_hooks._util.logs import Throttle, log
from mcp_hooks._util.projects import project_of
from mcp_hooks.events.event import Event
from mcp_hooks.events.models import BUILT_IN

ANY_DATABASE = "any"
"""Replaces the log's id while no database is open. The next database at the same location commits such events."""

_FILE_BYTES = 4 * 1024 * 1024
"""A file is sealed at this size, so that counting a large spill reads only its newest part."""
_APPEND_TRIES = 10


def folder_for(database: Path | str, label: str) -> Path:
    """`label` names the database without its password."""
    if isinstance(database, Path):
        return Path(f"{database}.spill")
    return user_state_path("mcp-hooks") / f"postgres-{hashlib.sha256(label.encode()).hexdigest()[:16]}.spill"


class _Line(BaseModel):
    """One event in a spill file."""

    id: str
    type: str
    time: float
    text: str
    owner: str | None
    project: str | None = None
    from_listener: bool
    subscribers: list[str]


@dataclass(frozen=True)
class Chunk:
    """Events that follow each other in one sealed file."""

    events: list[Event]
    file: Path
    end: int
    """The offset at which the next chunk starts."""
    is_last: bool


class Spill:
    """The spill files of one database. The folder exists only while it holds something."""

    def __init__(self, folder: Path, subscribers: Callable[[], Sequence[str]], must_sync: Callable[[], bool]) -> None:
        self.folder = folder
        self.log_id = ANY_DATABASE
        """The prefix of each file's name, so that events never reach another database at the same location."""
        self._subscribers = subscribers
        self._must_sync = must_sync
        self._offsets: dict[Path, int] = {}
        self._undeletable: set[Path] = set()
        self._counts: dict[tuple[Path, int, int, int], int] = {}
        self._throttle = Throttle()

    def belong_to(self, log_id: str) -> None:
        self.log_id = log_id
        if any(not name.removeprefix("rejected.").startswith(self._prefixes) for name in self._names()):
            log.warning("%s holds events of another database that was in this place. They are left alone.", self.folder)

    def append(self, events: Sequence[Event]) -> bool:
        """Returns whether all the events are on disk now."""
        return self._keep(events, self._open_file)

    def set_aside(self, event: Event) -> bool:
        """Move a rejected event to a separate file, where it blocks no others. Returns whether it is on disk now."""
        return self._keep([event], self.rejected_file)

    def retry_rejected(self) -> None:
        with suppress(OSError):
            self._seal(self.rejected_file)

    def count(self) -> int:
        """How many events wait on disk. Some may count twice while another process is committing them."""
        counts = {}
        for file, stat in self._files().items():
            offset = self._offsets.get(file, 0)
            key = file, stat.st_size, stat.st_mtime_ns, offset
            with suppress(OSError):
                counts[key] = self._counts[key] if key in self._counts else file.read_bytes().count(b"}\n", offset)
        self._counts = counts
        return sum(counts.values())

    def is_empty(self) -> bool:
        return not self._files()

    def oldest(self, most: int) -> Chunk | None:
        """The oldest events that this process has not yet seen committed."""
        while files := self._files():
            oldest = min(files, key=lambda file: (_is_open(file), files[file].st_mtime_ns))
            try:
                if not _is_open(oldest):
                    return self._read(oldest, most)
                self._seal(oldest)
            except FileNotFoundError:
                continue  # Another process sealed or deleted the file first.
            except OSError as error:
                self._throttle.warn("spill_unreadable", "", f"{self.folder} cannot be read: {error.strerror}.")
                break
        return None

    def discard(self, chunk: Chunk) -> None:
        """Call this once the chunk's events are committed."""
        if not chunk.is_last:
            self._offsets = {chunk.file: chunk.end}
            return
        self._offsets = {}
        try:
            chunk.file.unlink(missing_ok=True)
        except OSError:
            self._undeletable.add(chunk.file)
        with suppress(OSError):  # The folder stays if it holds another file.
            self.folder.rmdir()

    @property
    def rejected_file(self) -> Path:
        return self.folder / f"rejected.{self.log_id}.jsonl"

    @property
    def _prefixes(self) -> tuple[str, ...]:
        return f"{self.log_id}.", f"{ANY_DATABASE}."

    def _seal(self, file: Path) -> None:
        file.rename(self.folder / f"{self.log_id}.{secrets.token_hex(8)}.jsonl")

    @property
    def _open_file(self) -> Path:
        return self.folder / f"{self.log_id}.open.jsonl"

    def _names(self) -> list[str]:
        # Every commit comes through here, and this test costs less than the exception of a failed listing.
        if os.access(self.folder, os.F_OK):
            with suppress(OSError):
                return [file.name for file in self.folder.iterdir()]
        return []

    def _files(self) -> dict[Path, os.stat_result]:
        files = {}
        for name in self._names():
            file = self.folder / name
            if name.startswith(self._prefixes) and file not in self._undeletable:
                try:
                    files[file] = file.stat()
                except FileNotFoundError:
                    if not file.is_symlink():
                        return self._files()  # Another process has just sealed the file, which renames it.
                except OSError:
                    continue
        return files

    def _keep(self, events: Sequence[Event], path: Path) -> bool:
        try:
            self._append(events, path)
        except OSError as error:
            message = f"Events cannot be kept in {self.folder}: {error.strerror or error}. They wait in memory."
            self._throttle.warn("spill_failed", "", message)
            return False
        return True

    def _append(self, events: Sequence[Event], path: Path) -> None:
        subscribers = self._subscribers()
        # The first newline ends whatever torn line a crash or a full disk has left.
        lines = b"\n" + b"".join(_encode(event, subscribers) for event in events)
        make_private_folder(self.folder.parent)
        for _ in range(_APPEND_TRIES):
            with suppress(FileExistsError):
                self.folder.mkdir(mode=0o700)
            with suppress(FileNotFoundError):  # A reader sealed the file or removed the folder meanwhile.
                if self._write_once(lines, path):
                    return
        raise OSError("its files keep being moved")

    def _write_once(self, lines: bytes, path: Path) -> bool:
        """Returns False if the file was sealed meanwhile, since its reader may then have missed the lines."""
        with open(path, "ab", buffering=0, opener=_open_privately) as file:
            if file.write(lines) != len(lines):
                raise OSError("the disk is full")
            if self._must_sync():
                os.fsync(file.fileno())
                _sync_folder(self.folder)
                _sync_folder(self.folder.parent)
            written = os.fstat(file.fileno())
            is_in_place = os.path.samestat(written, path.stat())
        if is_in_place and _is_open(path) and written.st_size > _FILE_BYTES:
            with suppress(OSError):
                self._seal(path)
        return is_in_place

    def _read(self, file: Path, most: int) -> Chunk:
        events: dict[str, Event] = {}
        with file.open("rb") as lines:
            lines.seek(self._offsets.get(file, 0))
            for line in islice(filter(bytes.strip, lines), most):
                if event := _decode(line):
                    events.setdefault(event.id, event)
                else:
                    self._throttle.warn("spill_torn", "", f"An incomplete or damaged line in {file} is skipped.")
            end = lines.tell()
            return Chunk(list(events.values()), file, end, is_last=not lines.read(1))


def _is_open(file: Path) -> bool:
    return file.name.endswith(".open.jsonl")


def _open_privately(path: str, flags: int) -> int:
    return os.open(path, flags, 0o600)


def _sync_folder(folder: Path) -> None:
    """A new file survives a power cut only if the entry in its folder does."""
    if sys.platform != "win32":
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def _encode(event: Event, subscribers: Sequence[str]) -> bytes:
    fields = {name: getattr(event, name) for name in _Line.model_fields if name != "subscribers"}
    return json.dumps(fields | {"subscribers": [*subscribers, *event.also_for]}).encode() + b"\n"


def _decode(text: bytes) -> Event | None:
    try:
        line = _Line.model_validate(json.loads(text))
    except ValueError:
        return None
    also_for = list(dict.fromkeys(line.subscribers))
    event = Event(**line.model_dump(exclude={"subscribers"}), also_for=also_for, was_spilled=True)
    if "project" not in line.model_fields_set:
        event.project = _project_by_folder(event)
    return event


def _project_by_folder(event: Event) -> str | None:
    """Derive the project from the event's `cwd`, for a spill line that has no `project` field."""
    is_shared = event.type in BUILT_IN and BUILT_IN[event.type].shared
    with suppress(ValueError, RecursionError, AttributeError):
        if not is_shared and isinstance(cwd := event.data.get("cwd"), str):
            return project_of(cwd)
    return None
