"""Errors that a user can cause, and help with wording them."""

from collections.abc import Iterable
from difflib import get_close_matches
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pydantic import ValidationError


class HooksError(Exception):
    """A failure whose message is a sentence fit to show to a person or a model."""


class ConfigError(HooksError):
    """The set-up is wrong in a way that must stop the start."""


class StoreError(HooksError):
    """The database is busy, full or out of reach."""


def nearest(name: str, known: Iterable[str], cutoff: float = 0.6) -> str | None:
    by_folded = {candidate.lower(): candidate for candidate in known}
    matches = get_close_matches(name[:100].lower(), by_folded, n=1, cutoff=cutoff)
    return by_folded[matches[0]] if matches else None


def suggest(name: str, known: Iterable[str], cutoff: float = 0.0) -> str:
    """The sentence that names the nearest known name, with a leading space, or nothing."""
    match = nearest(name, known, cutoff)
    return f" Did you mean '{match}'?" if match else ""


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
