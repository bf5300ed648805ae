"""Turns the servers' `rateLimit` entries into rules."""

import glob
from collections.abc import Iterator, Mapping

from mcp_hooks.config.models.config_file import ServerEntry
from mcp_hooks.config.models.rules import Rule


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
