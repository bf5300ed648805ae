"""`mcp-hooks subscriptions`: every caller's, and the config's."""

from typing import TYPE_CHECKING

import click

from mcp_hooks._util.errors import HooksError, suggest
from mcp_hooks.cli import output
from mcp_hooks.cli.common import json_option, with_operations, yes_option
from mcp_hooks.events.callers import OPERATOR
from mcp_hooks.events.summary import counted

if TYPE_CHECKING:
    from mcp_hooks.operations.bundle import Operations
    from mcp_hooks.operations.views import SubscriptionView

_id_argument = click.argument("given", metavar="ID")


async def find(operations: "Operations", given: str) -> "SubscriptionView":
    """Find a subscription by its id, or by a unique prefix of its id."""
    views = await operations.subscriptions.list(OPERATOR)
    found = [view for view in views if view["id"] == given] or [
        view for view in views if given and view["id"].startswith(given)
    ]
    if len(found) > 1:
        raise HooksError(f"{len(found)} subscriptions have an id that starts with '{given}'. Give more of it.")
    if not found:
        raise HooksError(f"There is no subscription '{given}'.{suggest(given, [view['id'] for view in views])}")
    return found[0]


@click.group()
def subscriptions() -> None:
    """List, test and change subscriptions."""


@subscriptions.command("list")
@json_option
@with_operations(check_key=False)
async def list_subscriptions(operations: "Operations", as_json: bool) -> None:
    """Show each subscription and its health."""
    from mcp_hooks.operations.views import health

    views = await operations.subscriptions.list(OPERATOR)
    if as_json:
        return output.print_json(views)
    rows = [
        (
            *(view["id"], health(view), view["url"], view["events"][:40]),
            *(view["created_by"], view["project"], output.local_time(view["created_at"])),
            *(view["dispatch_count"] - view["failure_count"], view["pending_count"], view["dlq_count"]),
            "; ".join(filter(None, [view["status_reason"] or view["backoff"], view["last_error"]])),
        )
        for view in views
    ]
    empty = "No subscriptions. Add one to `webhooks` in the config, or have the agent call memory_subscribe."
    columns = ["id", "status", "sends to", "events", "made by", "project", "made", "acked", "waiting", "dead", "why"]
    output.print_table(columns, rows, empty)
    if any(view["awaits_operator"] for view in views):
        click.echo("To let one that is held send: mcp-hooks subscriptions allow ID", err=True)
    return None


@subscriptions.command()
@_id_argument
@with_operations()
async def allow(operations: "Operations", given: str) -> None:
    """Let an agent's held subscription send, starting with what has queued."""
    view = await operations.subscriptions.allow((await find(operations, given))["id"])
    source = f" from {view['project']}" if view["project"] else ""
    waiting = counted(view["pending_count"], "delivery", "deliveries")
    output.say(f"Allowed {view['id']} to send {view['events']}{source} to {view['url']}, with {waiting} waiting.")


@subscriptions.command()
@_id_argument
@yes_option
@with_operations(check_key=False)
async def remove(operations: "Operations", given: str, yes: bool) -> None:
    """End a subscription. What waits is never sent, and what was sent stays on record."""
    view = await find(operations, given)
    if (unsent := view["pending_count"] + view["dlq_count"]) and not yes:
        output.confirm(
            f"Remove {view['id']}, and give up {counted(unsent, 'delivery', 'deliveries')} that never arrived?"
        )
    await operations.subscriptions.remove(OPERATOR, view["id"])
    output.say(f"Removed {view['id']}.")


@subscriptions.command()
@_id_argument
@with_operations()
async def pause(operations: "Operations", given: str) -> None:
    """Stop sending. Its events keep queueing."""
    view = await operations.subscriptions.update(OPERATOR, (await find(operations, given))["id"], paused=True)
    output.say(f"Paused {view['id']}. Its events queue until you resume it.")


@subscriptions.command()
@_id_argument
@with_operations()
async def resume(operations: "Operations", given: str) -> None:
    """Send again, starting with what has queued."""
    view = await operations.subscriptions.update(OPERATOR, (await find(operations, given))["id"], paused=False)
    if view["awaits_operator"]:
        raise HooksError(
            f"{view['id']} is held, not paused. To let it send: mcp-hooks subscriptions allow {view['id']}"
        )
    output.say(f"Resumed {view['id']}, with {counted(view['pending_count'], 'delivery', 'deliveries')} waiting.")


@subscriptions.command()
@_id_argument
@json_option
@with_operations()
async def rotate(operations: "Operations", given: str, as_json: bool) -> None:
    """Replace the secret of a subscription that an agent made, and print the new one."""
    view = await operations.subscriptions.update(OPERATOR, (await find(operations, given))["id"], rotate_secret=True)
    overlap = (
        "The old secret signs too, for 24 hours." if view["format"] == "standard" else "The old one no longer signs."
    )
    click.echo(f"The new secret is shown only now. {overlap}", err=True)
    output.print_json(view) if as_json else output.say(view["secret"])


@subscriptions.command()
@_id_argument
@json_option
@with_operations()
async def test(operations: "Operations", given: str, as_json: bool) -> None:
    """Send one ping now. Exits 1 if it is not acknowledged."""
    view = await find(operations, given)
    result = await operations.subscriptions.test(OPERATOR, view["id"])
    outcome = result["error"] or f"acknowledged with {result['http_status'] or 'success'}"
    output.print_json(result) if as_json else output.say(f"{view['url']}: {outcome} ({result['duration_ms']} ms)")
    if not result["ok"]:
        raise click.exceptions.Exit(1)
