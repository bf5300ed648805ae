"""Which events a subscription or a reader wants."""

import fnmatch
import json
import re
from collections.abc import Callable, Iterable, Mapping
from functools import lru_cache
from typing import Any

MAX_PATTERN = 1000
"""Characters in a name or a glob. A caller's glob is compiled on the event loop, where a long one would stall calls."""


def is_glob(pattern: str) -> bool:
    return any(sign in pattern for sign in "*?[")


@lru_cache(maxsize=4096)
def glob(pattern: str) -> Callable[[str], bool]:
    if not is_glob(pattern):
        return lambda text: text == pattern
    expression = re.compile(fnmatch.translate(pattern))
    return lambda text: text == pattern or expression.match(text) is not None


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
    def __init__(
        self,
        events: Iterable[str],
        match: Mapping[str, Any] | None = None,
        namespace: str | None = None,
        agent: str | None = None,
    ) -> None:
        self.events = list(events)
        self._types = [glob(pattern) for pattern in self.events]
        wanted = list((match or {}).items())
        wanted += [(path, value) for path, value in (("namespace", namespace), ("agent_id", agent)) if value]
        self._conditions = [
            (path, [as_text(choice) for choice in (value if isinstance(value, list) else [value])])
            for path, value in wanted
        ]

    def wants_type(self, name: str) -> bool:
        return any(test(name) for test in self._types)

    def wants_data(self, data: Mapping[str, Any]) -> bool:
        for path, choices in self._conditions:
            text = field_text(data, path)
            if text is None or not any(glob(choice)(text) for choice in choices):
                return False
        return True

    def exact_condition(self) -> tuple[str, str] | None:
        """A field and the one value that it must have, by which many filters can be indexed."""
        exact = ((path, choices[0]) for path, choices in self._conditions if len(choices) == 1)
        return next(((path, choice) for path, choice in exact if not is_glob(choice)), None)
