"""Fetches an upstream's listings, following pagination, and repairs or drops entries that clients would refuse."""

from collections.abc import Callable
from dataclasses import dataclass, field

import mcp_types
from pydantic import BaseModel, ValidationError

from mcp_hooks._util.errors import explain
from mcp_hooks._util.json import Json
from mcp_hooks.gateway.connection.link import Link
from mcp_hooks.gateway.listings import schema_repair

_MAX_PAGES = 1000


@dataclass(frozen=True, eq=False)
class Kind:
    """One of the four things that a server lists, and where to find its parts in a listing."""

    method: str
    field: str
    key: str
    capability: str
    model: type[BaseModel]


TOOLS = Kind("tools/list", "tools", "name", "tools", mcp_types.Tool)
PROMPTS = Kind("prompts/list", "prompts", "name", "prompts", mcp_types.Prompt)
RESOURCES = Kind("resources/list", "resources", "uri", "resources", mcp_types.Resource)
TEMPLATES = Kind(
    "resources/templates/list", "resourceTemplates", "uriTemplate", "resources", mcp_types.ResourceTemplate
)
KINDS = {kind.method: kind for kind in (TOOLS, PROMPTS, RESOURCES, TEMPLATES)}


@dataclass
class Listing:
    """All that an upstream lists of one kind, by name or URI."""

    items: dict[str, Json] = field(default_factory=dict)
    extras: Json = field(default_factory=dict)
    """The first page's other fields, such as `_meta`."""
    remembered: bool = False
    """True for a listing of an earlier run. It is shown to clients, but no call is decided on it."""
    is_live: bool = False
    """True for a listing that the server has returned in this run."""


async def fetch(link: Link, kind: Kind, warn: Callable[[str], None], *, portable: bool) -> Listing:
    """With `portable`, schemas that are valid but break common clients are rewritten too."""
    listing, cursors, cursor = Listing(is_live=True), set[str](), None
    while True:
        page = await link.request(kind.method, None if cursor is None else {"cursor": cursor})
        if cursor is None:
            listing.extras = {key: value for key, value in page.items() if key not in (kind.field, "nextCursor")}
        seen_here = set()
        for item in page[kind.field] if isinstance(page.get(kind.field), list) else []:
            try:
                item = _repaired(item, portable, warn) if kind is TOOLS and isinstance(item, dict) else item
                kind.model.model_validate(item, by_name=False, strict=False)
            except RecursionError:
                warn(f"an entry of {kind.method} is nested too deeply, and is left out.")
                continue
            except ValidationError as error:
                name = item.get(kind.key) if isinstance(item, dict) else None
                warn(f"a malformed entry ({name!r}) of {kind.method} is left out: {explain(error)}")
                continue
            if item[kind.key] in seen_here:
                warn(f"{kind.method} has '{item[kind.key]}' twice; the first is used.")
            seen_here.add(item[kind.key])
            listing.items.setdefault(item[kind.key], item)
        cursor = page.get("nextCursor")
        if not isinstance(cursor, str):
            return listing
        if cursor in cursors or len(cursors) >= _MAX_PAGES:
            warn(f"the pages of {kind.method} do not end, so the listing stops at what was seen.")
            return listing
        cursors.add(cursor)


def _repaired(listed: Json, portable: bool, warn: Callable[[str], None]) -> Json:
    """Repair a tool's definition. Clients refuse a whole listing if one tool has a null or an invalid schema."""
    tool = _without_nulls(listed)
    for key in ("inputSchema", "annotations", "execution", "_meta"):
        if tool.get(key) == []:  # PHP writes an empty map as a list.
            tool[key] = {}
    for key in ("annotations", "execution"):
        if isinstance(tool.get(key), dict):
            tool[key] = _without_nulls(tool[key])
    if not isinstance(tool.get("outputSchema", {}), dict):
        del tool["outputSchema"]
    tool.setdefault("inputSchema", {})
    for key in ("inputSchema", "outputSchema"):
        if isinstance(schema := tool.get(key), dict):
            tool[key] = schema_repair.repaired(schema, portable=portable)
            if tool[key] != schema:
                warn(f"{tool.get('name')!r} has an {key} that strict clients refuse, so a repaired one is offered.")
    if isinstance(schema := tool["inputSchema"], dict):
        types = schema.get("type", "object")
        tool["inputSchema"] = schema | {"type": "object"} if "object" in types else None
    return tool


def _without_nulls(fields: Json) -> Json:
    return {key: value for key, value in fields.items() if value is not None}
