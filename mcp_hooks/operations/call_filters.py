"""Turns the filters that a person types into those of the table `calls`, alike for lists and for exports."""

from dataclasses import dataclass

from mcp_hooks._util.errors import HooksError
from mcp_hooks._util.tool_names import without_clients_prefix
from mcp_hooks.events.filters import glob, is_glob
from mcp_hooks.events.headlines import project_name
from mcp_hooks.store.engine.database import Tx
from mcp_hooks.store.tables import calls, conversations, log
from mcp_hooks.store.tables.calls import CallFilter

_FEW_CALLS = 20_000


@dataclass(frozen=True, kw_only=True)
class TypedFilters:
    """As in the options of `mcp-hooks calls`."""

    project: str | None = None
    agent: str | None = None
    caller: str | None = None
    conversation: str | None = None
    tool: str | None = None
    decision: str | None = None
    failed: bool = False
    since: float | None = None
    until: float | None = None

    def resolve(self, tx: Tx) -> CallFilter:
        projects, are_few = (
            _chosen_groups(tx, self.project, self.agent) if self.project or self.agent else (None, False)
        )
        return CallFilter(
            projects=projects,
            agent=self.agent or None,
            are_few=are_few,
            caller=self.caller or None,
            conversation=_conversation_id(tx, self.conversation) if self.conversation else None,
            tools=_tools_matching(tx, self.tool) if self.tool else None,
            decision=self.decision or None,
            failed=self.failed,
            since=self.since,
            until=self.until,
        )


def _chosen_groups(tx: Tx, project: str | None, agent: str | None) -> tuple[list[str] | None, bool]:
    """The projects that this name means, and whether they and the agent have few calls."""
    groups = [each for each in conversations.groups(tx) if not agent or agent in (each["client"], each["caller"])]
    if project:
        wanted = project.rstrip("/") or project
        groups = [
            each for each in groups if each["project"] and wanted in (each["project"], project_name(each["project"]))
        ]
    projects = sorted({each["project"] for each in groups}) if project else None
    return projects, sum(each["calls"] for each in groups) < _FEW_CALLS


def _tools_matching(tx: Tx, pattern: str) -> list[str]:
    """A pattern may fit a tool's name as the calls have it, or as its events have it, with a client's prefix."""
    logged = log.tools_matching(tx, "*") if is_glob(pattern) else [pattern]
    listed = {name: {name, without_clients_prefix(name), without_clients_prefix(name, is_mcp=True)} for name in logged}
    fitting = {form for forms in listed.values() for form in forms if glob(pattern)(form)}
    return list(fitting | {without_clients_prefix(name) for name in fitting})


def _conversation_id(tx: Tx, prefix: str) -> str:
    found = calls.conversation_ids(tx, prefix)
    if len(found) > 1:
        raise HooksError(f"Several conversations have an id that starts with '{prefix}'. Give more of it.")
    return found[0] if found else prefix
