"""Chooses the engine, and checks that the secret key is the one that the database was written with."""

from pathlib import Path

from mcp_hooks.errors import ConfigError
from mcp_hooks.logs import log
from mcp_hooks.store import log as event_log
from mcp_hooks.store import subscriptions
from mcp_hooks.store.database import PATIENT_SECONDS, Database, Tx
from mcp_hooks.store.sqlite import SqliteDatabase
from mcp_hooks.store.vault import Vault


def choose(location: Path | str, label: str) -> Database:
    if isinstance(location, Path):
        return SqliteDatabase(location)
    try:
        from mcp_hooks.store.postgres import PostgresDatabase
    except ImportError:
        raise ConfigError("PostgreSQL needs the extra `postgres`: in a clone, run pip install '.[postgres]'.") from None
    return PostgresDatabase(location, label)


async def check_key(database: Database, vault: Vault, *, required: bool) -> bool:
    """Whether the key is right. A wrong one changes nothing, and is an error if `required`."""
    ours = vault.digest("key check")

    def adopt(tx: Tx) -> bool:
        theirs = event_log.state(tx).key_check
        # Replicas must agree from the start. A file that holds nothing encrypted can take a new key.
        in_use = database.engine != "sqlite" or any(record.endpoint for record in subscriptions.every(tx))
        if theirs not in (None, ours) and in_use:
            return False
        event_log.set_key_check(tx, ours)
        return True

    if (await database.read(event_log.state)).key_check == ours or await database.write(adopt, wait=PATIENT_SECONDS):
        return True
    message = (
        f"The secret key is not the one that {database.label} was written with. Set MCP_HOOKS_SECRET_KEY to the "
        "original, or restore the key file. Nothing was changed. If the key is lost, see docs/production.md."
    )
    if required:
        raise ConfigError(message)
    log.warning(message)
    return False
