"""Matches an event to subscriptions inside its commit, spending no more than a small budget on each caller."""

from collections import defaultdict
from collections.abc import Iterable

from mcp_hooks._util.globs import SCAN_COST
from mcp_hooks.events.callers import FROM_CLI, OPERATOR_OWNER, SOURCE_PREFIX
from mcp_hooks.events.event import Event
from mcp_hooks.events.filters import BUDGET, field_text
from mcp_hooks.events.models import is_about_poll
from mcp_hooks.store.tables.queue import Matches
from mcp_hooks.subscriptions.subscription import Subscription

_ABOUT_A_SUBSCRIPTION = ("delivery_failed", "subscription_failing", "subscription_recovered")
_INDEX_BUDGET = 10 * BUDGET  # An index is built once for each event type, so it may cost more than an event.


def may_receive(subscription: Subscription, event: Event) -> bool:
    """Whether the event may go to this subscription at all. None is told of its own failure, which could loop."""
    own_failure = event.type in _ABOUT_A_SUBSCRIPTION and event.data.get("subscription_id") == subscription.id
    # A conversation that heard of its own doings, or of others' waiting for news, would never come to rest.
    if (conversation := subscription.conversation) and (
        conversation in (event.data.get("conversation_id"), event.caused_in) or is_about_poll(event.data)
    ):
        return False
    return subscription.owner.receives(event.owner, event.project) and not own_failure


class _TypeIndex:
    """One owner's subscriptions to one event type, arranged so that those for another tool cost nothing."""

    def __init__(self, wanting: list[Subscription]) -> None:
        self.ids = [subscription.id for subscription in wanting]
        self._general: list[Subscription] = []
        self._exact: dict[str, dict[str | None, list[Subscription]]] = defaultdict(lambda: defaultdict(list))
        for subscription in wanting:
            if condition := subscription.filter.exact_condition():
                path, value = condition
                self._exact[path][value].append(subscription)
            else:
                self._general.append(subscription)

    def lookup_cost(self, characters: int) -> float:
        return len(self._exact) * (1 + characters * SCAN_COST)

    def candidates(self, event: Event) -> list[Subscription]:
        found = list(self._general)
        for path, by_value in self._exact.items():
            found += by_value.get(field_text(event.data, path), ())
        return found


class _Owner:
    """One owner's subscriptions. The operator's have no budget, since other processes may not declare them."""

    def __init__(self, name: str, subscriptions: list[Subscription]) -> None:
        self._name = name
        self._subscriptions = subscriptions
        self._has_budget = name != OPERATOR_OWNER
        self._indexes: dict[str, _TypeIndex] = {}

    def match(self, event: Event, matches: Matches) -> None:
        index = self._indexes.get(event.type) or self._build_index(event.type)
        if index is None:
            matches.postponed[self._name] = [each.id for each in self._subscriptions]
            return
        candidates = self._affordable_candidates(index, event)
        if candidates is None:
            matches.postponed[self._name] = index.ids
            return
        for each in candidates:
            if may_receive(each, event) and each.filter.wants_data(event.data):
                matches.wanted_by.append(each.id)

    def _build_index(self, event_type: str) -> _TypeIndex | None:
        """None while that costs too much. It gets cheap once the late matcher has tried the filters on this type."""
        if self._has_budget and sum(each.filter.type_cost(event_type) for each in self._subscriptions) > _INDEX_BUDGET:
            return None
        wanting = [each for each in self._subscriptions if each.filter.wants_type(event_type)]
        self._indexes[event_type] = _TypeIndex(wanting)
        return self._indexes[event_type]

    def _affordable_candidates(self, index: _TypeIndex, event: Event) -> list[Subscription] | None:
        if not self._has_budget:
            return index.candidates(event)
        characters = len(event.text)
        cost = index.lookup_cost(characters)
        if cost > BUDGET:
            return None
        candidates = index.candidates(event)
        for each in candidates:
            cost += each.filter.data_cost(characters)
            if cost > BUDGET:
                return None
        return candidates


class Index:
    """Subscriptions by owner, so that an event never meets the filters of a caller who may not receive it."""

    def __init__(self, subscriptions: Iterable[Subscription]) -> None:
        owned: dict[str, list[Subscription]] = defaultdict(list)
        for subscription in subscriptions:
            owned[subscription.owner.name].append(subscription)
        self._owners = {name: _Owner(name, theirs) for name, theirs in owned.items()}
        self._admins = [name for name, theirs in owned.items() if any(each.owner.admin for each in theirs)]

    def match(self, event: Event) -> Matches:
        matches = Matches()
        is_one_callers = event.owner is not None and not event.owner.startswith((FROM_CLI, SOURCE_PREFIX))
        names = dict.fromkeys([*self._admins, event.owner or ""]) if is_one_callers else self._owners
        for name in names:
            if name in self._owners:
                self._owners[name].match(event, matches)
        return matches
