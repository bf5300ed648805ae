"""Reads the `servers` and `webhooks` entries. A bad one is left out with a warning, and the rest run."""

import hashlib
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from mcp_hooks.config.document import is_comment
from mcp_hooks.config.models import ServerEntry, WebhookEntry
from mcp_hooks.config.settings import Problem
from mcp_hooks.config.variables import Variables, read_dotenv
from mcp_hooks.delivery.formats import FORMATS
from mcp_hooks.delivery.guard import host_of, literal_address, parse_url, zone
from mcp_hooks.delivery.subscription import Endpoint, Subscription, default_format, derive_keys
from mcp_hooks.errors import HooksError, explain, suggest
from mcp_hooks.events.catalogue import Catalogue
from mcp_hooks.events.redaction import origin


def unset_sentence(names: Iterable[str]) -> str:
    return f"the variable {', '.join(dict.fromkeys(names))} is not set, in the environment or in .env"


def _cause(error: Exception) -> str:
    return explain(error) if isinstance(error, ValidationError) else str(error)


class Entries:
    def __init__(self, variables: Variables, folder: Path, problems: list[Problem]) -> None:
        self._variables = variables
        self._folder = folder
        self._problems = problems
        self._catalogue = Catalogue()
        self.servers: dict[str, ServerEntry] = {}
        self.subscribers: dict[str, Subscription] = {}
        self.signing_secrets: set[str] = set()

    def add_servers(self, key: str, block: Any) -> None:
        if not isinstance(block, dict):
            return self._warn(f"'{key}' is left out: it must be an object that maps names to servers.")
        for name, raw in block.items():
            try:
                if isinstance(raw, dict):
                    self._add_server(name, raw)
                elif not is_comment(name):
                    raise HooksError("it must be an object with a command or a url.")
            except (HooksError, ValidationError) as error:
                self._warn(f"Server '{name}' is left out: {_cause(error)}")
        return None

    def add_webhooks(self, block: Any) -> None:
        if not isinstance(block, list):
            return self._warn("'webhooks' is left out: it must be a list, with each subscriber inside [ ].")
        for index, raw in enumerate(block):
            name = raw.get("name") if isinstance(raw, dict) else None
            label = f"Subscriber '{name}'" if name else f"Subscriber webhooks[{index}]"
            try:
                self.add_webhook(label, raw)
            except (HooksError, ValidationError) as error:
                self._warn(f"{label} is left out: {_cause(error)}")
        return None

    def _add_server(self, name: str, raw: dict[str, Any]) -> None:
        if name in self.servers:
            raise HooksError("it is in both servers and mcpServers; the one in servers is used.")
        if raw.get("disabled") is True or raw.get("enabled") is False:
            return
        known = [*ServerEntry.model_fields, "transport", "enabled"]
        for key in [key for key in raw if key not in known and not is_comment(key) and raw[key] not in (None, [], {})]:
            self._warn(f"Server '{name}': '{key}' is not enforced here, and is ignored.{suggest(key, known, 0.7)}")
        unset: list[str] = []
        expanded = self._variables.expand({k: v for k, v in raw.items() if k in known and v is not None}, unset)
        if unset:
            raise HooksError(f"{unset_sentence(unset)}.")
        entry = ServerEntry.model_validate(expanded)
        if entry.cwd:
            entry.cwd = str(self._folder / Path(entry.cwd).expanduser())
        if entry.envFile:
            entry.env = read_dotenv(self._folder / entry.envFile) | entry.env
        if not entry.disabled:
            self.servers[name] = entry

    def add_webhook(self, label: str, raw: Any) -> None:
        if not isinstance(raw, dict):
            raise HooksError("it must be an object with a url and events.")
        for key in [key for key in raw if key not in WebhookEntry.model_fields and not is_comment(key)]:
            self._warn(f"{label}: the unknown key '{key}' is ignored.{suggest(key, WebhookEntry.model_fields)}")
        unset: list[str] = []
        fields = {key: value for key, value in raw.items() if key in WebhookEntry.model_fields and value is not None}
        entry = WebhookEntry.model_validate(self._variables.expand(fields, unset))
        entry.events = self._known_events(label, entry.events)
        self._catalogue.check_match(entry.events, entry.match)
        secrets = [secret for secret in (entry.secret if isinstance(entry.secret, list) else [entry.secret]) if secret]
        if not secrets and "${" in str(raw.get("secret")) and ":-" not in str(raw["secret"]):
            unset.append(str(raw["secret"]).strip("${}"))  # Set to nothing: sending unsigned would be a surprise.
        entry.format = entry.format or default_format(secrets[0] if secrets else None, "evokore")
        subscription_id = entry.name or self._derived_id(raw["url"])
        if subscription_id in self.subscribers:
            raise HooksError("an earlier subscriber has the same name.")
        held = unset_sentence(unset) if unset else None
        if held:
            self._warn(f"{label} is held: {held}. Its events are queued until a start that has it.")
        endpoint = None if held else self._endpoint(label, entry, secrets)
        self.signing_secrets.update(() if held else secrets)
        target = "(not known yet)" if held and "${" in origin(entry.url) + entry.url[:2] else origin(entry.url)
        self.subscribers[subscription_id] = Subscription(subscription_id, "config", entry, target, endpoint, held=held)

    def _known_events(self, label: str, patterns: list[str]) -> list[str]:
        # A name with a dot is a plugin's, and is checked once the plugins are loaded.
        faults = {
            pattern: fault
            for pattern in patterns
            if ("." not in pattern or self._catalogue.chosen([pattern.replace(".", "_")]))
            and not ("." in pattern and pattern.endswith("*"))
            and (fault := self._catalogue.fault(pattern))
        }
        if len(faults) == len(patterns):
            raise HooksError("it has no known event. " + " ".join(faults.values()))
        for fault in faults.values():
            self._warn(f"{label}: {fault}")
        return [pattern for pattern in patterns if pattern not in faults]

    def _endpoint(self, label: str, entry: WebhookEntry, secrets: list[str]) -> Endpoint:
        address = literal_address(host_of(parse_url(entry.url)))
        if address and zone(address) == "link-local":
            raise HooksError("link-local addresses are never allowed.")
        wire_format = FORMATS[entry.format or ""]
        if wire_format.scheme and wire_format.scheme.needs_time and not entry.sign_timestamp:
            raise HooksError("the standard format always signs the timestamp; remove sign_timestamp.")
        keys = derive_keys(wire_format, secrets)
        if wire_format.scheme and not keys:
            self._warn(f"{label} has no secret, so its deliveries are unsigned.", drops=False)
        return Endpoint(entry.url.strip(), keys, entry.headers)

    def _derived_id(self, url: str) -> str:
        base = "webhook-" + hashlib.sha256(url.strip().encode(errors="replace")).hexdigest()[:10]
        names = (base if number == 1 else f"{base}-{number}" for number in range(1, len(self.subscribers) + 2))
        return next(name for name in names if name not in self.subscribers)

    def _warn(self, message: str, *, drops: bool = True) -> None:
        self._problems.append(Problem(message, drops))
