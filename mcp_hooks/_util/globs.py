"""Globs with the meaning that `fnmatch` gives them, matched in short steps whose total cost is known beforehand.

Callers write globs, so no regular expression is used: compiling or running one can take seconds without a pause.
Every cost is a rough upper estimate in microseconds.
"""

from collections import defaultdict
from collections.abc import Generator
from dataclasses import dataclass
from functools import cached_property
from typing import TypeVar

T = TypeVar("T")
Steps = Generator[None, None, T]
"""A computation that yields wherever it may be paused, and returns its result."""

SCAN_COST = 0.005
"""The cost of each character that C code searches or serialises."""
_CHARACTERS_A_STEP = 200


def finish(steps: Steps[T]) -> T:
    """Run a computation to its end without pausing."""
    try:
        while True:
            next(steps)
    except StopIteration as end:
        result: T = end.value
        return result


def is_glob(pattern: str) -> bool:
    return "*" in pattern or "?" in pattern or "[" in pattern


class Glob:
    """One name or glob. A text that equals the pattern always matches it."""

    def __init__(self, pattern: str) -> None:
        self.pattern = pattern
        self._only_stars = "?" not in pattern and "[" not in pattern
        if self._only_stars:
            self.fixed_cost = 1 + pattern.count("*") / 5
            self.cost_per_character = SCAN_COST if pattern.count("*") > 1 else 0
        else:
            self.fixed_cost = 2 + len(pattern)
            self.cost_per_character = 0.1 + len(pattern) / 100

    def __call__(self, text: str) -> bool:
        return self._match_stars(text) if self._only_stars else finish(self.steps(text))

    def steps(self, text: str) -> Steps[bool]:
        yield
        if self._only_stars:
            return self._match_stars(text)
        return text == self.pattern or (yield from self._automaton.steps(text))

    @cached_property
    def _automaton(self) -> "_Automaton":
        return _Automaton(self.pattern)

    def _match_stars(self, text: str) -> bool:
        if "*" not in self.pattern:
            return text == self.pattern
        first, *middle, last = self.pattern.split("*")
        start, end = len(first), len(text) - len(last)
        if start > end or not text.startswith(first) or not text.endswith(last):
            return False
        for part in middle:
            found = text.find(part, start, end)
            if found < 0:
                return False
            start = found + len(part)
        return True


@dataclass(frozen=True)
class _CharacterSet:
    """What stands between `[` and `]`."""

    negated: bool
    ranges: set[tuple[str, str]]

    @classmethod
    def parse(cls, text: str) -> "_CharacterSet":
        members, ranges, index = text.removeprefix("!"), set(), 0
        while index < len(members):
            is_range = index + 2 < len(members) and members[index + 1] == "-"
            last = index + 2 if is_range else index
            ranges.add((members[index], members[last]))
            index = last + 1
        return cls(text.startswith("!"), ranges)

    def __contains__(self, character: str) -> bool:
        return any(low <= character <= high for low, high in self.ranges) != self.negated


class _Automaton:
    """The Shift-And algorithm. Bit n of the state says that the text so far can fill the pattern's first n places."""

    def __init__(self, pattern: str) -> None:
        self._literals: dict[str, int] = defaultdict(int)
        self._sets: list[tuple[_CharacterSet, int]] = []
        self._wildcards = self._stars = 0
        self._ascii_places: dict[str, int] = {}
        place, index = 1, 0
        while index < len(pattern):
            sign = pattern[index]
            index += 1
            if sign == "*":
                self._stars |= place
                continue
            place <<= 1
            # A set's first member may be `]`. A `[` that is never closed is an ordinary character.
            close = pattern.find("]", index + 1 + pattern.startswith("!", index)) if sign == "[" else -1
            if close >= 0:
                self._sets.append((_CharacterSet.parse(pattern[index:close]), place))
                index = close + 1
            elif sign == "?":
                self._wildcards |= place
            else:
                self._literals[sign] |= place
        self._last_place = place

    def steps(self, text: str) -> Steps[bool]:
        state, decided = 1, self._last_place & self._stars
        for count, character in enumerate(text, 1):
            places = self._ascii_places.get(character)
            if places is None or count % _CHARACTERS_A_STEP == 0:
                yield
                places = self._places_for(character)
            state = ((state << 1) & places) | (state & self._stars)
            if not state or state & decided:
                break
        return bool(state & self._last_place)

    def _places_for(self, character: str) -> int:
        places = self._wildcards | self._literals.get(character, 0)
        for members, place in self._sets:
            if character in members:
                places |= place
        if character.isascii():  # Remembering every character would let a text use up the memory.
            self._ascii_places[character] = places
        return places
