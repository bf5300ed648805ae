"""The pages that say what agents did: the list of calls, and one call."""

from datetime import tzinfo
from typing import Any

from starlette.requests import Request

from mcp_hooks._util import times
from mcp_hooks._util.errors import HooksError, StoreError
from mcp_hooks.console.areas.approvals import if_on_record
from mcp_hooks.console.handlers import PAGE_SIZE, Action, Page, View, zone_of
from mcp_hooks.operations.bundle import Operations
from mcp_hooks.operations.calls import DECISIONS

_FILTERS = ("q", "project", "agent", "caller", "conversation", "tool", "decision", "failed", "since", "until")
"""The names that filters have in a URL."""
_CALLS_BEFORE = 5


async def calls(operations: Operations, request: Request) -> View:
    typed = {name: request.query_params.get(name, "").strip() for name in _FILTERS}
    query = {name: value for name, value in typed.items() if value}
    values: dict[str, Any] = {"query": query, "decisions": DECISIONS, "zone": zone_of(request)}
    values["projects"], values["agents"] = await operations.calls.names()
    try:
        values["calls"], values["cursor"] = await operations.calls.list(
            **_filters(query, values["zone"]), limit=PAGE_SIZE, cursor=request.query_params.get("cursor") or None
        )
        values["lag_notice"] = operations.calls.lag_notice
    except StoreError:
        raise
    except HooksError as error:
        # The sentence goes beside the form, so that the reader can correct one field and keep the others.
        values["bad_filter"] = str(error)
    return "calls.html", values


async def call(operations: Operations, request: Request) -> View:
    found = await operations.calls.get(request.path_params["id"])
    return "call.html", {
        "call": found,
        "approval": await if_on_record(operations, found["approval_id"]) if found["approval_id"] is not None else None,
        "earlier": await operations.calls.before(found["id"], _CALLS_BEFORE),
    }


def _filters(query: dict[str, str], zone: tzinfo | None) -> dict[str, Any]:
    """Turn a URL's filters into the arguments of `operations.calls.list`."""
    since = times.parse_typed_time(query["since"], "Since", zone) if "since" in query else None
    until = times.parse_typed_end(query["until"], "Until", zone) if "until" in query else None
    if since is not None and until is not None and since > until:
        raise HooksError("Since is later than Until, so no call can match.")
    if query.get("failed", "1") != "1":
        raise HooksError("For failed calls only, the address takes failed=1. For all calls, leave it out.")
    return {
        "search": query.get("q"),
        **{name: query.get(name) for name in ("project", "agent", "caller", "conversation", "tool", "decision")},
        "failed": "failed" in query,
        "since": since,
        "until": until,
    }


PAGES: dict[str, Page] = {"/calls": calls, "/calls/{id}": call}
ACTIONS: dict[str, Action] = {}
