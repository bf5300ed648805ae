"""Finds rules whose tool names cannot match, from the config alone."""

import re
from collections.abc import Iterator

from mcp_hooks._util import tool_names
from mcp_hooks.config import Config
from mcp_hooks.config.models.rules import rule_name


def served_prefix(wanted: str, longest: int) -> tuple[str, str]:
    """The prefix that clients see, and a phrase that says how the tools are named."""
    prefix = tool_names.with_allowed_characters(wanted)
    if not prefix:
        return "", "under their own names"
    cut = tool_names.with_hash(f"{prefix}_", "", longest).rpartition("_")[0]
    room = longest - len(f"{prefix}_")
    if cut == f"{prefix}_":
        return prefix, f"as {prefix}_<tool>"
    if room < 1:
        return cut, f"as {cut}_<hash>"
    return prefix, f"as {prefix}_<tool>, or as {cut}_<hash> if <tool> has over {room} characters"


def impossible_rules(config: Config) -> Iterator[str]:
    """Rules in another product's syntax, such as `tool(argument)` or a regular expression."""
    is_list = isinstance(config.settings.permissions.rules, list)
    advice = "Arguments go under `match`." if is_list else "It does not see arguments."
    for subject, tool in _tool_patterns(config):
        for name in config.servers:  # A rule may use a server's name as it is written, whatever its characters.
            tool = tool.removeprefix(f"{name}_")
        if foreign := re.search(r"[(){}|,^$\\]", re.sub(r"\[.+?\]", "", tool)):
            yield (
                f"{subject} can never match, because of its '{foreign[0]}'. "
                f"A rule {'takes' if is_list else 'is'} one tool's name, or a glob of names with * and ?. {advice}"
            )


def doubtful_rules(config: Config) -> Iterator[str]:
    """Warn of rules that match no server's prefix, which are usually typos. Only a running server knows the tools."""
    prefixes = [each for name, server in config.servers.items() for each in (name, server.prefix) if each is not None]
    if not prefixes or "" in prefixes:
        return
    served = [tool_names.with_allowed_characters(prefix) for prefix in prefixes]
    longest = config.settings.max_tool_name_length
    starts = [f"{served_prefix(server.prefix_for(name), longest)[0]}_" for name, server in config.servers.items()]
    starts += [f"{prefix}_" for prefix in [*served, *prefixes]]
    starts += [tool_names.with_hash(f"{prefix}_", "", longest).rpartition("_")[0] for prefix in served]
    for subject, rule in _tool_patterns(config):
        fixed = re.split(r"[*?[]", rule)[0]
        if not any(fixed.startswith(each) or each.startswith(fixed) for each in [*starts, "memory_", "reload_plugins"]):
            yield f"{subject} can match no server's tool, whose names start with a prefix such as {starts[0]}"
        elif "(" not in rule and re.search(r"_\.[*+]|[:/]\*|\*/", rule):
            yield f"{subject} is unlikely to match: a rule is one tool's name, or a glob such as {starts[0]}*"


def _tool_patterns(config: Config) -> Iterator[tuple[str, str]]:
    """Each name or glob of tools in the rules, after the words that a warning about it starts with."""
    rules = config.settings.permissions.rules
    if isinstance(rules, dict):
        yield from ((f"The rule '{pattern}'", pattern) for pattern in rules)
        return
    for place, rule in enumerate(rules):
        for pattern in [*(rule.tool or ()), *(rule.after.tool if rule.after else ())]:
            yield f"In the rule '{rule_name(place, rule.name)}', '{pattern}'", pattern
