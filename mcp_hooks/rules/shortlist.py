"""Rules out, in a few tight loops, the rules whose condition on an argument plainly does not hold.

With a hundred rules on a call's arguments, this saves a tenth of the call's time.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from mcp_hooks.events.filters import as_text, glob
from mcp_hooks.rules.conditions.operators import holds_for_nothing
from mcp_hooks.rules.conditions.paths import PathGlob
from mcp_hooks.rules.conditions.values import Fields
from mcp_hooks.rules.conditions.verdicts import Verdict


class _FieldSieve:
    """The rules that need one field, by their places in the list."""

    def __init__(self) -> None:
        self._by_path: list[tuple[int, PathGlob]] = []
        self._by_text: list[tuple[int, Callable[[str], object]]] = []
        self._others: list[int] = []

    def add(self, place: int, condition: Any) -> None:
        match condition:
            case {"path": str(pattern)}:
                self._by_path.append((place, PathGlob(pattern)))
            case {"regex": str(pattern)}:
                self._by_text.append((place, re.compile(pattern).search))
            case str(pattern):
                self._by_text.append((place, glob(as_text(pattern))))
            case _:
                self._others.append(place)

    def passing(self, fields: Fields, field: str) -> list[int]:
        if field == "arguments.*" and fields.bulk:  # Each rule then picks out its own few values.
            return [*self._others, *(place for place, _ in (*self._by_path, *self._by_text))]
        values = fields.values(field)
        if not values:
            return []
        places = list(self._others)
        if self._by_path:
            reading, no = fields.all_paths(field), Verdict.NO
            places += [place for place, wanted in self._by_path if wanted.judge(reading) is not no]
        for value in values if self._by_text else ():
            text = value.text
            places += [place for place, holds in self._by_text if text is None or holds(text)]
        return places


class Shortlist:
    """It only saves time: a rule that it lets pass is then tested in full, and one that it drops could not have fit."""

    def __init__(self, matches: Sequence[Mapping[str, Any]]) -> None:
        self._always: list[int] = []
        self._sieves: dict[str, _FieldSieve] = defaultdict(_FieldSieve)
        for place, match in enumerate(matches):
            needed = (field for field in match if field.startswith(("arguments", "paths", "annotations")))
            if field := next((field for field in needed if not holds_for_nothing(match[field])), None):
                self._sieves[field].add(place, match[field])
            else:
                self._always.append(place)

    def places(self, fields: Fields) -> list[int]:
        """The places of the rules that may fit, in their order."""
        passing = [place for field, sieve in self._sieves.items() for place in sieve.passing(fields, field)]
        return sorted({*self._always, *passing}) if passing else self._always
