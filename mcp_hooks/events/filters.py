"""Which events a subscription or a reader wants."""

import json
from collections.abc import Iterable, Mapping
from functools import lru_cache
from typing import Any

from mcp_hooks._util.globs import SCAN_COST, Glob, Steps, finish
from mcp_hooks._util.globs import is_glob as is_glob

MAX_PATTERN = 1000
"""Characters in a name or a glob."""
BUDGET = 250
"""The estimated microseconds of matching that one caller's filters may take without a pause."""


@lru_cache(maxsize=512)
def glob(pattern: str) -> Glob:
    """For patterns that have no `Filter` to keep them. A miss is cheap, because a glob is parsed on first use."""
    return Glob(pattern)


def event_names(value: str | Iterable[str]) -> list[str]:
    """Names as people type them: a list or one string, in any letter case and spacing."""
    text = value if isinstance(value, str) else ",".join(value)
    return list(dict.fromkeys(text.lower().replace(",", " ").replace(";", " ").split()))


def as_text(value: Any) -> str:
    """Values are compared as text, so that `true` and `"true"` choose the same events."""
    return json.dumps(value) if not isinstance(value, str) else value.lower() if value in ("True", "False") else value


def field_text(data: Any, path: str) -> str | None:
    """The text of the field at a dotted path, or None if there is none."""
    for key in path.split("."):
        if not isinstance(data, dict) or key not in data:
            return None
        data = data[key]
    return as_text(data)


class Filter:
    """Chooses events by type and by fields. Each test can say what it would cost, and can be run in steps."""

    def __init__(
        self,
        events: Iterable[str],
        match: Mapping[str, Any] | None = None,
        namespace: str | None = None,
        agent: str | None = None,
    ) -> None:
        self.events = list(events)
        self._types = [Glob(pattern) for pattern in self.events]
        self._wanted_types: dict[str, bool] = {}
        wanted = list((match or {}).items())
        wanted += [(path, value) for path, value in (("namespace", namespace), ("agent_id", agent)) if value]
        self._conditions = [
            (path, [Glob(as_text(choice)) for choice in (value if isinstance(value, list) else [value])])
            for path, value in wanted
        ]
        globs = [choice for _, choices in self._conditions for choice in choices]
        self._fixed_cost = sum(each.fixed_cost for each in globs) + sum(len(path) / 50 for path, _ in wanted)
        self._cost_per_character = sum(each.cost_per_character for each in globs) + len(wanted) * SCAN_COST
        self._type_fixed_cost = sum(each.fixed_cost for each in self._types)
        self._type_cost_per_character = sum(each.cost_per_character for each in self._types)

    def type_cost(self, name: str) -> float:
        """The estimated microseconds that `wants_type` takes. Its answers are remembered."""
        return 0 if name in self._wanted_types else self._type_fixed_cost + self._type_cost_per_character * len(name)

    def data_cost(self, characters: int) -> float:
        """The estimated microseconds that `wants_data` takes for data of this size."""
        return self._fixed_cost + self._cost_per_character * characters

    def wants_type(self, name: str) -> bool:
        return self._wanted_types[name] if name in self._wanted_types else finish(self.type_steps(name))

    def wants_data(self, data: Mapping[str, Any]) -> bool:
        return not self._conditions or finish(self.data_steps(data))

    def type_steps(self, name: str) -> Steps[bool]:
        if name not in self._wanted_types:
            self._wanted_types[name] = yield from _any_matches(self._types, name)
        return self._wanted_types[name]

    def data_steps(self, data: Mapping[str, Any]) -> Steps[bool]:
        for path, choices in self._conditions:
            yield
            text = field_text(data, path)
            if text is None or not (yield from _any_matches(choices, text)):
                return False
        return True

    def exact_condition(self) -> tuple[str, str] | None:
        """A field and the one value that it must have, by which many filters can be indexed."""
        for path, choices in self._conditions:
            if len(choices) == 1 and not is_glob(choices[0].pattern):
                return path, choices[0].pattern
        return None


def _any_matches(globs: Iterable[Glob], text: str) -> Steps[bool]:
    for each in globs:
        if (yield from each.steps(text)):
            return True
    return False
