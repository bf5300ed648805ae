"""Errors that a user can cause, and help with wording them."""

from collections.abc import Iterable
from difflib import SequenceMatcher, get_close_matches
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pydantic import ValidationError

_CLOSE = 0.75  # The share of two names that must be alike: one wrong letter in four.


class HooksError(Exception):
    """A failure whose message is a sentence fit to show to a person or a model."""


class ConfigError(HooksError):
    """A configuration error that must stop the process from starting."""


class StoreError(HooksError):
    """The database is busy, full or out of reach."""


def nearest(name: str, known: Iterable[str], cutoff: float = 0.6) -> str | None:
    by_folded = {candidate.lower(): candidate for candidate in known}
    matches = get_close_matches(name[:100].lower(), by_folded, n=1, cutoff=cutoff)
    return by_folded[matches[0]] if matches else None


def suggest(name: str, known: Iterable[str], cutoff: float = _CLOSE) -> str:
    """A "Did you mean" sentence with a leading space, or "". A `cutoff` below the default has no effect."""
    typed = name[:100].strip().lower()
    close = [candidate for candidate in known if _is_close(typed, candidate.lower(), max(cutoff, _CLOSE))]
    match = nearest(typed, close, cutoff=0)
    return f" Did you mean '{match}'?" if match else ""


def _is_close(typed: str, candidate: str, cutoff: float) -> bool:
    if sorted(typed) == sorted(candidate):  # In a short name, two swapped letters are most of it.
        return True
    if not _alike(typed, candidate, cutoff):
        return False
    # Shared words would make `fs_write_file` seem close to `fs_read_file`, so the words that differ must be alike too.
    typed_words, candidate_words = typed.split("_"), candidate.split("_")
    only_typed = "".join(word for word in typed_words if word not in candidate_words)
    only_candidate = "".join(word for word in candidate_words if word not in typed_words)
    if only_typed in only_candidate or only_candidate in only_typed or sorted(only_typed) == sorted(only_candidate):
        return True
    return _alike(only_typed, only_candidate, 0.65)


def _alike(first: str, second: str, cutoff: float) -> bool:
    matcher = SequenceMatcher(None, first, second)
    return matcher.quick_ratio() >= cutoff and matcher.ratio() >= cutoff


def explain(error: "ValidationError") -> str:
    """Name each bad field and its fault. The values are left out, because they may be secrets."""
    faults = []
    for fault in error.errors(include_input=False)[:10]:
        place = ".".join(str(part) for part in fault["loc"])
        message = "Input should be an object" if fault["type"] == "model_type" else fault["msg"]
        faults.append(f"{place}: " * bool(place) + message.removeprefix("Value error, ").rstrip("."))
    return "; ".join(faults).removesuffix(".") + ("" if faults[-1].endswith("?") else ".")


def describe(error: BaseException) -> str:
    """One line for an unexpected exception, looking inside exception groups."""
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    if isinstance(error, HooksError):
        return str(error)
    return f"{type(error).__name__}: {error}".removesuffix(": ")
