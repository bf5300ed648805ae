"""Makes generated JSON Schemas short, because every byte of a tool listing sits in a model's context."""

from mcp_hooks._util.json_text import Json

# Limits are checked on each call, and their errors name them.
_DROPPED = {"title", "$defs", "maxItems", "maxProperties", "minimum", "maximum", "exclusiveMinimum", "minLength"}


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
