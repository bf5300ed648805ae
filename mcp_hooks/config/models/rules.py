"""The shape of one rule in the list form of `permissions.rules`. `rules/` says what a rule means."""

import re
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, ValidationError, model_validator

from mcp_hooks._util.errors import explain, suggest
from mcp_hooks._util.rates import RateText
from mcp_hooks.config.document import is_comment
from mcp_hooks.config.models.field_types import Block, Headers, Level, Text, Trimmed, Url, check_regex, filled_in
from mcp_hooks.events.models import SOURCES
from mcp_hooks.signatures import STANDARD

ACTIONS = ("allow", "require_approval", "deny", "hide")
"""From the most lenient to the strictest."""
KINDS = ("shell", "read", "write", "fetch", "mcp", "other")
LISTING_FIELDS = ("server", "source", "caller", "role", "cwd", "annotations", "kind")
"""The fields of `match` that are known before a tool is called."""

PATH_EFFECTS = ("deletes", "overwrites", "writes", "changes_mode", "shows", "sends")
EFFECT_FIELDS = (*PATH_EFFECTS, "runs", "prints", "runs_download", "discards", "sql")
"""The fields of `match` that say what a call would do. `rules/effects/` works them out."""
PLACES = (
    "project",
    "repository",
    "build",
    "cache",
    "temporary",
    "home",
    "system",
    "disk",
    "elsewhere",
    "credentials",
    "startup",
)
PACKS = ("files", "git", "databases", "infrastructure", "publishing", "secrets", "system")
_DISCARDS = ("changes", "untracked", "ignored", "stash", "branch", "worktree")
_FIELDS = (*LISTING_FIELDS, "arguments", "paths", *EFFECT_FIELDS)
_OPERATORS = ("path", "place", "host", "command", "words", "regex", "above", "below", "not", "all")


def _action(value: Any) -> str:
    action = str(value).strip().lower()
    if action not in ACTIONS:
        raise ValueError(f"'{value}' is not an action; use {', '.join(ACTIONS)}.{suggest(action, ACTIONS)}")
    return action


def _check_condition(condition: Any) -> None:
    if isinstance(condition, list):
        if not condition:
            raise ValueError("an empty list can never hold")
        for choice in condition:
            _check_condition(choice)
    elif isinstance(condition, dict):
        _check_operator(condition)
    elif condition is None:
        raise ValueError('null is no condition; for a field that is missing, write {"not": "*"}')


def _check_operator(condition: dict[str, Any]) -> None:
    for operator in condition:
        if operator not in _OPERATORS:
            raise ValueError(f"'{operator}' is not one of {', '.join(_OPERATORS)}.{suggest(operator, _OPERATORS)}")
    if len(condition) != 1:
        raise ValueError(f"a condition has exactly one of {', '.join(_OPERATORS)}")
    [(operator, operand)] = condition.items()
    if operator == "not":
        _check_condition(operand)
    elif operator == "all":
        if not isinstance(operand, list):
            raise ValueError("'all' needs a list of conditions")
        _check_condition(operand)
    elif operator in ("above", "below"):
        if isinstance(operand, bool) or not isinstance(operand, int | float) or operand != operand:
            raise ValueError(f"'{operator}' needs a number")
    else:
        patterns = operand if isinstance(operand, list) else [operand]
        if not patterns or not all(isinstance(pattern, str) and pattern.strip() for pattern in patterns):
            raise ValueError(f"'{operator}' needs a text, or a list of texts")
        for pattern in patterns:
            _check_pattern(operator, pattern)


def _check_pattern(operator: str, pattern: str) -> None:
    if operator == "regex":
        check_regex(pattern)
    elif operator == "path" and not re.match(r"[/~]|\*\*(/|$)|[A-Za-z]:[/\\]", pattern):
        raise ValueError(f"the path '{pattern}' has no base; start it with /, with ~/ or, for any folder, with **/")
    elif operator == "place" and pattern not in PLACES:
        raise ValueError(f"'{pattern}' is not one of {', '.join(PLACES)}.{suggest(pattern, PLACES)}")
    elif operator == "host" and ("/" in pattern or pattern.count(":") == 1):
        raise ValueError(f"the host '{pattern}' must be a name or a glob, without a scheme, port or path")


def _check_match(match: dict[str, Any]) -> dict[str, Any]:
    for field, condition in match.items():
        head, dot, rest = field.partition(".")
        if head not in _FIELDS:
            hint = " Write `tool` beside `match`." if head == "tool" else suggest(head, _FIELDS)
            raise ValueError(f"'{field}' is not a field; an argument is written arguments.NAME.{hint}")
        if (head in ("arguments", "annotations")) != bool(rest) or (dot and not all(rest.split("."))):
            raise ValueError(f"'{field}' is not a field; only arguments and annotations are followed by .NAME")
        if "*" in rest and field != "arguments.*":
            raise ValueError(f"'{field}' is not a field; a list is looked into by itself, and only arguments.* has a *")
        try:
            _check_condition(condition)
            _check_known_word(field, condition)
            if (field in ("runs", "prints")) != ("'words':" in repr(condition)):
                raise ValueError('{"words": PATTERN} is the condition for runs and prints, and only for them')
        except ValueError as error:
            raise ValueError(f"'{field}': {error}") from None
    return match


def _check_known_word(field: str, condition: Any) -> None:
    known = {"source": SOURCES, "kind": KINDS, "discards": _DISCARDS}.get(field)
    for word in condition if isinstance(condition, list) else [condition]:
        if known and isinstance(word, str) and word.isalpha() and word not in known:
            raise ValueError(f"'{word}' is not one of {', '.join(known)}")


def _signing_secret(secret: str) -> str:
    STANDARD.key(filled_in(secret.strip()))
    return secret.strip()


def _as_list(value: Any) -> Any:
    return [value] if isinstance(value, str) else value


Names = Annotated[list[Trimmed], BeforeValidator(_as_list, json_schema_input_type=list[str] | str)]
ToolNames = Annotated[Names, Field(min_length=1)]
Action = Annotated[Literal["allow", "require_approval", "deny", "hide"], BeforeValidator(_action)]


class StrictBlock(Block):
    """A part of a rule. An unknown key is a mistake here, since a rule without that key would mean something else."""

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown_keys(cls, value: Any) -> Any:
        for key in value if isinstance(value, dict) else ():
            if key not in cls.model_fields and not is_comment(key):
                raise ValueError(f"unknown key '{key}'.{suggest(key, cls.model_fields)}")
        return value


class Hook(StrictBlock):
    """An outside service that decides."""

    url: Url
    format: Literal["claude-code", "opa"] = "claude-code"
    secret: Annotated[str, AfterValidator(_signing_secret)] | None = Field(
        default=None, description="Signs the request as a `standard` webhook."
    )
    headers: Headers = {}
    timeout: float = Field(default=5, gt=0, le=600, description="Seconds.")
    on_failure: Level = Field(default="deny", description="What a hook that fails or gives no clear answer means.")
    redact: bool = Field(default=True, description="False sends the arguments with their secrets.")


class After(StrictBlock):
    """A call that has run earlier in the same conversation."""

    tool: ToolNames


class Rule(StrictBlock):
    """One rule. It has exactly one of `action`, `limit` and `hook`."""

    name: Trimmed | None = Field(default=None, description="For events. By default its place, such as `rules[2]`.")
    reason: Text | None = Field(default=None, description="Told to the model, and to the person who is asked.")
    tool: ToolNames | None = Field(default=None, description="Names or globs. Left out: every tool.")
    match: Annotated[dict[str, Any], AfterValidator(_check_match)] = Field(
        default={}, description="Fields to conditions, all of which must hold."
    )
    after: After | None = None
    only_if_lost: bool = Field(
        default=False,
        description="Look at what `deletes`, `overwrites` or `discards` matched, and apply only if work would be lost.",
    )
    action: Action | None = None
    limit: RateText | None = Field(default=None, description="For each caller, such as `30/minute`.")
    hook: Hook | None = None
    enforce: bool = Field(default=True, description="False decides nothing, and records what it would have done.")

    @property
    def depends_on_the_call(self) -> bool:
        """Whether more than the tool and its caller must be known to tell if the rule applies."""
        return bool(self.after) or any(field.partition(".")[0] not in LISTING_FIELDS for field in self.match)

    @model_validator(mode="after")
    def _does_one_thing(self) -> Self:
        if [self.action, self.limit, self.hook].count(None) != 2:
            raise ValueError("give exactly one of action, limit and hook")
        if self.only_if_lost and (
            self.action == "allow" or self.match.keys().isdisjoint(("deletes", "overwrites", "discards"))
        ):
            raise ValueError("only_if_lost is for a rule that restricts by deletes, overwrites or discards")
        if self.action == "hide" and self.depends_on_the_call:
            raise ValueError("a listing has no arguments or history, so hide cannot depend on them; use deny")
        return self


def read_packs(written: Any) -> Any:
    names = (
        [name.strip().lower() if isinstance(name, str) else name for name in written]
        if isinstance(written, list)
        else [written]
    )
    for name in names:
        if name not in ("*", *PACKS):
            raise ValueError(
                f"'{name}' is not a pack; use \"*\" or some of {', '.join(PACKS)}.{suggest(str(name), PACKS)}"
            )
    return [pack for pack in PACKS if pack in names or "*" in names]


def rule_name(place: int, name: object) -> str:
    return name if isinstance(name, str) and name else f"rules[{place}]"


def read_rules(entries: list[Any]) -> list[Rule]:
    """Raises ValueError with a message that names the rule."""
    rules: list[Rule] = []
    for place, entry in enumerate(entries):
        name = entry.get("name") if isinstance(entry, dict) else None
        label = f"rules[{place}]" + (f" ('{name}')" if name else "")
        try:
            rules.append(Rule.model_validate(entry))
        except ValidationError as error:
            raise ValueError(f"{label}: {explain(error)}") from None
        if name and [rule.name for rule in rules].count(rules[-1].name) > 1:
            raise ValueError(f"{label}: an earlier rule has the same name")
    return rules
