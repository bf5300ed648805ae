"""Which subscriptions a caller may see and change. Another caller's subscription appears not to exist."""

from collections.abc import Collection, Mapping
from typing import Any

from mcp_hooks._util.errors import HooksError
from mcp_hooks.events.callers import OPERATOR, Caller
from mcp_hooks.events.filters import glob
from mcp_hooks.events.models import BUILT_IN
from mcp_hooks.store.engine.database import Tx
from mcp_hooks.subscriptions.registry import Registry
from mcp_hooks.subscriptions.subscription import Subscription

DEFAULT_PAGE = 100
MAX_PAGE = 1000


def visible(registry: Registry, tx: Tx, caller: Caller) -> dict[str, Subscription]:
    return {
        subscription_id: subscription
        for subscription_id, subscription in registry.current(tx).by_id.items()
        if may_change(caller, subscription) or (subscription.kind == "config" and caller.sees_config)
    }


def may_change(caller: Caller, subscription: Subscription) -> bool:
    owner = subscription.owner
    is_in_reach = owner.project == caller.project or owner.every_project or not caller.is_kept_to_project
    return caller == OPERATOR or (owner.name == caller.name and is_in_reach)


def changeable(registry: Registry, tx: Tx, caller: Caller, subscription_id: str) -> Subscription:
    subscription = visible(registry, tx, caller).get(subscription_id)
    if subscription is None:
        raise HooksError(
            f"There is no subscription '{subscription_id[:100]}'. List the subscriptions to see their ids."
        )
    if not may_change(caller, subscription):
        raise HooksError(f"'{subscription_id}' is a subscriber of the config, which only the operator can change.")
    return subscription


def page_size(limit: int | None) -> int:
    if limit is not None and limit < 1:
        raise HooksError("limit must be 1 or more.")
    return min(limit or DEFAULT_PAGE, MAX_PAGE)


def position(cursor: str | None) -> int | None:
    if not cursor:
        return None
    if not (cursor.isascii() and cursor.isdigit() and len(cursor) < 19):
        raise HooksError("cursor is not one that an earlier page gave. Pass next_cursor unchanged, or leave it out.")
    return int(cursor)


def refuse_unreadable(
    caller: Caller, events: Collection[str], match: Mapping[str, Any], sources: Collection[str]
) -> None:
    """A filter that could never choose one of the caller's events is a mistake, and would only stay silent."""
    for name in () if caller.admin else events:
        if name in BUILT_IN and BUILT_IN[name].for_operator:
            raise HooksError(f"Only the operator gets '{name}' events.")
        if (source := name.partition(".")[0]) in sources and source not in caller.sources:
            raise HooksError(
                f"The source '{source}' is not shared with you. Ask the user to add "
                f'"{caller.project or caller.name}" to sources.{source}.share in the config.'
            )
    project = match.get("project")
    is_own_only = caller.is_kept_to_project and not any(
        model.shared and glob(pattern)(name) for pattern in events for name, model in BUILT_IN.items()
    )
    if is_own_only and isinstance(project, str) and not glob(project)(caller.project or ""):
        raise HooksError(f"You get only the events of your own project, {caller.project}. Leave project out of match.")
