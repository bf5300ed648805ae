"""The config after it is read and checked."""

import glob
import os
import re
import shlex
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, NamedTuple

from mcp_hooks._util.projects import project_of, project_of_process
from mcp_hooks._util.user_config import user_config_file
from mcp_hooks.config.folders import path_in
from mcp_hooks.config.models.config_file import ServerEntry, Settings
from mcp_hooks.config.models.rules import Rule
from mcp_hooks.config.stamps import Stamps
from mcp_hooks.events.callers import Caller
from mcp_hooks.net.guard import Guard
from mcp_hooks.net.network import Network
from mcp_hooks.redaction.redactor import Redactor
from mcp_hooks.subscriptions.registry import Declarations
from mcp_hooks.subscriptions.subscription import Subscription

ANONYMOUS = "anonymous"
"""The credential of an HTTP caller while the config has no tokens."""


class EntryName(NamedTuple):
    """Names an entry of `servers` or `webhooks`."""

    section: Literal["servers", "webhooks"]
    name: str | None
    """None if it cannot be told which entry is meant."""


@dataclass(frozen=True)
class Problem:
    """Something wrong in the file that does not stop the start."""

    message: str
    drops: bool = True
    """Whether something that the file asks for will not happen."""
    spoils: EntryName | None = None
    """The entry that a running process should keep in its previous version."""


@dataclass(frozen=True, kw_only=True)
class CommandLine:
    """What the way in which the process was started adds to the file. It holds for every reload too."""

    project: str = field(default_factory=project_of_process)
    """The project of the folder that the process was started in."""
    own_database: Path | None = None
    """Under `attach`, the database to use if there is no config."""
    wrap: bool = False
    webhook: str | None = field(default=None, repr=False)
    remote: dict[str, Any] | None = field(default=None, repr=False)
    """The server of `wrap --url`, in the form of a config's entry."""
    host: str | None = None
    port: int | None = None


@dataclass(frozen=True, kw_only=True)
class Config:
    """The config file, the environment and the command line, as they were at one moment."""

    path: Path | None
    command_line: CommandLine
    stamps: Stamps
    """The files that this config was read from, as they were just before."""
    settings: Settings
    servers: dict[str, ServerEntry]
    subscribers: list[Subscription]
    database: Path | str = field(repr=False)
    """A file, or a PostgreSQL URL."""
    network: Network
    plugins_dir: Path | None
    enabled: bool
    agent_id: str | None
    roles: tuple[str, ...]
    """The roles of the caller on stdio."""
    permissions_from: Path | None
    """The file that gives the permissions: the config, or EVOKORE's `permissions.yml`. None if neither does."""
    secret_key: str | None = field(repr=False)
    secrets: set[str] = field(repr=False)
    """Values to redact wherever they appear."""
    private_variables: set[str]
    """Variables that children do not inherit."""
    used_variables: set[str]
    dotenv_variables: set[str]
    """The variables that `.env` sets and the environment does not."""
    problems: list[Problem]

    @cached_property
    def redactor(self) -> Redactor:
        rules = self.settings.redaction
        return Redactor(rules.keys, rules.allow_keys, rules.patterns, self.secrets)

    @cached_property
    def server_limits(self) -> list[Rule]:
        """The servers' own `rateLimit` entries, as rules that come before the others."""
        return list(limit_rules(self.servers))

    @property
    def has_buttons(self) -> bool:
        """Whether a subscriber can decide requests. The agents' own prompts then become requests too."""
        return self.enabled and any(each.approves for each in self.subscribers)

    def declarations(self) -> Declarations:
        tokens = self.settings.http.tokens
        # A token that becomes an approver's loses its subscriptions, as a removed token does.
        admins_by_token = {name: token.admin for name, token in tokens.items() if not token.only_approves}
        subscribers = {subscriber.id: subscriber for subscriber in self.subscribers}
        has_identity_provider = self.settings.http.oidc is not None
        return Declarations(
            subscribers, admins_by_token, has_identity_provider, self.shares_projects, self.source_shares
        )

    @cached_property
    def source_shares(self) -> dict[str, set[str]]:
        """For each source, the callers and the projects that may read its events."""
        folder = self.path.parent if self.path else Path.cwd()
        return {
            name: {
                project_of(str(path_in(folder, each))) if re.search(r"^[.~]|[/\\]", each) else each
                for each in source.share
            }
            for name, source in self.settings.sources.items()
        }

    def inherited_variables(self) -> dict[str, str]:
        """The environment of a program that mcp-hooks starts, which gets none of the config's secrets."""
        private = self.private_variables
        return {
            name: value
            for name, value in os.environ.items()
            if not name.startswith("MCP_HOOKS_") and name not in private
        }

    @property
    def shares_projects(self) -> bool:
        return self.settings.subscriptions.scope == "all"

    def command(self, arguments: str) -> str:
        """The line that runs one of our commands on this config and database, from any folder."""
        option = f" --config {shlex.quote(str(self.path))}" if self.path else ""
        is_hidden = self.path is None and (self.command_line.own_database or Path(user_config_file()).exists())
        # A PostgreSQL URL is left out, because it may hold a password.
        needs_database = isinstance(self.database, Path) and (is_hidden or os.environ.get("MCP_HOOKS_DB"))
        variable = f"MCP_HOOKS_DB={shlex.quote(str(self.database))} " if needs_database else ""
        return f"{variable}mcp-hooks {arguments}{option}"

    def admits(self, caller: Caller) -> bool:
        """False for an HTTP caller whose token has been removed or changed since its request arrived."""
        return self.accepts_credential(caller.credential)

    def accepts_credential(self, credential: str | None) -> bool:
        return credential is None or credential in self._credentials

    @cached_property
    def _credentials(self) -> set[str]:
        http = self.settings.http
        credentials = {token.credential(name) for name, token in http.tokens.items()}
        if http.oidc:
            credentials.add(http.oidc.credential())
        return credentials or {ANONYMOUS}

    def guard(self, *, exposed: bool) -> Guard:
        """`exposed` says whether this process serves MCP beyond loopback."""
        rules = self.settings.subscriptions
        loopback = not exposed if rules.allow_loopback is None else rules.allow_loopback
        hosts = None if rules.allowed_hosts is None else [host.lower().rstrip(".") for host in rules.allowed_hosts]
        return Guard(loopback, rules.allow_private_networks, hosts, loopback_is_set=rules.allow_loopback is not None)

    @property
    def database_label(self) -> str:
        """The database without its user, password or options."""
        if isinstance(self.database, Path):
            return str(self.database)
        address = self.database.partition("://")[2]
        if "@" in address.partition("?")[2]:  # Either the password has a ?, or an option has an @ and may be one.
            return "postgresql://…"
        return "postgresql://" + address.rpartition("@")[2].partition("?")[0]


def limit_rules(servers: Mapping[str, ServerEntry]) -> Iterator[Rule]:
    """A call counts against both its tool's limit and its server's. A number that is not above 0 is no limit."""
    for server, entry in servers.items():
        if entry.rateLimit is None:
            continue
        name, match = f"servers.{server}.rateLimit", {"server": glob.escape(server)}
        for tool, most in entry.rateLimit.toolLimits.items():
            if most > 0:
                alias = glob.escape(f"{server}_{tool}")
                yield Rule(name=f"{name}.{tool}", tool=[alias], match=match, limit=_per_minute(most))
        if entry.rateLimit.requestsPerMinute > 0:
            yield Rule(name=name, match=match, limit=_per_minute(entry.rateLimit.requestsPerMinute))


def _per_minute(most: float) -> str:
    return f"{max(1, int(most))}/minute"
