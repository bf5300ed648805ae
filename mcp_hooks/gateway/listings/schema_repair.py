"""Repairs a tool's JSON Schema. A strict client refuses a whole listing for one fault in one schema.

A faulty keyword is rewritten if its intent is clear, and dropped otherwise. The upstream still checks its
own arguments. A validator could only say that a schema is faulty, and would have to be imported at every start.
"""

import re
from collections.abc import Callable
from typing import Any
from urllib.parse import unquote

from mcp_hooks._util.json import Json
from mcp_hooks.gateway.listings.patterns import compiles_in_javascript, compiles_in_python

_DROP = object()
_ONE_SCHEMA = {
    *("items", "additionalItems", "unevaluatedItems", "contains", "contentSchema", "not", "if", "then", "else"),
    *("additionalProperties", "unevaluatedProperties", "propertyNames"),
}
_SCHEMA_LISTS = {"allOf", "anyOf", "oneOf", "prefixItems"}
_SCHEMA_MAPS = {"properties", "patternProperties", "dependentSchemas", "$defs", "definitions"}
_COUNTS = {end + thing for end in ("min", "max") for thing in ("Length", "Items", "Properties", "Contains")}
_EXCLUSIVE_BOUNDS = {"exclusiveMinimum": "minimum", "exclusiveMaximum": "maximum"}
_NUMBERS = {"multipleOf", *_EXCLUSIVE_BOUNDS, *_EXCLUSIVE_BOUNDS.values()}
_PLAIN_VALUES: dict[str, type] = {
    **dict.fromkeys(("title", "description", "format", "contentEncoding", "contentMediaType"), str),
    **dict.fromkeys(("$comment", "$schema", "$id", "$ref", "$dynamicRef", "$anchor", "$dynamicAnchor"), str),
    **dict.fromkeys(("uniqueItems", "deprecated", "readOnly", "writeOnly"), bool),
    **dict.fromkeys(("enum", "examples"), list),
}
_TYPES = {
    **{name: name for name in ("object", "array", "string", "number", "integer", "boolean", "null")},
    "dict": "object",
    "list": "array",
    "str": "string",
    "int": "integer",
    "bool": "boolean",
    "none": "null",
    "float": "number",
    "double": "number",
}
_COMMON_DIALECT = re.compile(r"https?://json-schema\.org/(draft-07|draft/2019-09|draft/2020-12)/schema#?")
_ANCHOR = re.compile(r"[A-Za-z_][-\w.]*", re.ASCII)


def repaired(schema: Json, *, portable: bool) -> Json:
    """Return a valid copy of a schema. With `portable`, also rewrite what is valid but breaks common clients."""
    return _Repair(schema, portable).run()


class _Repair:
    """One pass over a schema and all the schemas inside it."""

    def __init__(self, root: Json, portable: bool) -> None:
        self._root = root
        self._portable = portable
        dialect = str(root.get("$schema"))
        self._keeps_dialect = not portable or bool(_COMMON_DIALECT.fullmatch(dialect))
        self._allows_tuples = self._keeps_dialect and bool(re.search(r"draft-0|2019-09", dialect))
        self._allows_flags = self._keeps_dialect and bool(re.search(r"draft-0[34]", dialect))
        self._visited: list[Json] = []

    def run(self) -> Json:
        root = self._object(self._root)
        if not self._keeps_dialect:
            root.pop("$schema", None)
        if self._portable:
            # The TypeScript SDK wants an object for each property at the top.
            for name, value in root.get("properties", {}).items():
                if isinstance(value, bool):
                    root["properties"][name] = {} if value else {"not": {}}
        resources = [root, *(schema for schema in self._visited if "$id" in schema)]
        for schema in self._visited:
            if "$ref" in schema and not self._resolves(schema["$ref"], resources):
                del schema["$ref"]
        return root

    def _schema(self, value: Any) -> Json | bool:
        if isinstance(value, dict):
            return self._object(value)
        if isinstance(value, str) and value.lower() in _TYPES:
            return {"type": _TYPES[value.lower()]}
        return value if isinstance(value, bool) else {}

    def _object(self, original: Json) -> Json:
        schema = {}
        for keyword, value in self._modernized(original).items():
            if (value := self._value(keyword, value)) is not _DROP:
                schema[keyword] = value
        for pattern in list(schema.get("patternProperties", ())):
            if not self._compiles(pattern):
                del schema["patternProperties"][pattern]
                # The properties that the pattern described would otherwise be refused.
                schema.pop("additionalProperties", None)
                schema.pop("unevaluatedProperties", None)
        if self._portable:
            _drop_what_ajv_refuses(schema)
        self._visited.append(schema)
        return schema

    def _modernized(self, original: Json) -> Json:
        """Rewrite the forms of older drafts, unless the schema declares such a draft."""
        schema = dict(original)
        if isinstance(schema.get("items"), list) and not self._allows_tuples:
            schema.setdefault("prefixItems", schema.pop("items"))
            schema.pop("additionalItems", None)
        for exclusive, bound in _EXCLUSIVE_BOUNDS.items():
            if schema.get(exclusive) is True and bound in schema and not self._allows_flags:
                schema[exclusive] = schema.pop(bound)
        return schema

    def _value(self, keyword: str, value: Any) -> Any:
        if keyword in _SCHEMA_LISTS or (keyword == "items" and isinstance(value, list)):
            return [self._schema(each) for each in value] if value and isinstance(value, list) else _DROP
        if keyword in _ONE_SCHEMA:
            return _DROP if value is None else self._schema(value)
        if keyword in _SCHEMA_MAPS:
            return _map(value, self._schema)
        if keyword in _EXCLUSIVE_BOUNDS and isinstance(value, bool) and self._allows_flags:
            return value
        if keyword in _NUMBERS or keyword in _COUNTS:
            return _number(keyword, value)
        if not isinstance(value, _PLAIN_VALUES.get(keyword, object)):
            return _DROP
        match keyword:
            case "type":
                return _type(value)
            case "required":
                return _names(value) if isinstance(value, list) else _DROP
            case "dependentRequired":
                return _map(value, _names)
            case "dependencies":
                return _map(value, lambda each: _names(each) if isinstance(each, list) else self._schema(each))
            case "pattern":
                return value if isinstance(value, str) and self._compiles(value) else _DROP
            case "$anchor" | "$dynamicAnchor":
                return value if _ANCHOR.fullmatch(str(value)) else _DROP
            case "$id" if not self._allows_tuples and str(value).partition("#")[2]:
                return _DROP  # Only the older drafts allow a fragment.
        return value

    def _compiles(self, pattern: str) -> bool:
        return compiles_in_javascript(pattern) and (not self._portable or compiles_in_python(pattern))

    def _resolves(self, reference: str, resources: list[Json]) -> bool:
        address, _, fragment = reference.partition("#")
        if address:
            resources = [each for each in resources if each.get("$id", "").rstrip("#").endswith(address)]
            if not resources:
                return not self._portable  # A reference to another document is valid, but clients do not fetch it.
        if fragment and not fragment.startswith("/"):
            return any(
                fragment in (each.get("$anchor"), each.get("$dynamicAnchor")) or each.get("$id") == f"#{fragment}"
                for each in self._visited
            )
        return any(_points_at_schema(resource, fragment) for resource in resources)


def _drop_what_ajv_refuses(schema: Json) -> None:
    schema.pop("id", None)
    if schema.get("enum") == []:
        del schema["enum"]
    if "nullable" in schema and not ("type" in schema and schema["nullable"] is True):
        del schema["nullable"]


def _points_at_schema(target: Any, pointer: str) -> bool:
    for step in unquote(pointer).split("/")[1:]:
        key = step.replace("~1", "/").replace("~0", "~")
        try:
            target = target[int(key) if isinstance(target, list) else key]
        except (LookupError, TypeError, ValueError):
            return False
    return isinstance(target, dict | bool)


def _map(value: Any, repair: Callable[[Any], Any]) -> Any:
    if isinstance(value, dict):
        return {name: repair(each) for name, each in value.items()}
    return {} if value == [] else _DROP  # PHP writes an empty map as a list.


def _names(value: Any) -> list[str]:
    return list(dict.fromkeys(name for name in value if isinstance(name, str))) if isinstance(value, list) else []


def _number(keyword: str, value: Any) -> Any:
    if isinstance(value, str) and re.fullmatch(r"-?\d{1,18}(\.\d+)?", value):
        value = float(value) if "." in value else int(value)
    if isinstance(value, bool) or not isinstance(value, int | float):
        return _DROP
    if keyword in _COUNTS:
        return value if value >= 0 and value % 1 == 0 else _DROP
    return _DROP if keyword == "multipleOf" and value <= 0 else value


def _type(value: Any) -> Any:
    names = [_TYPES.get(str(name).lower()) for name in (value if isinstance(value, list) else [value])]
    if value is None or not names or None in names:
        return _DROP
    return list(dict.fromkeys(names)) if isinstance(value, list) else names[0]
