"""Joins each tool to its decision and to any change of its definition, and accepts such changes."""

from collections.abc import Sequence

from mcp_hooks._util.errors import HooksError, suggest
from mcp_hooks._util.json_text import Json
from mcp_hooks.calls.call import Route
from mcp_hooks.events.callers import Caller
from mcp_hooks.inspection.standing import Standings
from mcp_hooks.inspection.survey import Survey, imagined_call
from mcp_hooks.runtime import Runtime


async def tool_views(runtime: Runtime, survey: Survey, caller: Caller) -> list[Json]:
    """Every tool of the survey, and then the changed tools of other servers, such as those under `wrap`."""
    config = runtime.config.current
    standings = Standings(config)
    changes = {change["id"]: change for change in await _pending_changes(runtime, survey)}
    routes = dict(survey.routes)
    for name, change in changes.items():
        server, tool, definition = change["server"], change["tool"], change["after"] or {}
        routes.setdefault(name, Route(source="proxied", server=server, name_at_server=tool, definition=definition))
    views = []
    for name, route in routes.items():
        called_as = name if name in survey.routes else route.name_at_server or name
        standing = await standings.of(imagined_call(called_as, route, caller, {}))
        if name in changes and config.settings.permissions.on_tool_change == "hide":
            standing |= {"decision": "hide", "rule": "on_tool_change", "depends_on_arguments": False, "exceptions": []}
        facts = {"id": name, "source": route.source, "server": route.server}
        views.append(facts | standing | {"changed": name in changes, "change": changes.get(name)})
    return views


async def accept_changes(runtime: Runtime, survey: Survey, names: Sequence[str] | None) -> list[Json]:
    """Accept the named tools' changes, or with None every change. If a name is wrong, none is accepted."""
    pending = await _pending_changes(runtime, survey)
    changes = {change["id"]: change for change in pending}
    named = {}
    for name in names or ():
        public = found[0] if (found := survey.find(name)) else name
        if public not in changes:
            raise HooksError(
                f"No changed tool is named '{name}'.{suggest(name, changes)} "
                "Nothing was accepted; see `mcp-hooks tools list`."
            )
        named[public] = changes[public]
    chosen = pending if names is None else list(named.values())
    for change in chosen:
        await runtime.operations.tool_changes.accept(change["server"], change["tool"], change["digest"])
    return chosen


async def _pending_changes(runtime: Runtime, survey: Survey) -> list[Json]:
    """Each has as its `id` the tool's public name, or `<server>_<name>` if the survey does not have the tool."""
    public_names = {(route.server, route.name_at_server): name for name, route in survey.routes.items()}
    return [
        {"id": public_names.get((change["server"], change["tool"]), f"{change['server']}_{change['tool']}"), **change}
        for change in await runtime.operations.tool_changes.pending()
    ]
