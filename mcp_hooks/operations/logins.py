"""What is stored of the OAuth logins to upstream servers, and which servers wait for one.

A login belongs to a server's exact URL, so an entry whose URL is edited never gets the old URL's tokens.
"""

import hashlib
import shlex
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from dataclasses import asdict, dataclass, replace
from typing import Any

import anyio

from mcp_hooks._util import times
from mcp_hooks._util.errors import StoreError
from mcp_hooks._util.tasks import Bell
from mcp_hooks.config import LiveConfig
from mcp_hooks.store.engine import locks
from mcp_hooks.store.engine.database import PATIENT_SECONDS, Database, Tx
from mcp_hooks.store.tables import keys, logins
from mcp_hooks.store.vault import Vault

TOKENS = "tokens"
"""The part that holds the tokens of a person's login."""
_COMPLETED = "completed"
_WANTED = "wanted"
_WRAPPED = "wrapped"
_WANTED_SECONDS = 30 * 86400
# No config says whether a wrapped server is still in use, so its need is forgotten sooner.
_WANTED_BY_WRAP_SECONDS = 86400
_CLOSING_SECONDS = 20


@dataclass(frozen=True, kw_only=True)
class Wanted:
    """A running process's note that a server refused it for lack of a login."""

    name: str
    url: str
    oauth: dict[str, Any] | None
    """The `oauth` block of a server under `wrap`, which no config holds."""
    is_wrapped: bool
    reason: str
    challenge: dict[str, str] | None
    """The parameters of the server's `WWW-Authenticate` header, which say where to log in and for which scopes."""
    is_partial: bool
    """Whether the server accepts the connection, and refuses only some requests."""


@dataclass(frozen=True, kw_only=True)
class LoginState:
    """What the database knows about one server's login."""

    has_tokens: bool = False
    stamp: str | None = None
    """Changes with each login and logout, but not with a refresh."""
    wanted: Wanted | None = None
    has_foreign_tokens: bool = False
    """Whether there are tokens that were encrypted under another secret key."""
    has_foreign_note: bool = False
    """Whether a process with another secret key waits for this login."""


class Logins:
    """Reads and writes the parts of each login. Every value is encrypted."""

    def __init__(self, config: LiveConfig, database: Database, vault: Vault) -> None:
        self._config = config
        self._database = database
        self._vault = vault
        self._is_open = False
        self._users = 0
        self._changed = Bell()

    @asynccontextmanager
    async def opened(self) -> AsyncIterator[None]:
        """Marks the time in which the database can be used. Upstreams start before it, and stop after it."""
        self._is_open = True
        self._changed.ring()
        try:
            yield
        finally:
            # A refresh that is under way has spent the old refresh token, so the new one must reach the database.
            with anyio.move_on_after(_CLOSING_SECONDS, shield=True):
                while self._users:
                    await self._changed.wait(self._changed.rings)
            self._is_open = False

    async def until_open(self) -> None:
        while not self._is_open:
            await self._changed.wait(self._changed.rings)

    @contextmanager
    def in_use(self) -> Iterator[None]:
        """Keeps the database open while tokens may be being refreshed."""
        self._users += 1
        try:
            yield
        finally:
            self._users -= 1
            self._changed.ring()

    async def get(self, url: str, part: str) -> Any:
        """A part's value. One that was encrypted under another key counts as missing."""
        return self._unseal(await self._usable.read(lambda tx: logins.get(tx, _server(url), part)))

    async def compare_and_set(self, url: str, part: str, expected: Any, value: Any, seconds: float | None) -> bool:
        """Store `value` only if `get` would give `expected`, and say whether it was stored. None means no value."""
        sealed = None if value is None else self._vault.seal(value)

        def swap(tx: Tx) -> bool:
            previous = logins.get(tx, _server(url), part)
            return self._unseal(previous) == expected and logins.swap(tx, _server(url), part, previous, sealed, seconds)

        return await self._usable.write(swap, wait=5, lock=locks.LOGINS)

    async def state(self, url: str) -> LoginState:
        parts = await self._usable.read(lambda tx: logins.parts_of(tx, _server(url)))
        has_tokens, wanted = self._unseal(parts.get(TOKENS)) is not None, self._unseal(parts.get(_WANTED))
        return LoginState(
            has_tokens=has_tokens,
            stamp=parts.get(_COMPLETED),
            wanted=Wanted(**wanted) if wanted else None,
            has_foreign_tokens=TOKENS in parts and not has_tokens,
            has_foreign_note=_WANTED in parts and not wanted,
        )

    async def wanted(self) -> list[Wanted]:
        """The servers that wait for a login: the config's, under their present names, and the wrapped ones."""
        notes = await self._notes(_WANTED)
        listed = {
            entry.url: replace(notes[entry.url], name=name)
            for name, entry in self._config.current.servers.items()
            if entry.url in notes and entry.may_log_in and not entry.has_client_credentials
        }
        wrapped = [note for url, note in notes.items() if note.is_wrapped and url not in listed]
        return [*listed.values(), *wrapped]

    async def wrapped(self) -> list[Wanted]:
        """The wrapped servers that have asked for a login, whether or not they have got it since."""
        notes = await self._notes(_WRAPPED) | await self._notes(_WANTED)
        return [note for note in notes.values() if note.is_wrapped]

    async def _notes(self, part: str) -> dict[str, Wanted]:
        values = map(self._unseal, await self._usable.read(lambda tx: logins.of_every_server(tx, part)))
        return {value["url"]: Wanted(**value) for value in values if value}

    async def note_wanted(self, wanted: Wanted, stamp: str | None) -> None:
        """`stamp` is that of the login that was refused. A note that a newer login has overtaken is dropped."""
        server, sealed = _server(wanted.url), self._vault.seal(asdict(wanted))
        seconds = _WANTED_BY_WRAP_SECONDS if wanted.is_wrapped else _WANTED_SECONDS

        def note(tx: Tx) -> None:
            if logins.get(tx, server, _COMPLETED) == stamp:
                logins.put(tx, server, _WANTED, sealed, seconds)

        await self._usable.write(note, lock=locks.LOGINS)

    async def clear_wanted(self, url: str) -> None:
        await self._usable.write(lambda tx: logins.delete(tx, _server(url), _WANTED), lock=locks.LOGINS)

    async def complete(self, url: str) -> None:
        """Tell the running processes that there is a new login, so that they connect with it."""
        stamp = self._vault.seal(times.now())

        def complete(tx: Tx) -> None:
            # The binding tells a backup or a copy which key it needs, unless agents' subscriptions have another.
            with suppress(keys.WrongKey):
                keys.bind_key(tx, self._vault)
            logins.put(tx, _server(url), _COMPLETED, stamp)
            note = logins.get(tx, _server(url), _WANTED)
            if note and (self._unseal(note) or {}).get("is_wrapped"):  # Only this note ties the name to the URL.
                logins.put(tx, _server(url), _WRAPPED, note)
            logins.delete(tx, _server(url), _WANTED)

        await self._usable.write(complete, wait=PATIENT_SECONDS, lock=locks.LOGINS)

    async def forget(self, url: str) -> None:
        """Delete all that is stored for a server, under whichever key."""
        await self._usable.write(lambda tx: logins.delete(tx, _server(url)), wait=PATIENT_SECONDS, lock=locks.LOGINS)

    def command(self, verb: str, name: str) -> str:
        """The `login` or `logout` command line that reaches this process's database from any folder."""
        return self._config.current.command(shlex.join([verb, name]))

    @property
    def _usable(self) -> Database:
        if not self._is_open:
            raise StoreError("The database is closed.")
        return self._database

    def _unseal(self, sealed: str | None) -> Any:
        return None if sealed is None else self._vault.unseal(sealed)


def _server(url: str) -> str:
    """The hash has no key, so that `logout` works when the secret key is lost."""
    return hashlib.sha256(url.encode(errors="replace")).hexdigest()
