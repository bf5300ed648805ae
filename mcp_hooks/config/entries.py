"""Reads the `servers` and `webhooks` entries. A bad one is left out with a warning, and the rest run."""

import hashlib
import json
import os
import re
import shlex
import shutil
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from mcp_hooks._util.errors import HooksError, explain, suggest
from mcp_hooks.config.document import is_comment
from mcp_hooks.config.folders import covering_argument, path_in, with_home
from mcp_hooks.config.models.config_file import RateLimit, ServerEntry, WebhookEntry
from mcp_hooks.config.models.field_types import filled_in
from mcp_hooks.config.models.oauth import OAuth
from mcp_hooks.config.settings import EntryName, Problem
from mcp_hooks.config.stamps import Stamps, stamps_of
from mcp_hooks.config.variables import Variables, names_in, read_dotenv, unexpanded_in
from mcp_hooks.destinations import FORMATS, ntfy
from mcp_hooks.destinations.receiver import Endpoint
from mcp_hooks.destinations.templates import Template
from mcp_hooks.events.catalogue import Catalogue
from mcp_hooks.net.guard import host_of, literal_address, parse_url, zone
from mcp_hooks.redaction.redactor import origin
from mcp_hooks.signatures import STANDARD_PREFIX
from mcp_hooks.subscriptions.subscription import Subscription, default_format, derive_keys

_GIVEN_TO_CHILD = ("args", "env", "cwd")
_SHELL_VARIABLE = re.compile(r"(?:\w+ )?(\$[A-Z_][A-Z0-9_]*|%[A-Z_][A-Z0-9_]*%|\{env:\w+\})")


def unset_sentence(names: Iterable[str]) -> str:
    return f"the variable {', '.join(dict.fromkeys(names))} is not set, in the environment or in .env"


def _cause(error: Exception) -> str:
    return explain(error) if isinstance(error, ValidationError) else str(error)


def _secrets(entry: WebhookEntry) -> list[str]:
    """Blanks around a `whsec_` secret are a slip. In any other they may be part of it."""
    given = filter(None, entry.secret if isinstance(entry.secret, list) else [entry.secret])
    try:
        return [filled_in(each.strip() if each.strip().startswith(STANDARD_PREFIX) else each) for each in given]
    except ValueError as error:
        raise HooksError(f"secret {error}.") from None


def _split_command_line(entry: ServerEntry) -> None:
    """Cursor takes a whole command line as `command`. A program's path that has a space in it is left alone."""
    if not entry.command or entry.args or " " not in entry.command.strip() or shutil.which(entry.command):
        return
    try:
        program, *args = shlex.split(entry.command)
    except ValueError:
        return
    if shutil.which(program, path=entry.env.get("PATH")):
        entry.command, entry.args = program, args


def _webhook_name(raw: Any) -> EntryName:
    name = raw.get("name") if isinstance(raw, dict) else None
    return EntryName("webhooks", name.strip() if isinstance(name, str) and "${" not in name else None)


class Entries:
    """Collects the servers and subscribers that can be used, and a `Problem` for each fault."""

    def __init__(self, variables: Variables, folder: Path, problems: list[Problem]) -> None:
        self._variables = variables
        self._folder = folder
        self._problems = problems
        self._catalogue = Catalogue()
        self.servers: dict[str, ServerEntry] = {}
        self.subscribers: dict[str, Subscription] = {}
        self.env_files: Stamps = {}
        self._unnamed_urls: list[Any] = []

    def add_servers(self, key: str, block: Any) -> None:
        if not isinstance(block, dict):
            return self._warn(
                f"'{key}' is left out: it must be an object that maps names to servers.", EntryName("servers", None)
            )
        for name, raw in block.items():
            try:
                if isinstance(raw, dict):
                    self._add_server(name, raw)
                elif not is_comment(name):
                    raise HooksError("it must be an object with a command or a url.")
            except (HooksError, ValidationError) as error:
                self._warn(f"Server '{name}' is left out: {_cause(error)}", EntryName("servers", name))
        return None

    def add_webhooks(self, block: Any) -> None:
        if not isinstance(block, list):
            return self._warn(
                "'webhooks' is left out: it must be a list, with each subscriber inside [ ].",
                EntryName("webhooks", None),
            )
        self._unnamed_urls = [raw.get("url") for raw in block if isinstance(raw, dict) and not raw.get("name")]
        for index, raw in enumerate(block):
            name = raw.get("name") if isinstance(raw, dict) else None
            label = f"Subscriber '{name}'" if name else f"Subscriber webhooks[{index}]"
            try:
                self.add_webhook(label, raw)
            except (HooksError, ValidationError) as error:
                self._warn(f"{label} is left out: {_cause(error)}", _webhook_name(raw))
        return None

    def _add_server(self, name: str, raw: dict[str, Any]) -> None:
        if name in self.servers:
            raise HooksError("it is listed under two keys, such as servers and mcpServers; the first of those is used.")
        if raw.get("disabled") is True or raw.get("enabled") is False:
            return
        known = [*ServerEntry.model_fields, "transport", "enabled"]
        for key in [key for key in raw if key not in known and not is_comment(key) and raw[key] not in (None, [], {})]:
            self._warn(f"Server '{name}': '{key}' is not enforced here, and is ignored.{suggest(key, known)}")
        fields = {key: value for key, value in raw.items() if key in known and value is not None}
        self._sift_oauth(name, fields)
        unset: list[str] = []
        expanded = {
            key: self._variables.expand(value, unset, for_child=key in _GIVEN_TO_CHILD) for key, value in fields.items()
        }
        if unset:
            raise HooksError(f"{unset_sentence(unset)}.")
        self._warn_of_unexpanded(name, fields)
        entry = ServerEntry.model_validate(expanded)
        for key in fields.get("rateLimit", ()):
            if key not in RateLimit.model_fields and not is_comment(key):
                hint = suggest(key, RateLimit.model_fields)
                self._warn(f"Server '{name}': 'rateLimit.{key}' is not enforced here, and is ignored.{hint}")
        if entry.command:
            entry.command = with_home(entry.command)
        if "${" not in str(fields.get("command")):  # A variable's value must not be able to add arguments.
            _split_command_line(entry)
        if entry.cwd:
            entry.cwd = str(path_in(self._folder, entry.cwd))
        if entry.envFile:
            env_file = path_in(self._folder, entry.envFile)
            self.env_files |= stamps_of([env_file])
            entry.env = read_dotenv(env_file) | entry.env
        if entry.disabled:
            return
        self.servers[name] = entry
        if folder := covering_argument(entry, self._folder):
            self._warn(
                f"Server '{name}' is given {folder}, which covers the config's folder, so its tools may read .env "
                "and change the rules. Keep the config outside that folder.",
                drops=False,
            )

    def _sift_oauth(self, name: str, fields: dict[str, Any]) -> None:
        """Take out an `oauth` block that cannot apply, so that a fault in it does not cost the whole entry."""
        block, headers = fields.get("oauth"), fields.get("headers")
        if isinstance(block, dict) and block.get("enabled") is False:
            fields["oauth"] = {"enabled": False}
        elif block is not None and not fields.get("url"):
            del fields["oauth"]
            self._warn(f"Server '{name}': 'oauth' is ignored, because it has no url.", drops=False)
        elif block is not None and isinstance(headers, dict) and "authorization" in map(str.lower, headers):
            del fields["oauth"]
            self._warn(f"Server '{name}': 'oauth' is ignored, because it has an Authorization header.", drops=False)
        elif isinstance(block, dict):
            for key in [key for key in block if key not in OAuth.model_fields and not is_comment(key)]:
                hint = suggest(key, OAuth.model_fields)
                self._warn(f"Server '{name}': 'oauth.{key}' is not enforced here, and is ignored.{hint}")

    def _warn_of_unexpanded(self, name: str, fields: dict[str, Any]) -> None:
        for key, value in fields.items():
            for sentence in unexpanded_in(value):
                # An argument may be a script, whose own language gives the reference a meaning.
                self._warn(f"Server '{name}': {key}: {sentence}", drops=key != "args")
            for setting, text in value.items() if isinstance(value, dict) else ():
                if _SHELL_VARIABLE.fullmatch(str(text)):
                    message = f"{key}.{setting} looks like a variable, but is used as written. Write ${{NAME}}."
                    self._warn(f"Server '{name}': {message}", drops=False)

    def add_webhook(self, label: str, raw: Any) -> None:
        if not isinstance(raw, dict):
            raise HooksError("it must be an object with a url and events.")
        for key in [key for key in raw if key not in WebhookEntry.model_fields and not is_comment(key)]:
            # A misspelt `secret` would turn signing off, so a running process keeps the entry's previous version.
            advice = suggest(key, WebhookEntry.model_fields)
            self._warn(f"{label}: the unknown key '{key}' is ignored.{advice}", _webhook_name(raw))
        entry, unset = self._read_webhook(raw)
        if entry.disabled:
            return
        for sentence in unexpanded_in(raw):
            self._warn(f"{label}: {sentence}", _webhook_name(raw))
        entry.events = self._known_events(label, entry.events, _webhook_name(raw))
        self._catalogue.check_match(entry.events, entry.match)
        if entry.command or entry.format == "command":
            self._add_command(entry)
            return
        if "url" not in raw or raw["url"] is None:
            raise HooksError("url is missing.")
        template = self._template(entry, unset)
        secrets = [] if unset else _secrets(entry)
        entry.format = entry.format or default_format(secrets[0] if secrets else None, "evokore")
        subscription_id = entry.name or self._derived_id(label, raw)
        if subscription_id in self.subscribers:
            raise HooksError("an earlier subscriber has the same name.")
        held = unset_sentence(unset) if unset else None
        if held:
            self._warn(f"{label} is held: {held}. Its events are queued until it is set.", _webhook_name(raw))
        endpoint = None if held else self._endpoint(label, entry, secrets, template)
        target = (
            "(not known yet)" if held and ("${" in origin(entry.url) or "://" not in entry.url) else origin(entry.url)
        )
        self.subscribers[subscription_id] = Subscription(
            subscription_id,
            "config",
            entry,
            target,
            endpoint,
            held=held,
            wait_seconds=entry.wait_seconds,
            approves=entry.approve,
        )

    def _add_command(self, entry: WebhookEntry) -> None:
        if not (entry.name and entry.command) or entry.format not in (None, "command") or entry.url:
            raise HooksError('a command needs a name, "format": "command" and a list in command, and has no url.')
        if entry.name in self.subscribers:
            raise HooksError("an earlier subscriber has the same name.")
        entry.format, entry.ordered = "command", True
        program, *arguments = entry.command
        # It runs in the agent's project, so it is found now: a path from the config's folder, and a name on the PATH.
        is_path = re.search(r"^~|[/\\]", program) is not None
        found = str(path_in(self._folder, program)) if is_path else shutil.which(program)
        if found is None or not Path(found).is_absolute():
            raise HooksError(
                f"its program '{program}' is not on the PATH. For one beside the config, write ./{program}."
            )
        # Otherwise `python3 on-edit.py` would run a file of the project, which its agent can write.
        arguments = [str(self._folder / each) if os.path.isfile(self._folder / each) else each for each in arguments]  # noqa: PTH113
        endpoint = Endpoint("", command=[found, *arguments], folder=str(self._folder))
        self.subscribers[entry.name] = Subscription(
            entry.name, "config", entry, f"command {Path(found).name}", endpoint, wait_seconds=entry.wait_seconds
        )

    def _read_webhook(self, raw: dict[str, Any]) -> tuple[WebhookEntry, list[str]]:
        """The entry, and the variables that its endpoint lacks. Without the rest, nothing could be queued for it."""
        fields = {key: value for key, value in raw.items() if key in WebhookEntry.model_fields and value is not None}
        endpoint = {key: fields.pop(key) for key in ("url", "secret", "headers") if key in fields}
        template = fields.pop("template", None)  # Its variables are filled in after its placeholders are found.
        unset: list[str] = []
        expanded = self._variables.expand(fields, unset) | {"template": template}
        if unset:
            raise HooksError(f"{unset_sentence(unset)}.")
        entry = WebhookEntry.model_validate(expanded | self._variables.expand(endpoint, unset))
        # One that is set to nothing counts as unset here, since sending unsigned would be a surprise.
        for key, value in [("url", entry.url), ("secret", entry.secret)]:
            if not any(value or ()) and ":-" not in str(raw.get(key)):
                unset += sorted(names_in(raw.get(key)))
        return entry, unset

    def _template(self, entry: WebhookEntry, unset: list[str]) -> Template | None:
        """The entry's template, if it has one. The variables that the template lacks are added to `unset`."""
        if entry.template is None:
            if entry.format == "template":
                raise HooksError("the template format needs a template.")
            return None
        if entry.format not in (None, "template"):
            raise HooksError(f"the {entry.format} format takes no template; set format to template.")
        if entry.require_ack:
            raise HooksError("the template format sends no id to acknowledge; leave require_ack out.")
        entry.format = "template"

        def fill_variables(text: str) -> str:
            if ":-" not in text:  # As in a URL or a secret, a variable that is set to nothing counts as unset.
                unset.extend(name for name in sorted(names_in(text)) if self._variables.values.get(name) == "")
            return str(self._variables.expand(text, unset))

        return Template.parse(entry.template, fill_variables)

    def _known_events(self, label: str, patterns: list[str], name: EntryName) -> list[str]:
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
            self._warn(f"{label}: {fault}", name)
        return [pattern for pattern in patterns if pattern not in faults]

    def _endpoint(self, label: str, entry: WebhookEntry, secrets: list[str], template: Template | None) -> Endpoint:
        address = literal_address(host_of(parse_url(entry.url)))
        if address and zone(address) == "link-local":
            raise HooksError("link-local addresses are never allowed.")
        if entry.format == "ntfy":
            ntfy.split(entry.url.strip())
        # A template is signed as the envelope would be with the same secret.
        signed_as = default_format(secrets[0], "evokore") if template and secrets else None
        wire_format = FORMATS[signed_as or entry.format or ""]
        if wire_format.scheme and wire_format.scheme.needs_time and not entry.sign_timestamp:
            raise HooksError("the standard format always signs the timestamp; remove sign_timestamp.")
        keys = derive_keys(wire_format, secrets)
        if wire_format.scheme and not keys:
            self._warn(f"{label} has no secret, so its deliveries are unsigned.", drops=False)
        return Endpoint(
            entry.url.strip(), keys, entry.headers, template=template, has_standard_secret=signed_as == "standard"
        )

    def _derived_id(self, label: str, raw: dict[str, Any]) -> str:
        identity = raw["url"].strip()
        if self._unnamed_urls.count(raw["url"]) > 1:
            # Not by position, or deleting one entry would hand its backlog to the next.
            identity += json.dumps({key: value for key, value in raw.items() if key != "secret"}, sort_keys=True)
            self._warn(f"{label} shares its URL. Give it a name, so that an edit keeps its backlog.", drops=False)
        base = "webhook-" + hashlib.sha256(identity.encode(errors="replace")).hexdigest()[:10]
        names = (base if number == 1 else f"{base}-{number}" for number in range(1, len(self.subscribers) + 2))
        return next(name for name in names if name not in self.subscribers)

    def _warn(self, message: str, spoils: EntryName | None = None, *, drops: bool = True) -> None:
        self._problems.append(Problem(message, drops, spoils))
