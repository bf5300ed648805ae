"""What `check` and `install` find out about logins. It sends nothing, and creates no database."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, nullcontext, suppress
from pathlib import Path
from typing import NamedTuple

from mcp_hooks._util.errors import HooksError
from mcp_hooks.config import Config, LiveConfig
from mcp_hooks.config.models.config_file import ServerEntry
from mcp_hooks.operations.logins import Logins, LoginState
from mcp_hooks.store.engine import engines
from mcp_hooks.store.tables import keys
from mcp_hooks.store.vault import Vault


class Standing(NamedTuple):
    """How a server stands with its login."""

    label: str
    """`logged in`, `needs a login` or `client credentials`."""
    warning: str | None = None


async def standings(config: Config) -> dict[str, Standing]:
    """By server. One that has no `oauth` block, and has not asked for a login yet, is left out."""
    found = {}
    async with _stored_logins(config) as logins:
        for name, entry in config.servers.items():
            if entry.may_log_in and (standing := _standing(name, entry, await _state(logins, entry.url or ""), logins)):
                found[name] = standing
    return found


async def has_login(config: Config, url: str) -> bool:
    async with _stored_logins(config) as logins:
        state = await _state(logins, url)
    return state.has_tokens and not state.wanted


def _standing(name: str, entry: ServerEntry, state: LoginState, logins: Logins) -> Standing | None:
    if entry.has_client_credentials:
        return Standing("client credentials")
    if state.has_foreign_tokens:
        return Standing("logged in", f"Server '{name}' has a login under another secret key than this command's.")
    if state.has_tokens and not state.wanted:
        return Standing("logged in")
    if not (state.wanted or state.has_foreign_note or entry.oauth):
        return None
    reason = f" {state.wanted.reason}".rstrip() if state.wanted else ""
    return Standing("needs a login", f"Server '{name}' needs a login.{reason} Run: {logins.command('login', name)}")


async def _state(logins: Logins, url: str) -> LoginState:
    with suppress(HooksError):
        return await logins.state(url)
    return LoginState()


@asynccontextmanager
async def _stored_logins(config: Config) -> AsyncIterator[Logins]:
    """The logins stay closed, and so seem empty, if the database does not exist or cannot be reached."""
    database, vault = engines.choose(config.database, config.database_label), Vault()
    logins, is_open = Logins(LiveConfig(config), database, vault), False
    try:
        if not isinstance(config.database, Path) or config.database.exists():
            with suppress(HooksError):
                await database.open()
                await keys.unlock(database, vault, config.secret_key)
                is_open = True
        async with logins.opened() if is_open else nullcontext():
            yield logins
    finally:
        await database.close()
