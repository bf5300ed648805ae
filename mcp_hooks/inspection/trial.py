"""Asks the gate what would become of one call."""

from dataclasses import replace

from mcp_hooks._util.errors import HooksError, suggest
from mcp_hooks._util.json import Json
from mcp_hooks._util.logs import log
from mcp_hooks._util.projects import project_of
from mcp_hooks.agents.clients import CLIENTS
from mcp_hooks.agents.hooks.routes import route_of
from mcp_hooks.calls.call import Call, Route
from mcp_hooks.calls.decision import Decision
from mcp_hooks.config import Config
from mcp_hooks.events.callers import Caller
from mcp_hooks.inspection.survey import Survey, imagined_call
from mcp_hooks.runtime import Runtime

_WITHHELD = Decision("deny", "on_tool_change", "The tool is new or has changed, and waits for `tools accept`.")


def call_for(
    tool: str, server: str | None, arguments: Json, caller: Caller, cwd: str | None, config: Config, survey: Survey
) -> Call:
    """The call that a client would make, or that an agent's hook would report."""
    agents = [agent for agent in CLIENTS.values() if agent.kind_of(tool, arguments) != "other"]
    agents += [CLIENTS["claude-code"]] if tool.startswith("mcp__") else []
    if agents and server is None and not survey.find(tool):
        report = agents[0].read_own({"tool_name": tool, "tool_input": arguments}, None)
        call = replace(imagined_call(tool, route_of(report, config), caller, report.arguments), paths=report.paths)
    else:
        call = imagined_call(*_route_for(tool, server, config, survey), caller, arguments)
    folder = cwd or call.cwd
    project = project_of(folder) if folder and not caller.has_token else None
    return replace(call, cwd=folder, caller=replace(caller, project=project))


def _route_for(name: str, server: str | None, config: Config, survey: Survey) -> tuple[str, Route]:
    """The name that a client would call, and its route. A tool that no server lists is read as `<server>_<name>`."""
    if server is None and (found := survey.find(name)):
        return found
    if server is None:
        prefixed = (each for each, entry in config.servers.items() if name.startswith(f"{entry.prefix_for(each)}_"))
        server = max(prefixed, key=len, default=None) or (name.partition("_")[0] if "_" in name else None)
    if server is None:
        hint = suggest(name, survey.routes)
        raise HooksError(f"There is no tool '{name}'.{hint} For a tool under `wrap`, write <server>_<name>.")
    entry = config.servers.get(server)
    prefix = entry.prefix_for(server) if entry else server
    original = name.removeprefix(f"{prefix}_")
    if found := survey.find(f"{server}_{original}"):
        return found
    log.warning(
        "No server lists '%s'.%s It is judged as the tool '%s' of a server '%s', without annotations.",
        *(name, suggest(name, survey.routes), original, server),
    )
    public = f"{prefix}_{original}" if entry and prefix else original
    return public, Route(source="proxied", server=server, name_at_server=original)


async def try_call(runtime: Runtime, call: Call) -> Json:
    """Limits are read but not counted, and outside hooks and plugins are asked as for a real call."""
    decision, route = await runtime.gate.decide(call), call.route
    # The gate's own check for changes needs a running upstream, so the changes on record stand in for it.
    if runtime.config.current.settings.permissions.on_tool_change == "hide":
        changed = {(change["server"], change["tool"]) for change in await runtime.operations.tool_changes.pending()}
        if (route.server, route.name_at_server) in changed:
            decision = decision.or_stricter(_WITHHELD)
    return {
        "tool": call.tool,
        "server": route.server,
        "caller": call.caller.name,
        "action": decision.action,
        "rule": decision.rule,
        "reason": decision.reason,
        "would_have": decision.would_have,
        "would_have_rule": decision.would_have_rule,
    }
