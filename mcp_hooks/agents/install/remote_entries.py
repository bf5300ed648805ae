"""Turns a remote server's entry into one that starts `mcp-hooks wrap --url`, and back."""

import re
import shlex
from typing import Any

from mcp_hooks.agents.install.layouts import ServerLayout, Wanted

_HEADERS = "MCP_HOOKS_HEADERS"
"""Headers travel in the environment, because other users can read a command line."""
_OAUTH_KEYS = ("oauth", "auth", "oauthClientId", "oauth_resource", "scopes")
_HELPER_KEYS = ("authProviderType", "headersHelper")
_REMOTE_KEYS = ("url", "httpUrl", "headers", "http_headers", "env_http_headers", "bearer_token_env_var", *_OAUTH_KEYS)
_LOOPBACK = re.compile(r"https?://(localhost|127\.0\.0\.1|\[::1\])([:/]|$)")


def url_of(entry: dict[str, Any]) -> str:
    return str(entry.get("httpUrl") or entry.get("url") or "")


def obstacle(entry: dict[str, Any], wanted: Wanted) -> str | None:
    """Why the entry cannot be wrapped, if it cannot."""
    url = url_of(entry)
    if any(entry.get(key) for key in _HELPER_KEYS):
        return "the client signs in to it with a helper"
    if any(_oauth_settings(entry.get(key)) for key in _OAUTH_KEYS):
        return "it has OAuth settings of its own. Move its entry to `servers` in the config, and run `mcp-hooks login`"
    if not url.startswith(("http://", "https://")):
        return "it has neither a command nor an HTTP URL"
    if not all(isinstance(entry.get(key, {}), dict) for key in ("headers", "http_headers", "env_http_headers")):
        return "its headers are not in a known form"
    if entry.get("type") not in (None, "streamable-http", _transport(url)):
        return "its transport cannot be told from its URL"
    uses_oauth = any(entry.get(key) for key in _OAUTH_KEYS)
    may_use_oauth = uses_oauth or not (_header_lines(entry) or _LOOPBACK.match(url))
    # Wrapping it before there is a login would break a server that works.
    if may_use_oauth and not wanted.has_login(url):
        why = "it signs in with OAuth" if uses_oauth else "it has no headers, so it may sign in with OAuth"
        return (
            f"{why}. To wrap it, run `mcp-hooks login URL --config {shlex.quote(str(wanted.config))}` and install again"
        )
    return None


def _oauth_settings(value: Any) -> Any:
    """What a key says about OAuth, beyond turning it on."""
    return value.keys() - {"enabled"} if isinstance(value, dict) else value not in (True, "oauth") and value


def as_local(entry: dict[str, Any]) -> dict[str, Any]:
    local = {key: value for key, value in entry.items() if key not in _REMOTE_KEYS}
    if "type" in entry:
        local["type"] = "stdio"
    if lines := _header_lines(entry):
        local["env"] = {**entry.get("env", {}), _HEADERS: lines}
    # Codex hands a local server only the variables that are listed.
    if variables := [*entry.get("env_http_headers", {}).values(), *filter(None, [entry.get("bearer_token_env_var")])]:
        local["env_vars"] = variables
    return local


def as_remote(entry: dict[str, Any], url: str, layout: ServerLayout, earlier: dict[str, Any]) -> dict[str, Any]:
    """`earlier` is the entry before it was wrapped. Its spelling returns wherever the user has changed nothing."""
    remote = {key: value for key, value in entry.items() if key not in ("command", "args", "env_vars")}
    remote["env"] = dict(entry["env"])
    lines = remote["env"].pop(_HEADERS, "")
    remote["httpUrl" if "httpUrl" in earlier else "url"] = url
    if "type" in entry:
        remote["type"] = earlier.get("type", _transport(url))
    if lines == _header_lines(earlier):
        remote |= {key: earlier[key] for key in _REMOTE_KEYS if key in earlier and key not in remote}
    elif lines:
        pairs = [line.partition(":") for line in lines.splitlines()]
        remote[layout.headers_key] = {name: value.strip() for name, _, value in pairs}
    return remote


def _transport(url: str) -> str:
    return "sse" if re.search(r"/sse/?(\?|$)", url) else "http"


def _header_lines(entry: dict[str, Any]) -> str:
    headers = {**entry.get("headers", {}), **entry.get("http_headers", {})}
    headers |= {name: f"${{{variable}:-}}" for name, variable in entry.get("env_http_headers", {}).items()}
    if variable := entry.get("bearer_token_env_var"):
        headers["Authorization"] = f"Bearer ${{{variable}}}"
    return "\n".join(f"{name}: {value}" for name, value in headers.items())
