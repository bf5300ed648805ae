"""Says which key a backup or a copy needs. Neither holds the key, and no sentence here shows it."""

from contextlib import suppress
from pathlib import Path

from mcp_hooks.config import Config
from mcp_hooks.store.bulk.connection import BulkConnection
from mcp_hooks.store.vault import Vault

_VARIABLE = "MCP_HOOKS_SECRET_KEY"
_UNKNOWN = (
    f"Its key is neither this shell's {_VARIABLE} nor in a key file beside the source. Set {_VARIABLE} as the servers "
    "had it or, if they had none, to the text in their database's .key file."
)


def for_backup(config: Config, source: BulkConnection) -> str:
    if not (key := _find_key(config, source)):
        return _UNKNOWN
    return f"The backup does not hold its key. Keep {key} too, in another place.{_doubt(source, key)}"


def for_copy(config: Config, source: BulkConnection, target: Path | str) -> str:
    key = _find_key(config, source)
    if not isinstance(key, Path):
        return f"It needs the same {_VARIABLE}." if key else _UNKNOWN
    if isinstance(target, Path):
        return f"It needs the same key: copy {key} to {target}.key, and leave {_VARIABLE} unset.{_doubt(source, key)}"
    return f"It needs the same key, not a new one: set {_VARIABLE} to the text in {key}.{_doubt(source, key)}"


def _doubt(source: BulkConnection, key: Path | str) -> str:
    """A caveat if the key file is a guess: a command run without the variable creates one that servers may not use."""
    is_a_guess = isinstance(key, Path) and source.identity().key_check is None
    return f" If the servers were given {_VARIABLE}, that is the key instead." if is_a_guess else ""


def _find_key(config: Config, source: BulkConnection) -> Path | str | None:
    """The key file or the variable's name, whichever holds the key that the database was written with."""
    known: dict[Path | str, str] = {}
    if isinstance(config.database, Path):
        file = Path(f"{config.database}.key")
        with suppress(OSError):
            known[file] = file.read_text("utf-8", errors="replace").strip()
    if config.secret_key:
        known[_VARIABLE] = config.secret_key
    # Without a fingerprint the file comes first, since the variable may have just been made for a move to PostgreSQL.
    fingerprint = source.identity().key_check
    return next((place for place, key in known.items() if fingerprint in (None, _fingerprint(key))), None)


def _fingerprint(key: str) -> str:
    vault = Vault()
    vault.use_key(key)
    return vault.key_id
