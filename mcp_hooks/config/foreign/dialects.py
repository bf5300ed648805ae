"""Translates the ways in which other MCP clients list servers into the one that `ServerEntry` describes."""

import re
from collections.abc import Iterator
from typing import Any

from pydantic import BaseModel

from mcp_hooks._util.errors import nearest
from mcp_hooks.config.document import is_comment
from mcp_hooks.config.models.config_file import ConfigFile
from mcp_hooks.config.models.oauth import OAuth

SERVER_BLOCKS = ("servers", "mcpServers", "mcp", "mcp_servers", "context_servers", "mcp.servers", "amp.mcpServers")
"""The top-level keys that hold servers. If two have a server of the same name, the earlier key wins."""

_SYNONYMS = {
    "cmd": "command",
    "environment": "env",
    "envs": "env",
    "env_file": "envFile",
    "workingDirectory": "cwd",
    "working_directory": "cwd",
    "httpUrl": "url",
    "serverUrl": "url",
    "baseUrl": "url",
    "uri": "url",
    "http_headers": "headers",
    "transportType": "type",
    "isActive": "enabled",
}
_OAUTH_KEYS = {key.lower(): key for key in OAuth.model_fields} | {"scope": "scopes", "redirecturl": "redirectUri"}
"""Our keys of `oauth`, by their spelling in lower case without underscores. Cursor writes `CLIENT_ID`, for example."""
_OAUTH_KEYS_OF_ENTRY = {"scopes": "scopes", "oauth_resource": "resource", "oauthClientId": "clientId"}
_METADATA_PATH = re.compile(r"/\.well-known/(oauth-authorization-server|openid-configuration)")
_SERVER_SIGNS = ("command", "cmd", "args", "url", "httpUrl", "serverUrl", "baseUrl")
_OPENCODE_VARIABLE = re.compile(r"(?<!\$)\{(?:env|file):[^}]+\}")


def translated(document: dict[str, Any]) -> dict[str, Any]:
    """A copy in which each of `SERVER_BLOCKS` maps names to entries that use our keys."""
    document = dict(document)
    if _looks_like_server(document.get("mcp")) or not document.keys() & set(SERVER_BLOCKS):
        bare = [name for name, value in document.items() if _is_bare_server(name, value)]
        if bare and "servers" not in document:
            document["servers"] = {name: document.pop(name) for name in bare}
    if isinstance(block := document.get("mcp"), dict):
        if isinstance(block.get("servers"), dict) and not _looks_like_server(block["servers"]):
            # VS Code's settings.json holds a whole mcp.json under this key.
            document.setdefault("inputs", block.get("inputs"))
            document["mcp"] = block["servers"]
        else:
            document["mcp"] = _with_dollar_signs(block)
    for key in document.keys() & set(SERVER_BLOCKS):
        block = _by_name(document[key])
        if isinstance(block, dict):
            document[key] = {name: _entry(raw) if isinstance(raw, dict) else raw for name, raw in block.items()}
    return document


def _looks_like_server(value: Any) -> bool:
    """A misspelt `command` counts, so that the entry is reported, and a running process keeps its previous version."""
    if not isinstance(value, dict):
        return False
    plain_keys = [key for key, item in value.items() if not isinstance(item, dict)]
    return any(nearest(key, _SERVER_SIGNS, cutoff=0.85) for key in plain_keys)


def _is_bare_server(name: str, value: Any) -> bool:
    """Whether a top-level key is a server. A block of settings never is, even if its name is misspelt."""
    if is_comment(name) or not _looks_like_server(value) or "events" in value:
        return False
    resembled = nearest(name.strip(), ConfigFile.model_fields, cutoff=0.7)
    if resembled == "webhooks":
        return name != resembled and "command" in value
    block = ConfigFile.model_fields[resembled].annotation if resembled else None
    if isinstance(block, type) and issubclass(block, BaseModel):
        return name != resembled and "command" in value and not value.keys() & block.model_fields.keys()
    return True


def _with_dollar_signs(value: Any) -> Any:
    """Turn opencode's `{env:NAME}` into `${env:NAME}`. Its `{file:…}` then gets the warning of any unknown form."""
    if isinstance(value, dict):
        return {key: _with_dollar_signs(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_with_dollar_signs(item) for item in value]
    return _OPENCODE_VARIABLE.sub(r"$\g<0>", value) if isinstance(value, str) else value


def _by_name(block: Any) -> Any:
    """Continue lists its servers, each with a `name`."""
    if not (block and isinstance(block, list)):
        return block
    named = {raw["name"]: raw for raw in block if isinstance(raw, dict) and isinstance(raw.get("name"), str)}
    if len(named) < len(block):
        return block
    return {name: {key: item for key, item in raw.items() if key != "name"} for name, raw in named.items()}


def _entry(raw: dict[str, Any]) -> dict[str, Any]:
    entry = dict(_flattened(raw))
    if entry.get("httpUrl") and not entry.get("url"):
        entry.setdefault("type", "http")
    for theirs, ours in _SYNONYMS.items():
        if theirs in entry and entry.get(ours) in (None, "", {}):
            entry[ours] = entry.pop(theirs)
    command, args = entry.get("command"), entry.get("args") or []
    if command and isinstance(command, list) and isinstance(args, list):
        entry["command"], entry["args"] = command[0], [*command[1:], *args]
    if str(entry.get("type")).strip().lower() in ("local", "remote"):  # The command or the URL says as much.
        del entry["type"]
    if isinstance(entry.get("env"), dict):
        entry["env"] = {name: value for name, value in entry["env"].items() if value is not None}
    if entry.get("url"):
        _gather_oauth(entry)
    # Clients with a settings form save the fields that were left blank. An empty prefix has a meaning.
    return {key: value for key, value in entry.items() if value != "" or key == "prefix"}


def _gather_oauth(entry: dict[str, Any]) -> None:
    """Move what clients say about OAuth to the entry's `oauth`. Cursor has `auth`, and Codex keys beside the URL."""
    auth = entry.get("auth")
    if auth == "oauth" or (isinstance(auth, dict) and oauth_block(auth).keys() & OAuth.model_fields.keys()):
        del entry["auth"]
        entry.setdefault("oauth", auth if isinstance(auth, dict) else {})
    if isinstance(entry.get("oauth"), bool):
        entry["oauth"] = {"enabled": entry["oauth"]}
    if isinstance(entry.get("oauth") or {}, dict):
        beside = {ours: entry.pop(theirs) for theirs, ours in _OAUTH_KEYS_OF_ENTRY.items() if entry.get(theirs)}
        if beside or entry.get("oauth"):
            entry["oauth"] = beside | oauth_block(entry.get("oauth") or {})


def oauth_block(raw: dict[str, Any]) -> dict[str, Any]:
    """An `oauth` block with our keys, and without the fields that were left blank."""
    given = {key: value for key, value in raw.items() if value not in (None, "", [])}
    block = {_OAUTH_KEYS.get(key.lower().replace("_", ""), key): value for key, value in given.items()}
    if isinstance(block.get("audiences"), list):
        block.setdefault("audience", " ".join(map(str, block.pop("audiences"))))
    if _METADATA_PATH.search(str(block.get("authServerMetadataUrl"))):
        block.setdefault("issuer", _METADATA_PATH.sub("", str(block.pop("authServerMetadataUrl"))))
    return block


def _flattened(raw: dict[str, Any]) -> Iterator[tuple[str, Any]]:
    """Zed nests the program inside `command`, and Continue nests the connection inside `transport`."""
    for key, value in raw.items():
        if key in ("command", "transport") and isinstance(value, dict):
            yield from (("command" if name == "path" else name, item) for name, item in value.items())
        else:
            yield key, value
