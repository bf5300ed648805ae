"""`mcp-hooks events`: did it arrive, and if not, why?"""

import json
import textwrap
from collections import Counter
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import click

from mcp_hooks._util import times
from mcp_hooks.cli import output
from mcp_hooks.cli.common import json_option, page_options, report_next_page, with_operations
from mcp_hooks.events.filters import Filter, event_names
from mcp_hooks.events.search_text import SearchText
from mcp_hooks.events.summary import summarize

if TYPE_CHECKING:
    from mcp_hooks.operations.bundle import Operations


@click.command()
@click.argument("event_id", metavar="[ID]", required=False)
@click.option("--type", "-t", "types", multiple=True, metavar="NAME", help="An event type or a glob. May be repeated.")
@click.option("--tool", metavar="NAME", help="A tool's name or a glob.")
@click.option("--since", metavar="TIME", help="Such as 15m, 2h, 7d, 2026-03-15 or 2026-03-15T14:30:00Z.")
@click.option("--until", metavar="TIME", help="In the same forms.")
@click.option("--search", metavar="TEXT", help="Text in the event's data, in any letter case.")
@click.option("--follow", "-f", is_flag=True, help="Keep printing new events. With --json, one object a line.")
@page_options
@json_option
@with_operations()
async def events(
    operations: "Operations",
    event_id: str | None,
    types: tuple[str, ...],
    tool: str | None,
    since: str | None,
    until: str | None,
    search: str | None,
    follow: bool,
    limit: int,
    cursor: str | None,
    as_json: bool,
) -> None:
    """List the latest events, or open one to see each delivery and attempt.

    The start of an event's id is enough.
    """
    from mcp_hooks.events.callers import OPERATOR
    from mcp_hooks.operations.views import event_view

    if event_id:
        return await _open(operations, event_id, as_json)
    if follow and (until or cursor):
        raise click.UsageError("--follow cannot be used with --until or --cursor.")
    patterns = event_names(types) or ["*"]
    operations.catalogue.check([pattern for pattern in patterns if "." not in pattern], {})
    wanted = Filter(patterns, {"tool": tool} if tool else {})
    batch = await operations.feed.read(
        OPERATOR, wanted, None, limit=1
    )  # Before the page, so that nothing falls between.
    page, older = await operations.history.events(
        types=patterns,
        tool=tool,
        since=times.parse_typed_time(since, "--since") if since else None,
        until=times.parse_typed_end(until, "--until") if until else None,
        text=search,
        limit=limit,
        cursor=cursor,
    )
    if not follow:
        _print_page(page[::-1], as_json, filtered=bool(types or tool or since or until or search))
        return report_next_page(older)
    for view in page[::-1]:
        _print_line(view, as_json)
    shown = {view["id"] for view in page}
    text = SearchText(search or "")
    while True:
        batch = await operations.feed.read(OPERATOR, wanted, batch.cursor, limit=100, wait=60)
        for event in batch.events:
            if event.id not in shown and text.is_in(event.text):
                _print_line(event_view(event), as_json)


def _print_page(page: list[dict[str, Any]], as_json: bool, *, filtered: bool) -> None:
    if as_json:
        return output.print_json(page)
    rows = [
        (
            output.local_time(view["timestamp"]),
            view["id"][:8],
            view["event"],
            _outcomes(view),
            summarize(view["data"], 120),
        )
        for view in page
    ]
    empty = "No event matches." if filtered else "No events yet. They appear once a server runs with this config."
    return output.print_table(["time", "id", "event", "deliveries", "details"], rows, empty)


def _outcomes(view: Mapping[str, Any]) -> str:
    counts = Counter(delivery["delivery_status"] for delivery in view["deliveries"])
    return ", ".join(f"{count} {status}" for status, count in sorted(counts.items())) or "none"


def _print_line(view: Mapping[str, Any], as_json: bool) -> None:
    line = f"{output.local_time(view['timestamp'])}  {view['id'][:8]}  {view['event']:<18}  {summarize(view['data'])}"
    output.say(json.dumps(view) if as_json else line)


async def _open(operations: "Operations", event_id: str, as_json: bool) -> None:
    from mcp_hooks.events.callers import OPERATOR

    view = await operations.history.event(event_id)
    view["deliveries"] = await operations.deliveries.details(
        OPERATOR, [delivery["id"] for delivery in view["deliveries"]]
    )
    if as_json:
        return output.print_json(view)
    output.say(f"{view['event']}  {view['id']}  {output.local_time(view['timestamp'])}")
    output.say(textwrap.indent(output.readable_json(view["data"]), "  "))
    for delivery in view["deliveries"]:
        status = "failed, in the DLQ" if delivery["in_dlq"] else delivery["delivery_status"]
        due = f", due {output.local_time(delivery['next_attempt_at'])}" if delivery["next_attempt_at"] else ""
        output.say(f"\nDelivery {delivery['id']} to {delivery['subscription_id']}: {status}{due}")
        output.say(f"  at {delivery['sends_to']}")
        for attempt in delivery["attempts"]:
            outcome = attempt["error"] or f"acknowledged with {attempt['http_status'] or 'success'}"
            output.say(f"  {output.local_time(attempt['started_at'])}  {attempt['duration_ms']:>5} ms  {outcome}")
    return None if view["deliveries"] else output.say("\nNo subscription matched it, so it was sent nowhere.")
