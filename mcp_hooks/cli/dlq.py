"""`mcp-hooks dlq`: deliveries whose every attempt failed."""

from typing import TYPE_CHECKING

import click

from mcp_hooks._util.errors import HooksError
from mcp_hooks.cli import output, progress
from mcp_hooks.cli.common import F, json_option, page_options, report_next_page, with_operations, yes_option
from mcp_hooks.cli.subscriptions import find
from mcp_hooks.events.callers import OPERATOR
from mcp_hooks.events.summary import counted

if TYPE_CHECKING:
    from mcp_hooks.operations.bundle import Operations

_subscription_option = click.option("--subscription", "-s", metavar="S", help="Only this subscription's.")


def _selection(command: F) -> F:
    ids = click.argument("ids", metavar="[ID]...", nargs=-1, type=click.IntRange(1, 2**62))
    everything = click.option("--all", "everything", is_flag=True, help="Every subscription's.")
    return ids(_subscription_option(everything(command)))


async def _select(
    operations: "Operations", ids: tuple[int, ...], subscription: str | None, everything: bool
) -> str | None:
    """Validate the selection. If a subscription was selected, return its full id."""
    if [bool(ids), bool(subscription), everything].count(True) != 1:
        raise click.UsageError("Give ids, --subscription or --all: exactly one of them.")
    failed = {
        each["id"]
        for each in await operations.deliveries.details(OPERATOR, list(ids))
        if each["delivery_status"] == "failed"
    }
    if unknown := [str(each) for each in ids if each not in failed]:
        raise HooksError(
            f"There is no dead letter {', '.join(unknown)}. Nothing was changed; see `mcp-hooks dlq list`."
        )
    return (await find(operations, subscription))["id"] if subscription else None


@click.group()
def dlq() -> None:
    """List, retry and purge dead letters."""


@dlq.command("list")
@_subscription_option
@page_options
@json_option
@with_operations()
async def list_dead_letters(
    operations: "Operations", subscription: str | None, limit: int, cursor: str | None, as_json: bool
) -> None:
    """Show dead letters, oldest first."""
    chosen = (await find(operations, subscription))["id"] if subscription else None
    letters, after = await operations.deliveries.dead_letters(OPERATOR, chosen, limit=limit, cursor=cursor)
    rows = [
        (
            *(each["id"], each["subscription_id"], each["event_type"], each["event_id"][:8], each["retry_count"]),
            *(output.local_time(each["last_failed_at"]), each["last_error"]),
        )
        for each in letters
    ]
    columns = ["id", "subscription", "event", "event id", "attempts", "gave up", "why"]
    output.print_json(letters) if as_json else output.print_table(columns, rows, "No dead letters.")
    report_next_page(after)
    if waiting := (await operations.deliveries.counts(OPERATOR, chosen))[0]:
        click.echo(f"Still waiting or being retried: {waiting:,}. See `mcp-hooks subscriptions list`.", err=True)


@dlq.command()
@_selection
@with_operations()
async def retry(operations: "Operations", ids: tuple[int, ...], subscription: str | None, everything: bool) -> None:
    """Queue dead letters again, with the same bodies and ids.

    With --subscription or --all, deliveries that are waiting for a retry become due too.
    """
    chosen = await _select(operations, ids, subscription, everything)
    with progress.bar("Queueing", (await operations.deliveries.counts(OPERATOR, chosen))[1]) as advance:
        queued = await operations.deliveries.redeliver(OPERATOR, chosen, ids=ids or None, progress=advance)
    output.say(f"Queued {counted(queued, 'delivery', 'deliveries')}.")
    if waiting := (await operations.deliveries.counts(OPERATOR, chosen))[0]:
        output.say(f"Waiting in all: {waiting:,}. If no server is running, `mcp-hooks worker --drain` sends them.")
    await operations.subscriptions.warn_of_pauses()


@dlq.command()
@_selection
@yes_option
@with_operations()
async def purge(
    operations: "Operations", ids: tuple[int, ...], subscription: str | None, everything: bool, yes: bool
) -> None:
    """Delete dead letters. They stay on record as failed until retention removes them."""
    chosen = await _select(operations, ids, subscription, everything)
    total = len(set(ids)) or (await operations.deliveries.counts(OPERATOR, chosen))[1]
    if total and not yes:
        output.confirm(f"Delete {counted(total, 'dead letter')}?")
    with progress.bar("Deleting", total) as advance:
        purged = await operations.deliveries.purge(OPERATOR, chosen, ids=ids or None, progress=advance)
    output.say(f"Deleted {counted(purged, 'dead letter')}.")
