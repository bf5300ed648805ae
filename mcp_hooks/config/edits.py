"""Works out how much of an edited config a running process can take."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import TypeVar

from mcp_hooks._util.errors import ConfigError
from mcp_hooks.config.models.config_file import ServerEntry, Settings
from mcp_hooks.config.settings import Config, EntryName, Problem
from mcp_hooks.subscriptions.subscription import Subscription

Entry = TypeVar("Entry")


@dataclass(frozen=True)
class Edit:
    """An edit that can be applied."""

    config: Config
    """The edited config, with the old values of what cannot change and the old versions of bad entries."""
    sections: list[str]
    needs_restart: list[str]
    bad_entries: list[Problem]


def plan(current: Config, edited: Config, earlier_bad_entries: list[Problem], *, serves_http: bool) -> Edit:
    """Raises ConfigError if none of the edit may be applied."""
    _refuse_lost_dotenv(current, edited)
    _refuse_lost_permissions_file(current, edited)
    if serves_http:
        _refuse_open_server(current, edited)
    # An entry that was already faulty at the start has no better version to go back to.
    bad_entries = [
        problem
        for problem in edited.problems
        if problem.spoils and (problem not in current.problems or problem in earlier_bad_entries)
    ]
    spoilt = [problem.spoils for problem in bad_entries if problem.spoils]
    old_http, new_http = current.settings.http, edited.settings.http
    http = new_http.model_copy(update={"host": old_http.host, "port": old_http.port})
    config = replace(
        edited,
        settings=edited.settings.model_copy(update={"http": http, "database": current.settings.database}),
        servers=_servers(current, edited, spoilt),
        subscribers=list(_subscribers(current, edited, spoilt).values()),
        database=current.database,
        secret_key=current.secret_key,
        # A secret that was taken out of the config may still be in use, and still in a call's arguments.
        secrets=current.secrets | edited.secrets,
        private_variables=current.private_variables | edited.private_variables,
    )
    fixed_at_start = {
        "database": (current.database, edited.database),
        "http.host": (old_http.host, new_http.host),
        "http.port": (old_http.port, new_http.port),
        "MCP_HOOKS_SECRET_KEY": (current.secret_key, edited.secret_key),
    }
    return Edit(config, _changed_sections(current, config), _differing(fixed_at_start), bad_entries)


def _refuse_lost_dotenv(current: Config, edited: Config) -> None:
    """With `${SECRET:-}`, a `.env` that has vanished would otherwise turn signing off."""
    lost = sorted(current.dotenv_variables & edited.used_variables)
    if lost and not edited.dotenv_variables:
        raise ConfigError(f".env is missing or empty, but the config takes {', '.join(lost)} from it.")


def _refuse_lost_permissions_file(current: Config, edited: Config) -> None:
    if current.permissions_from not in (None, current.path) and edited.permissions_from is None:
        raise ConfigError(f"{current.permissions_from} is missing. To run without its rules, restart.")


def _refuse_open_server(current: Config, edited: Config) -> None:
    if current.settings.http.needs_token and not edited.settings.http.needs_token:
        raise ConfigError("It has no http.tokens or http.oidc, which would let anyone in. To run without, restart.")
    edited.settings.http.refuse_if_open()


def _servers(current: Config, edited: Config, spoilt: list[EntryName]) -> dict[str, ServerEntry]:
    names = {each.name for each in spoilt if each.section == "servers"}
    return _with_previous_versions(current.servers, edited.servers, names)


def _subscribers(current: Config, edited: Config, spoilt: list[EntryName]) -> dict[str, Subscription]:
    names = {each.name for each in spoilt if each.section == "webhooks"}
    previous = current.declarations().subscribers
    if None in names:
        names |= {each.id for each in previous.values() if not getattr(each.options, "name", None)}
    return _with_previous_versions(previous, edited.declarations().subscribers, names)


def _with_previous_versions(
    previous: Mapping[str, Entry], edited: Mapping[str, Entry], bad: set[str | None]
) -> dict[str, Entry]:
    """If a bad entry's name is not known, any entry that has vanished may be that entry."""
    kept = {name: entry for name, entry in previous.items() if name in bad or (None in bad and name not in edited)}
    entries = {**edited, **kept}
    if kept.keys() <= edited.keys():
        return entries
    # The order of servers settles clashes of names, so an entry that is kept also keeps its place.
    return {name: entries[name] for name in [*previous, *entries] if name in entries}


def _changed_sections(old: Config, new: Config) -> list[str]:
    sections = {name: (getattr(old.settings, name), getattr(new.settings, name)) for name in Settings.model_fields}
    sections |= {
        "servers": (list(old.servers.items()), list(new.servers.items())),
        "webhooks": (old.declarations().subscribers, new.declarations().subscribers),
        "delivery": ((old.settings.delivery, old.network), (new.settings.delivery, new.network)),
        "MCP_HOOKS_ENABLED": (old.enabled, new.enabled),
        "MCP_HOOKS_ROLE": (old.roles, new.roles),
        "MCP_HOOKS_AGENT_ID": (old.agent_id, new.agent_id),
    }
    return sorted(_differing(sections))


def _differing(pairs: Mapping[str, tuple[object, object]]) -> list[str]:
    return [name for name, (old, new) in pairs.items() if old != new]
