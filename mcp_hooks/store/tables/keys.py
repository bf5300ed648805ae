"""Makes sure that everything encrypted in one database is under one key."""

from pathlib import Path

from mcp_hooks._util.errors import ConfigError
from mcp_hooks.store.engine.database import PATIENT_SECONDS, Database, Tx
from mcp_hooks.store.tables import log, subscriptions
from mcp_hooks.store.vault import Vault


class WrongKey(ConfigError):
    """The secret key differs from the key that encrypted this database's secrets."""

    def __init__(self) -> None:
        super().__init__(
            "The secret key is not the one that this database was written with. Set MCP_HOOKS_SECRET_KEY to the "
            "original, or restore the key file. Nothing was changed. If the key is lost, see docs/production.md."
        )


def _holds_secrets(tx: Tx) -> bool:
    return any(record.endpoint for record in subscriptions.every(tx))


def bind_key(tx: Tx, vault: Vault) -> None:
    """Tie the database to the vault's key, or raise WrongKey.

    Call this in the transaction that stores an encrypted value. A database with no encrypted values accepts any key.
    """
    if log.state(tx).key_check != vault.key_id:
        if _holds_secrets(tx):
            raise WrongKey
        log.set_key_check(tx, vault.key_id)


async def unlock(database: Database, vault: Vault, key: str | None) -> bool:
    """Give the vault this key, or else the key file's. Returns whether the database was written with that key."""
    check, in_use = await database.read(lambda tx: (log.state(tx).key_check, _holds_secrets(tx)))
    file = Path(f"{database.label}.key")
    if key is None and in_use and not file.exists():
        vault.use_key("")  # A new key file would only hold another wrong key.
        return False
    if key:
        vault.use_key(key)
    else:
        vault.use_key_file(file)
    if database.engine == "sqlite":
        return check == vault.key_id or not in_use

    def agree(tx: Tx) -> str:
        log.set_key_check(tx, theirs := log.state(tx).key_check or vault.key_id)
        return theirs

    # Replicas share sessions and approvals too, so they must agree from the start.
    return (check or await database.write(agree, wait=PATIENT_SECONDS)) == vault.key_id
