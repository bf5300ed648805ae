"""The console's areas. Each is a module with its `PAGES` and its `ACTIONS`, by path."""

from starlette.requests import Request

from mcp_hooks._util.errors import HooksError
from mcp_hooks.console.areas import approvals, calls, conversations, deliveries, events, overview, subscriptions
from mcp_hooks.console.handlers import Action, Page, View
from mcp_hooks.events.callers import OPERATOR
from mcp_hooks.operations.bundle import Operations


async def badges(operations: Operations, *, is_admin: bool) -> dict[str, int]:
    counts = {"approvals": await operations.approvals.count_pending()}
    if not is_admin:
        return counts
    _, dead = await operations.deliveries.counts(OPERATOR)
    return counts | {"dlq": dead}


async def frame(operations: Operations, request: Request) -> View:
    """A page with no content, which is all that a background tab needs for its title."""
    return "base.html", {}


async def not_found(operations: Operations, request: Request) -> View:
    raise HooksError("The console has no such page.")


PAGES: dict[str, Page] = {
    **overview.PAGES,
    **conversations.PAGES,
    **calls.PAGES,
    **approvals.PAGES,
    **events.PAGES,
    **subscriptions.PAGES,
    **deliveries.PAGES,
    "/{rest:path}": not_found,
}
ACTIONS: dict[str, Action] = (
    calls.ACTIONS | approvals.ACTIONS | events.ACTIONS | subscriptions.ACTIONS | deliveries.ACTIONS
)


def pages(*, is_admin: bool) -> dict[str, Page]:
    """The pages that an admin, or else an approver, may see. A new area is closed to approvers."""
    return PAGES if is_admin else approvals.PAGES


def actions(*, is_admin: bool) -> dict[str, Action]:
    return ACTIONS if is_admin else approvals.APPROVER_ACTIONS
