"""Finds rules that are valid, and yet cannot do what their author meant."""

import json
import re
from collections.abc import Iterator, Sequence
from typing import Any

from mcp_hooks._util.errors import suggest
from mcp_hooks._util.tool_names import folded, with_allowed_characters
from mcp_hooks.config import Config
from mcp_hooks.config.models.rules import Rule, rule_name
from mcp_hooks.events.filters import glob, is_glob
from mcp_hooks.inspection.survey import Survey, caller_named, imagined_call
from mcp_hooks.rules.rule_set import CompiledRule, RuleSet

_NEVER_IN_DOUBT = ("server", "source", "caller", "role", "cwd", "kind")
"""A plain text condition on one of these fields holds fully or not at all."""
_OPENS_A_SCHEMA = ("$ref", "allOf", "anyOf", "oneOf", "if", "patternProperties", "dependentSchemas")


def listed_rules(config: Config) -> list[Rule]:
    """The rules of the list form. The object form has no order and sees no arguments."""
    rules = config.settings.permissions.rules
    return rules if isinstance(rules, list) else []


def unreachable_rules(rules: Sequence[Rule]) -> Iterator[str]:
    """Only what is certain is reported, so a rule can be unreachable without being found."""
    for place, later in enumerate(rules):
        for earlier_place, earlier in enumerate(rules[:place]):
            if _always_decides_before(earlier, later):
                yield (
                    f"The rule '{rule_name(place, later.name)}' is unreachable: the earlier rule "
                    f"'{rule_name(earlier_place, earlier.name)}' decides every call that it matches. "
                    "Move it up, or remove it."
                )
                break


def _always_decides_before(earlier: Rule, later: Rule) -> bool:
    if not (earlier.enforce and earlier.action) or earlier.after:
        return False
    if not all(_is_covered(pattern, earlier.tool or ["*"]) for pattern in later.tool or ["*"]):
        return False
    # Conditions are compared as JSON, because Python holds that True equals 1.
    if any(json.dumps(written) != json.dumps(later.match.get(field)) for field, written in earlier.match.items()):
        return False
    # A rule that is met through doubt, or by only some values, ends the search only if it denies.
    denies_first = earlier.action == "hide" or (earlier.action == "deny" and later.action != "hide")
    if denies_first or later.action == "allow":
        return True
    return all(field in _NEVER_IN_DOUBT and _is_plain_text(written) for field, written in earlier.match.items())


def _is_plain_text(condition: Any) -> bool:
    return all(map(_is_plain_text, condition)) if isinstance(condition, list) else isinstance(condition, str)


def _is_covered(pattern: str, by: Sequence[str]) -> bool:
    """Whether every name that the pattern matches is matched by one of the others."""
    if not is_glob(pattern):
        return any(glob(other)(pattern) for other in by)
    beginnings = [other[:-1] for other in by if other.endswith("*") and not re.search(r"[*?[]", other[:-1])]
    return pattern in by or pattern.startswith(tuple(beginnings))


def argument_fields(rule: Rule) -> list[str]:
    """The fields of a rule's `match` that name one argument."""
    return [field for field in rule.match if field.startswith("arguments.") and field != "arguments.*"]


def unknown_arguments(config: Config, survey: Survey) -> Iterator[str]:
    """Report each argument that none of a rule's tools has, if all those tools' schemas are known."""
    caller = caller_named(config, None)
    calls = [imagined_call(name, route, caller, {}) for name, route in survey.routes.items()]
    for rule in RuleSet(config.settings.permissions).rules:
        fields = argument_fields(rule.written)
        if not fields or _may_mean_unknown_tools(rule, config, survey):
            continue
        schemas = {call.tool: call.route.definition["inputSchema"] for call in calls if rule.names(*call.names)}
        for field in fields if schemas else ():
            keys = field.split(".")[1:]
            if not any(_may_have(schema, keys) for schema in schemas.values()):
                first = next(iter(schemas))
                subject = f"{first} does not have" if len(schemas) == 1 else f"none of its {len(schemas)} tools has"
                known = [name for schema in schemas.values() for name in schema["properties"]]
                hint = "" if keys[0] in known else suggest(keys[0], known)
                yield f"The rule '{rule.name}' looks at the argument '{'.'.join(keys)}', which {subject}.{hint}"


def _may_mean_unknown_tools(rule: CompiledRule, config: Config, survey: Survey) -> bool:
    """A glob may also mean an unlisted server's tools, and one that starts with * an agent's or a wrapped server's."""
    prefixes = [prefix for name in survey.unlisted for prefix in (name, config.servers[name].prefix_for(name))]
    prefixes += [with_allowed_characters(prefix) for prefix in prefixes]
    for pattern in rule.written.tool or ["*"]:
        beginning = re.split(r"[*?[]", pattern)[0]
        if not is_glob(pattern):
            if not survey.find(pattern):
                return True
        elif not beginning or any(beginning.startswith(each) or each.startswith(beginning) for each in prefixes):
            return True
    return False


def _may_have(schema: Any, keys: Sequence[str]) -> bool:
    """False only if the schema lists its properties, and this path is not among them."""
    if not keys or not isinstance(schema, dict) or any(word in schema for word in _OPENS_A_SCHEMA):
        return True
    if schema.get("type") == "array":
        return _may_have(schema.get("items"), keys)
    properties = schema.get("properties")
    if not isinstance(properties, dict) or schema.get("additionalProperties", False) is not False:
        return True
    return any(_may_have(inner, keys[1:]) for name, inner in properties.items() if folded(name) == folded(keys[0]))
