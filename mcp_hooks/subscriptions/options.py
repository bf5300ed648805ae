"""The settings that a subscription has, whichever door it came through. None of them is secret."""

import json
from typing import Annotated, Any, Self

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, TypeAdapter, model_validator

from mcp_hooks._util.errors import suggest
from mcp_hooks._util.json import has_only_finite_numbers, to_json
from mcp_hooks._util.rates import RateText
from mcp_hooks.destinations import FORMATS
from mcp_hooks.events.filters import MAX_PATTERN, Filter, event_names

_YEAR = 365 * 86400
_MAX_MATCH = 10 * MAX_PATTERN
_STORED: TypeAdapter[Any] = TypeAdapter(Any)


def _check_storable(value: Any) -> None:
    """Refuse a value that would be different, or unreadable, after a trip to the database and back."""
    try:
        survives = has_only_finite_numbers(value) and _STORED.validate_json(_STORED.dump_json(value)) == value
    except (TypeError, ValueError):
        survives = False
    if not survives:
        raise ValueError("may hold only valid Unicode text, true, false and finite numbers of ordinary size")


def _read_events(value: Any) -> list[str]:
    if not isinstance(value, str) and not (isinstance(value, list) and all(isinstance(name, str) for name in value)):
        raise ValueError("should be a list of event names, or one string with commas")
    if not (names := event_names(value)):
        raise ValueError('names no event; "*" is every event')
    _check_storable(names)
    return names


def _check_match(match: dict[str, Any]) -> dict[str, Any]:
    for path, value in match.items():
        choices = value if isinstance(value, list) else [value]
        if not choices or any(isinstance(choice, dict | list | None) for choice in choices):
            raise ValueError(f"'{path}' needs a value, a glob or a list of them; reach inside with '{path}.<key>'")
    _check_storable(match)
    if len(to_json(match)) > _MAX_MATCH:
        raise ValueError(f"may have {_MAX_MATCH} characters at most, as JSON")
    return match


def _known_format(name: str) -> str:
    name = name.strip().lower()
    if name not in FORMATS:
        raise ValueError(
            f"""unknown format '{name[:50]}'.{suggest(name, FORMATS) or f" Use one of: {', '.join(FORMATS)}."}"""
        )
    return name


def _open_to_callers(name: str) -> str:
    if FORMATS[name].is_for_config_only:
        raise ValueError(f"only a subscriber in the config can have the {name} format")
    return name


_CALLERS_FORMATS = [name for name, destination in FORMATS.items() if not destination.is_for_config_only]

EventNames = Annotated[list[str], BeforeValidator(_read_events, json_schema_input_type=list[str] | str)]
Match = Annotated[dict[str, Any], AfterValidator(_check_match), Field(max_length=50)]
Pattern = Annotated[str, Field(max_length=MAX_PATTERN)]
FormatName = Annotated[str, AfterValidator(_known_format), Field(json_schema_extra={"enum": list(FORMATS)})]
CallersFormatName = Annotated[
    str,
    AfterValidator(_known_format),
    AfterValidator(_open_to_callers),
    Field(json_schema_extra={"enum": [*_CALLERS_FORMATS]}),
]
Seconds = Annotated[float, Field(ge=0, le=_YEAR)]


class Options(BaseModel):
    """Which events a subscription wants, and how they are sent. Stored as JSON."""

    model_config = ConfigDict(defer_build=True)

    events: EventNames = Field(description="Event names or globs.")
    namespace_filter: Pattern | None = Field(default=None, description="Only this namespace: a name or a glob.")
    agent_filter: Pattern | None = Field(default=None, description="Only this `agent_id`: a name or a glob.")
    match: Match = Field(default={}, description="Fields of `data` to values or globs.")
    format: FormatName | None = Field(default=None, description="The wire format. The default follows the secret.")
    require_ack: bool | None = Field(default=None, description="Whether success needs an ACK body.")
    retry_schedule: list[Seconds] | None = Field(default=None, description="Seconds to wait between attempts.")
    timeout: Seconds | None = Field(default=None, gt=0, description="Seconds that one attempt may take.")
    ordered: bool = Field(default=False, description="One delivery at a time, in order of emission.")
    rate_limit: RateText | None = Field(default=None, description="The most requests to send, such as `30/minute`.")
    sign_timestamp: bool = Field(default=True, description="False signs the body alone (`evokore`, `ai-memory`).")

    @model_validator(mode="after")
    def _ack_needs_an_id(self) -> Self:
        if self.require_ack and self.format and FORMATS[self.format].scheme is None:
            raise ValueError(f"the {self.format} format sends no id to acknowledge; leave require_ack out")
        return self

    def to_stored(self) -> str:
        return to_json(self.model_dump(mode="json", include=set(Options.model_fields)))

    @classmethod
    def from_stored(cls, text: str) -> Self:
        """Raises ValueError."""
        return cls.model_validate(json.loads(text))

    def to_filter(self) -> Filter:
        return Filter(self.events, self.match, self.namespace_filter, self.agent_filter)
