"""The overview: what agents did, what needs attention, and how deliveries went."""

from starlette.requests import Request

from mcp_hooks._util import times
from mcp_hooks.console.areas.conversations import by_project
from mcp_hooks.console.handlers import Page, View, zone_of
from mcp_hooks.events.callers import OPERATOR
from mcp_hooks.operations.bundle import Operations
from mcp_hooks.operations.views import health

_RANGES = {"24h": (24, 1), "7d": (168, 6), "30d": (720, 24)}
"""For each range of the charts: the hours that a chart covers, and the hours that one bar covers."""
_TROUBLES = ("failing", "held", "paused")
_LATEST_CALLS = 5
_MOST_AGENTS = 12


async def overview(operations: Operations, request: Request) -> View:
    chosen = next((name for name in _RANGES if name == request.query_params.get("range")), "24h")
    hours, hours_per_bar = _RANGES[chosen]
    subscriptions = await operations.subscriptions.list(OPERATOR)
    # A subscriber that the config no longer has needs nobody, unless something still waits for it.
    in_use = [view for view in subscriptions if view["pending_count"] or not view["is_undeclared"]]
    by_health = {state: [view for view in in_use if health(view) == state] for state in _TROUBLES}
    latest_calls, _ = await operations.calls.list(limit=_LATEST_CALLS)
    backlog_ages = await operations.history.backlog_ages()
    zone = zone_of(request)
    starts = times.period_starts(times.now() - hours * 3600, hours_per_bar, zone)
    summary = await operations.calls.summary(starts)
    agents, counts = await operations.conversations.list(limit=_MOST_AGENTS)
    return "overview.html", {
        "ranges": _RANGES,
        "range": chosen,
        "summary": summary,
        "zone": zone,
        "counts": counts,
        "projects": by_project([each for each in agents if each["state"] != "ended"] or agents[:3]),
        "asking": [each for each in agents if each["state"] == "waiting" and not each["approval_id"]],
        "lag_notice": operations.calls.lag_notice,
        "call_bars": [bar | {"others": bar["calls"] - bar["failures"] - bar["denials"]} for bar in summary["bars"]],
        "latest_calls": latest_calls,
        "approvals": await operations.approvals.pending(),
        "changed_tools": await operations.tool_changes.pending(),
        "logins": [
            {"name": each.name, "reason": each.reason, "command": operations.logins.command("login", each.name)}
            for each in await operations.logins.wanted()
        ],
        "troubled": {state: views for state, views in by_health.items() if views},
        "subscriptions": sorted(subscriptions, key=lambda view: health(view) not in _TROUBLES),
        "attempts": await operations.history.activity(starts),
        "queued": sum(view["pending_count"] for view in subscriptions),
        "oldest": max(backlog_ages.values(), default=0),
    }


PAGES: dict[str, Page] = {"/": overview}
