"""What the rules are told about an agent's tool: its kind and, for an MCP tool, the names that a proxy would use."""

import re

from mcp_hooks.agents.reports import HookReport
from mcp_hooks.calls.call import Route
from mcp_hooks.config import Config

_MOST_WORDS = 16
_CLIENT_PREFIX = re.compile(r"\Amcp_+|\AMCP:")


def route_of(report: HookReport, config: Config) -> Route:
    route = Route(source="agent", kind=report.kind)
    if not report.mcp_names:
        return route
    prefixes = {f"{entry.prefix_for(server)}_": server for server, entry in config.servers.items()}
    for name in report.mcp_names:
        if prefix := max(filter(name.startswith, prefixes), key=len, default=""):
            server, own_name = prefixes[prefix], name.removeprefix(prefix)
            return _mcp_route(report, server, own_name, may_reach_proxy=True)
    # `wrap` usually knows a server by the name that the client has for it, which stands before the tool's own name.
    name = max(report.mcp_names, key=len)
    server = _CLIENT_PREFIX.sub("", report.tool).removesuffix(name).rstrip("_-") if report.tool.endswith(name) else ""
    return _mcp_route(report, report.server or server or None, name, may_reach_proxy=False)


def _mcp_route(report: HookReport, server: str | None, own_name: str, *, may_reach_proxy: bool) -> Route:
    return Route(
        source="agent",
        kind=report.kind,
        server=server,
        name_at_server=own_name,
        other_names=report.mcp_names,
        likely_servers=_servers_in_plugin(server or ""),
        may_reach_proxy=may_reach_proxy,
    )


def _servers_in_plugin(server: str) -> tuple[str, ...]:
    """Claude Code calls a plugin's server `plugin_<plugin>_<server>`, and either part may hold underscores."""
    words = server.split("_", _MOST_WORDS)
    return tuple("_".join(words[start:]) for start in range(2, len(words))) if words[0] == "plugin" else ()
