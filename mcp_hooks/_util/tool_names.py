"""The form that an upstream's tool or prompt name takes when it is offered to clients."""

import hashlib
import re
from collections.abc import Mapping
from typing import Any

LONGEST = 64
"""The default of `max_tool_name_length`."""

_HASH_LENGTH = 9  # With its underscore.
_FORBIDDEN = re.compile(r"[^A-Za-z0-9_-]")


def folded(name: str) -> str:
    """Normalise a name or key, so that all the spellings that some server treats as one compare equal."""
    return name.partition("\0")[0].strip().upper().casefold()


def with_allowed_characters(name: str) -> str:
    return _FORBIDDEN.sub("_", name)


def public_name(wanted: str, longest: int = LONGEST) -> str:
    name = with_allowed_characters(wanted)
    return name if 0 < len(name) <= longest else with_hash(name, wanted, longest)


def kept_beginning(beginning: str, longest: int) -> str:
    """The part of a prefix that every public name with that prefix keeps, even if the name was truncated."""
    return with_allowed_characters(beginning)[: longest - _HASH_LENGTH]


def with_hash(name: str, identity: str, longest: int = LONGEST) -> str:
    """The name, cut so that a hash of `identity` fits at its end."""
    return f"{name[: longest - _HASH_LENGTH]}_{hashlib.sha256(identity.encode(errors='replace')).hexdigest()[:8]}"


def without_clients_prefix(tool: str, server: str | None = None, *, is_mcp: bool = False) -> str:
    """The name under which an MCP tool's server lists it, from a coding agent's name for it.

    `server` may be the client's name for that server. Without `is_mcp`, only an unmistakable prefix is taken off.
    """
    prefixes, quoted = ["mcp__.+?__", "MCP:"], re.escape(server or "")
    if is_mcp and server:
        # The last is for a tool behind our proxy, where the client calls that `mcp-hooks` or the like.
        prefixes = [rf"mcp_+{quoted}__?", *prefixes, f"{quoted}-", f".*?hooks[-_](?={quoted}_)"]
    prefixes += ["mcp_[^_]+_", "[^-]+-"] if is_mcp else []
    return re.sub(rf"\A(?:{'|'.join(prefixes)})(?=.)", "", tool)


def listed_name(call: Mapping[str, Any]) -> str:
    """The same for the fields of an event, or of a request for approval."""
    return without_clients_prefix(call["tool"], call.get("server"), is_mcp=call.get("kind") == "mcp")


def with_server(name: str, server: str | None) -> str:
    """For a person, who must be able to tell `prod`'s `query` from `staging`'s."""
    return name if not server or name.startswith(f"{server}_") else f"{name} ({server})"
