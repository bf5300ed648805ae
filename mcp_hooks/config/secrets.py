"""Which of the config's values and variables are secrets."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from mcp_hooks.config.entries import Entries
from mcp_hooks.config.foreign.dialects import SERVER_BLOCKS
from mcp_hooks.config.models.config_file import Settings
from mcp_hooks.config.variables import Variables, names_in
from mcp_hooks.net.guard import parse_url
from mcp_hooks.net.network import basic_credentials
from mcp_hooks.redaction.redactor import Redactor, origin
from mcp_hooks.redaction.secret_names import SecretNames

_SHORTEST_SECRET_PATH = 16


def _raw_entries(document: dict[str, Any], *keys: str) -> Iterator[dict[str, Any]]:
    """As written, also those that are disabled or left out."""
    for block in (document.get(key) for key in keys):
        entries = block.values() if isinstance(block, dict) else block if isinstance(block, list) else ()
        yield from (entry for entry in entries if isinstance(entry, dict))


def _raw_hooks(document: dict[str, Any]) -> list[dict[str, Any]]:
    """The rules' outside hooks, as written."""
    rules = _raw_entries(document.get("permissions", {}), "rules")
    return [rule["hook"] for rule in rules if isinstance(rule.get("hook"), dict)]


def _template_variables(document: dict[str, Any]) -> set[str]:
    """A variable in a template is taken for a credential, whatever its name."""
    return names_in([entry.get("template") for entry in _raw_entries(document, "webhooks")])


def values_in(
    document: dict[str, Any], settings: Settings, entries: Entries, variables: Variables, database: Path | str
) -> set[str]:
    """Whatever redaction would take out of the config itself, so that it goes even where nothing names it."""
    used = names_in(document) | {"MCP_HOOKS_SECRET", "MCP_HOOKS_SECRET_KEY"}
    values = {name: variables.values.get(name) for name in used}
    written = variables.expand([*_raw_entries(document, *SERVER_BLOCKS, "webhooks"), *_raw_hooks(document)], [])
    redaction = Redactor(settings.redaction.keys, settings.redaction.allow_keys).begin()
    redaction.value([written, values, [server.env for server in entries.servers.values()], unquote(str(database))])
    found = {
        *redaction.taken(),
        settings.subscriptions.hmac_secret,
        *(each.secret for each in settings.sources.values()),
        *(each.token for each in settings.http.tokens.values()),
    }
    found |= {value for name, value in values.items() if re.search(r"_(PAT|PASS|PWD)$", name)}
    found |= {values.get(name) for name in variables.passwords | _template_variables(document)}
    rules = settings.permissions.rules
    hooks = [rule.hook for rule in rules if rule.hook] if isinstance(rules, list) else []
    found |= {hook.secret for hook in hooks}
    endpoints = [subscriber.endpoint for subscriber in entries.subscribers.values() if subscriber.endpoint]
    for url in [endpoint.url for endpoint in endpoints] + [hook.url for hook in hooks]:
        path = url.partition("://")[2].partition("/")[2]
        found |= {url if url.rstrip("/") != origin(url) else None, path if len(path) >= _SHORTEST_SECRET_PATH else None}
    found |= _proxy_credentials(settings.delivery.proxy)
    found |= {server.oauth.clientSecret for server in entries.servers.values() if server.oauth}
    return set(filter(None, found))


def values_in_remote(entry: dict[str, Any], variables: Variables) -> set[str]:
    """Every header of `wrap --url` is taken for a credential, also without a scheme such as `Bearer`."""
    expanded = variables.expand(entry, [])
    redaction = Redactor().begin()
    redaction.value(expanded["url"])
    headers = [value.strip() for value in expanded.get("headers", {}).values()]
    found = {*redaction.taken(), *headers, *(value.partition(" ")[2] for value in headers)}
    return set(filter(None, found | {variables.get(name) for name in names_in(entry.get("headers"))}))


def _proxy_credentials(proxy: str | None) -> set[str]:
    """The proxy's password in each spelling that it may turn up in. A user without a password is a token."""
    url = parse_url(proxy) if proxy else None
    if url is None or not url.userinfo:
        return set()
    encoded_user, _, encoded_password = url.userinfo.decode().partition(":")
    return {url.password or url.username, encoded_password or encoded_user, basic_credentials(url)}


def _proxy_variables(document: dict[str, Any], variables: Variables) -> set[str]:
    """The variables that hold the proxy's password. Children may need the other ones, such as a plain HTTPS_PROXY."""
    written = document.get("delivery", {}).get("proxy")
    credentials = _proxy_credentials(variables.expand(written or "", []).strip())
    return {name for name in names_in(written) if any(each in (variables.get(name) or "") for each in credentials)}


def private_variables(document: dict[str, Any], variables: Variables) -> set[str]:
    """The variables that children do not inherit."""
    destinations = [*_raw_entries(document, "webhooks"), *_raw_hooks(document)]
    signing = [entry.get("secret") for entry in (*destinations, *_raw_entries(document, "sources"))]
    signing += [document.get("subscriptions", {}).get("hmac_secret"), document.get("http", {}).get("tokens")]
    logins = [entry.get("oauth") for entry in _raw_entries(document, *SERVER_BLOCKS)]
    signing += [oauth.get("clientSecret") for oauth in logins if isinstance(oauth, dict)]
    # A destination's URL or header can be a secret too, but a port or a home folder used in one is not.
    is_secret = SecretNames().is_secret
    others = names_in([destinations, document.get("database")])
    private = names_in(signing) | _proxy_variables(document, variables) | _template_variables(document)
    return private | {name for name in others if is_secret(name) or "://" in (variables.get(name) or "")}
