"""Tools that run in this process, made from typed functions."""

import inspect
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from mcp.server.mcpserver.utilities.func_metadata import func_metadata
from mcp_types import Tool
from pydantic import ValidationError

from mcp_hooks._util.errors import HooksError, explain, suggest
from mcp_hooks._util.json import Json, to_json
from mcp_hooks._util.tasks import call_user_function
from mcp_hooks.calls.call import Route
from mcp_hooks.events.models import Source
from mcp_hooks.protocol.tool_messages import error_result
from mcp_hooks.tools.specs import ToolSpec

# Limits are checked on each call, and their errors name them.
_DROPPED = {"title", "$defs", "maxItems", "maxProperties", "minimum", "maximum", "exclusiveMinimum", "minLength"}
_OTHER_NAME = {"id": "subscription_id", "subscription_id": "id"}


class LocalTool:
    """A function offered as a tool: a built-in one, or a plugin's."""

    def __init__(self, spec: ToolSpec, source: Source) -> None:
        self.spec = spec
        self.source = source
        self._metadata = metadata = func_metadata(spec.function)
        arguments, result = metadata.arg_model.model_json_schema(), metadata.output_schema
        description = spec.description or inspect.getdoc(spec.function) or ""
        if source == "builtin":
            arguments, result = compact(arguments), result and outline(result)
            description = " ".join(description.split())
        self.definition: Json = {"name": spec.name, "description": description, "inputSchema": arguments}
        self.definition |= {"outputSchema": result} if result else {}
        self.definition |= {"annotations": dict(spec.annotations)} if spec.annotations else {}
        try:  # One bad definition makes clients refuse the whole listing.
            Tool.model_validate(self.definition, strict=True)
        except ValidationError as error:
            raise HooksError(f"The tool {spec.name} is not valid: {explain(error)}") from None

    async def call(self, arguments: Json) -> Json:
        """Run the tool. A `HooksError` becomes an error result, and any other exception propagates."""
        try:
            result = await call_user_function(self.spec.function, **self._validate(arguments))
        except HooksError as error:
            return error_result(str(error))
        if self.source == "builtin":
            return {
                "content": [{"type": "text", "text": to_json(result)}],
                "structuredContent": result,
                "isError": False,
            }
        return self._metadata.convert_result(result).model_dump(by_alias=True, mode="json", exclude_none=True)

    def shown(self, arguments: Json) -> Json:
        """The arguments for events, in which those that the tool declares private are marked as hidden."""
        hide = self.spec.hide
        return {name: hide(name, value) for name, value in arguments.items()} if hide else arguments

    def _validate(self, arguments: Json) -> dict[str, Any]:
        known = self.definition["inputSchema"].get("properties", {})
        if self.source == "builtin" and self.spec.strict:  # Some tools say `id`, and others `subscription_id`.
            arguments = {
                _OTHER_NAME[name] if _OTHER_NAME.get(name) in known else name: value
                for name, value in arguments.items()
            }
        for name in arguments if self.spec.strict else ():
            if name not in known:
                hint = suggest(name, known) or f" It takes: {', '.join(known)}."
                raise HooksError(f"{self.spec.name} has no argument '{name[:100]}'.{hint}")
        try:
            given = {name: value for name, value in arguments.items() if not self._counts_as_absent(name, value)}
            return self._metadata.validate_arguments(given)
        except ValidationError as error:
            raise HooksError(f"Invalid arguments for {self.spec.name}: {explain(error)}") from None

    def _counts_as_absent(self, name: str, value: Any) -> bool:
        """Models fill the optional arguments that they do not need with empty values."""
        if self.source != "builtin" or (value == [] and name in self.spec.keeps_empty_list):
            return False
        required = name in self.definition["inputSchema"].get("required", ())
        return value is None or (not required and value in ("", [], {}))


@dataclass(frozen=True, slots=True, kw_only=True)
class LocalRoute(Route):
    """The route to a tool of this process. A call keeps its function, even if the plugins are reloaded meanwhile."""

    tool: LocalTool


class Toolbox(dict[str, LocalTool]):
    """The tools of this process, by name."""

    def route_to(self, name: str) -> LocalRoute | None:
        tool = self.get(name)
        return LocalRoute(source=tool.source, definition=tool.definition, tool=tool) if tool else None

    def remove(self, specs: Iterable[ToolSpec]) -> None:
        for spec in specs:
            del self[spec.name]

    def add(self, specs: Iterable[ToolSpec], source: Source) -> None:
        """Adds all of the tools, or raises and adds none."""
        tools: dict[str, LocalTool] = {}
        for spec in specs:
            if spec.name in self or spec.name in tools:
                raise HooksError(f"There is already a tool named '{spec.name}'.")
            tools[spec.name] = LocalTool(spec, source)
        self.update(tools)


def compact(schema: Json, definitions: Json | None = None) -> Json:
    """Shorten an input schema that has no cycles. Optional arguments lose `null`, and defaults that are empty."""
    definitions = schema.get("$defs", {}) if definitions is None else definitions
    if "$ref" in schema:
        return compact(definitions[schema["$ref"].rpartition("/")[2]], definitions)
    short: Json = {}
    for key, value in schema.items():
        if key in _DROPPED or (key == "default" and not value) or (key, value) == ("additionalProperties", True):
            continue
        if key == "properties":
            short[key] = {name: compact(item, definitions) for name, item in value.items()}
        elif key == "anyOf":
            choices = [compact(item, definitions) for item in value if item != {"type": "null"}]
            short |= {"anyOf": choices} if len(choices) > 1 else choices[0]
        else:
            short[key] = compact(value, definitions) if key == "items" else value
    return short


def outline(schema: Json) -> Json:
    """Shorten an output schema to the result's own fields and their types, from which some clients build classes."""
    return {"type": "object", "properties": {name: _type_of(field) for name, field in schema["properties"].items()}}


def _type_of(field: Json) -> Json:
    if "anyOf" in field:  # The Inspector warns of a list of types, which some models' providers refuse.
        return {"anyOf": [_type_of(choice) for choice in field["anyOf"]]}
    return {"type": field.get("type", "object")}
