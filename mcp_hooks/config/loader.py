"""Finds the config and puts it together. Whatever would leave the server running open stops the start."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from platformdirs import user_state_path
from pydantic import BaseModel, ValidationError

from mcp_hooks._util.errors import ConfigError, HooksError, explain, nearest, suggest
from mcp_hooks.config import secrets
from mcp_hooks.config.document import is_comment, read_document
from mcp_hooks.config.entries import Entries, unset_sentence
from mcp_hooks.config.folders import path_in
from mcp_hooks.config.foreign import evokore
from mcp_hooks.config.foreign.dialects import SERVER_BLOCKS, oauth_block, translated
from mcp_hooks.config.models.config_file import ConfigFile, Http, Settings, Token
from mcp_hooks.config.models.oidc import is_tamper_proof
from mcp_hooks.config.network import read_network
from mcp_hooks.config.settings import CommandLine, Config, EntryName, Problem
from mcp_hooks.config.stamps import stamps_of
from mcp_hooks.config.variables import Variables, unexpanded_in

DEFAULT_NAME = "mcp.config.json"
REMOTE = "--url"
"""The key in `Config.servers` of the server that `wrap --url` names."""
_GUARDING = ("permissions", "results", "approvals", "subscriptions", "redaction", "http")
_LISTS: dict[str | None, EntryName] = {
    **dict.fromkeys(SERVER_BLOCKS, EntryName("servers", None)),
    "webhooks": EntryName("webhooks", None),
}
_SHORTEST_KEY = 32


def load(path: str | os.PathLike[str] | None = None, command_line: CommandLine | None = None) -> Config:
    """`wrap` and `attach` never look in the working folder. `wrap` reads no `servers`, and may add one webhook."""
    command_line = command_line or CommandLine()
    file, webhook = find(path, command_line.wrap or command_line.own_database is not None), command_line.webhook
    stamps = stamps_of([file, file.with_name(".env"), file.with_name(evokore.FILE_NAME)] if file else [])
    document = {key: value for key, value in read_document(file).items() if value is not None} if file else {}
    document = translated(document)
    variables, problems = Variables(file.parent if file else None, document.get("inputs")), list[Problem]()
    folder = file.parent if file else Path.cwd()
    settings = _settings(file, document, variables, problems)
    settings.http.host = command_line.host or settings.http.host
    settings.http.port = settings.http.port if command_line.port is None else command_line.port
    evokore.adopt_authentication(settings.http, variables, problems)
    _check_identity_provider(settings.http, variables, problems)
    roles, evokore_file = _roles(variables), _evokore_file(file)
    if "permissions" in document:
        problems += evokore.overruled(evokore_file, settings.permissions, variables)
    else:
        settings.permissions = evokore.read_permissions(evokore_file, roles, settings.http, variables, problems)
    entries = Entries(variables, folder, problems)
    for key in () if command_line.wrap else SERVER_BLOCKS:
        entries.add_servers(key, document.get(key, {}))
    remote_secrets = _add_remote(command_line.remote, entries, variables, problems) if command_line.remote else set()
    entries.add_webhooks(document.get("webhooks", []))
    if webhook is not None:
        try:
            secret = "${MCP_HOOKS_SECRET:-}"
            entries.add_webhook("--webhook (MCP_HOOKS_SECRET)", {"url": webhook, "events": "*", "secret": secret})
        except HooksError as error:
            raise ConfigError(f"--webhook: {error}") from None
    database, plugins_dir = _database(file, settings, variables, command_line), path_in(folder, settings.plugins_dir)
    if settings.plugins_dir != "plugins" and not plugins_dir.is_dir():
        problems.append(Problem(f"plugins_dir {plugins_dir} is not a folder."))
    network, authority_files = read_network(settings.delivery, folder, variables, problems)
    return Config(
        path=file,
        command_line=command_line,
        stamps=stamps | entries.env_files | (authority_files if file else {}),
        settings=settings,
        servers=entries.servers,
        subscribers=list(entries.subscribers.values()),
        database=database,
        network=network,
        plugins_dir=plugins_dir if file else None,
        enabled=_enabled(variables),
        roles=roles,
        permissions_from=file if "permissions" in document else evokore_file,
        agent_id=variables.get("MCP_HOOKS_AGENT_ID"),
        secret_key=_secret_key(variables, database),
        secrets=secrets.values_in(document, settings, entries, variables, database) | remote_secrets,
        private_variables=secrets.private_variables(document, variables) | evokore.private_variables(variables),
        used_variables=variables.used,
        dotenv_variables=variables.only_in_dotenv,
        problems=problems,
    )


def find(path: str | os.PathLike[str] | None, only_if_named: bool) -> Path | None:
    if given := path or os.environ.get("MCP_HOOKS_CONFIG"):
        return path_in(Path.cwd(), os.fspath(given))
    return Path(DEFAULT_NAME).absolute() if not only_if_named and Path(DEFAULT_NAME).exists() else None


def _add_remote(entry: dict[str, Any], entries: Entries, variables: Variables, problems: list[Problem]) -> set[str]:
    """Add the server of `wrap --url`, and return the secrets in its entry."""
    if entry.get("oauth"):
        entry = entry | {"oauth": oauth_block(entry["oauth"])}
    entries.add_servers(REMOTE, {REMOTE: entry})
    if REMOTE not in entries.servers:
        options = "--url or --header" if "headers" in entry and not entry.get("oauth") else "The URL or an option"
        raise ConfigError(problems[-1].message.replace(f"Server '{REMOTE}' is left out", options))
    return secrets.values_in_remote(entry, variables)


def _settings(file: Path | None, document: dict[str, Any], variables: Variables, problems: list[Problem]) -> Settings:
    known = [*ConfigFile.model_fields, *SERVER_BLOCKS, "inputs"]
    for key in [key for key in document if key not in known]:
        resembled = nearest(key.strip(), known, cutoff=0.7)
        if resembled in _GUARDING:
            raise ConfigError(f"{file}: unknown key '{key}'. Did you mean '{resembled}'?")
        if home := next((block for block in _GUARDING if key in type(getattr(Settings(), block)).model_fields), None):
            raise ConfigError(f"{file}: '{key}' belongs inside '{home}'.")
        if not is_comment(key):
            message = f"The unknown key '{key}' is ignored.{suggest(key, known)}"
            problems.append(Problem(message, spoils=_LISTS.get(resembled)))
    blocks = {}
    for key in [key for key in document if key in Settings.model_fields]:
        for fault in _unknown_keys(key, document[key], Settings.model_fields[key].annotation):
            if key in _GUARDING:
                raise ConfigError(f"{file}: {fault}")
            problems.append(Problem(fault))
        problems += [Problem(f"{key}: {sentence}") for sentence in unexpanded_in(document[key])]
        unset: list[str] = []
        blocks[key] = variables.expand(document[key], unset)
        if unset and not (key == "database" and variables.get("MCP_HOOKS_DB")):
            raise ConfigError(f"{file}: {key}: {unset_sentence(unset)}.")
    try:
        return Settings.model_validate(blocks)
    except ValidationError as error:
        raise ConfigError(f"{file}: {explain(error)}") from None


def _unknown_keys(place: str, block: Any, model: Any) -> Iterator[str]:
    if not (isinstance(block, dict) and isinstance(model, type) and issubclass(model, BaseModel)):
        return
    for key in block:
        if key not in model.model_fields and not is_comment(key):
            yield f"{place}: unknown key '{key}'.{suggest(key, model.model_fields)}"
    if isinstance(tokens := block.get("tokens"), dict):
        for name, token in tokens.items():
            yield from _unknown_keys(f"{place}.tokens.{name}", token, Token)


def _check_identity_provider(http: Http, variables: Variables, problems: list[Problem]) -> None:
    names = {f"http.tokens.{name}": name for name in http.tokens}
    for setting, name in (names | {"MCP_HOOKS_AGENT_ID": variables.get("MCP_HOOKS_AGENT_ID")}).items():
        if http.is_reserved(name):
            raise ConfigError(f"{setting}: only callers from http.oidc may have a name that starts with 'oidc:'.")
    if http.oidc and http.oidc.jwks_uri and not is_tamper_proof(http.oidc.jwks_uri):
        message = "http.oidc.jwks_uri does not use https, so whoever can alter that traffic can forge tokens."
        problems.append(Problem(message, drops=False))


def _evokore_file(file: Path | None) -> Path | None:
    """A broken link counts, so that it stops the start instead of leaving the server without rules."""
    beside = file.with_name(evokore.FILE_NAME) if file else None
    return beside if beside and os.path.lexists(beside) else None


def _roles(variables: Variables) -> tuple[str, ...]:
    listed = variables.get("MCP_HOOKS_ROLE") or variables.get("EVOKORE_ROLE") or ""
    return tuple(role.strip() for role in listed.split(",") if role.strip())


def _enabled(variables: Variables) -> bool:
    if (variables.get("MCP_HOOKS_ENABLED") or "").strip().lower() in ("false", "0", "no", "off"):
        return False
    return variables.values.get("EVOKORE_WEBHOOKS_ENABLED", "true") == "true"


def _database(file: Path | None, settings: Settings, variables: Variables, command_line: CommandLine) -> Path | str:
    given = variables.get("MCP_HOOKS_DB") or settings.database
    if not given and file:
        return file.parent / ".mcp-hooks" / f"{file.stem}.db"
    if not given:
        return command_line.own_database or user_state_path("mcp-hooks") / "mcp-hooks.db"
    if given.startswith(("postgresql://", "postgres://")):
        return given
    if "://" in given or given == ":memory:":
        raise ConfigError("database must be the path of a file, or a URL that starts with postgresql://.")
    relative_to = file.parent if file and not os.environ.get("MCP_HOOKS_DB") else Path.cwd()
    return path_in(relative_to, given)


def _secret_key(variables: Variables, database: Path | str) -> str | None:
    key = variables.get("MCP_HOOKS_SECRET_KEY")
    advice = f"any text of {_SHORTEST_KEY} characters or more, such as the output of `openssl rand -hex 32`"
    if key is None and isinstance(database, str):
        raise ConfigError(f"PostgreSQL needs MCP_HOOKS_SECRET_KEY, the same for every process: {advice}.")
    if key is not None and len(key) < _SHORTEST_KEY:
        raise ConfigError(f"MCP_HOOKS_SECRET_KEY is too short. Use {advice}.")
    return key
