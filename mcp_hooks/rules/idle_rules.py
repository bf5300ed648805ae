"""Warns of rules whose names match no tool, which are most often typing mistakes."""

from collections.abc import Collection

from mcp_hooks._util.errors import suggest
from mcp_hooks._util.logs import log
from mcp_hooks.config.models.config_file import Permissions
from mcp_hooks.config.models.rules import Rule, rule_name
from mcp_hooks.events.filters import glob

_AGENT_MCP_PREFIXES = ("mcp_", "MCP:")


def warn_of_idle_rules(permissions: Permissions, tools: Collection[str], agent_tools: Collection[str]) -> None:
    """`agent_tools` are the names of coding agents' own tools, which only their hooks report."""
    if isinstance(permissions.rules, dict):
        patterns = [(f"rule '{rule}'", rule) for rule in permissions.rules]
    else:
        patterns = [
            (f"rule '{rule_name(place, rule.name)}' names '{pattern}', which", pattern)
            for place, rule in enumerate(permissions.rules)
            if not _is_about_agents(rule)
            for pattern in [*(rule.tool or ()), *(rule.after.tool if rule.after else ())]
        ]
    for label, pattern in patterns:
        if not (pattern.startswith(_AGENT_MCP_PREFIXES) or any(map(glob(pattern), [*tools, *agent_tools]))):
            log.warning("The permission %s matches no tool.%s", label, suggest(pattern, tools))


def _is_about_agents(rule: Rule) -> bool:
    return "kind" in rule.match or "paths" in rule.match or rule.match.get("source") == "agent"
