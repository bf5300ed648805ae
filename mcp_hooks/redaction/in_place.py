"""Masks the secrets in a value that will still be used, and so must keep its size, shape and layout."""

import json
import re
import sys
from typing import Any

from mcp_hooks._util.json import to_json
from mcp_hooks.redaction.bounds import Bounds
from mcp_hooks.redaction.redactor import REDACTED, Redaction, Redactor

_JSON_SCALAR = re.compile(r'"(?:[^"\\]++|\\.)*+"|[^\s,:\[\]{}"]++')


class InPlaceRedaction(Redaction):
    """A redaction without bounds: nothing is cut, and what is masked keeps its JSON type.

    Its cost grows with the value, and it raises RecursionError for a value that is nested too deeply.
    """

    def __init__(self, redactor: Redactor) -> None:
        super().__init__(redactor, show_lengths=False)
        self._bounds = Bounds(sys.maxsize, sys.maxsize)
        self._is_inside_text = False

    def value(self, value: Any, depth: int = 0) -> Any:
        return self._copy(value, depth)

    def _copy(self, value: Any, depth: int) -> Any:
        if isinstance(value, dict):
            return self._mapping(value, depth)
        if isinstance(value, list | tuple):
            return self._sequence(value, depth)
        return self.text(value) if isinstance(value, str) else value

    def _mask(self, value: Any) -> Any:
        if isinstance(value, dict):
            clean: dict[str, Any] = {}
            for key, item in value.items():
                shown = self.name(key)
                clean[f"{shown} {len(clean)}" if shown in clean else shown] = self._mask(item)
            return clean
        if isinstance(value, list | tuple):
            return [self._mask(item) for item in value]
        if value is None or isinstance(value, bool) or value == "":
            return value
        self._taken.append(value)
        # No schema applies to JSON inside a text, so a number there can say plainly that it was masked.
        return REDACTED if isinstance(value, str) or self._is_inside_text else type(value)(0)

    def _embedded_json(self, text: str, depth: int, is_whole: bool) -> str | None:
        try:
            parsed = json.loads(text)
        except (ValueError, RecursionError):
            return None
        taken_before, was_inside_text = len(self._taken), self._is_inside_text
        self._is_inside_text = True
        clean = self._copy(parsed, depth)
        self._is_inside_text = was_inside_text
        if len(self._taken) == taken_before:
            return None
        return _in_layout_of(text, to_json(parsed), to_json(clean))


def _in_layout_of(text: str, before: str, after: str) -> str:
    """`text` with only those keys and values replaced that differ between its compact forms `before` and `after`."""
    old_scalars, new_scalars = _JSON_SCALAR.findall(before), _JSON_SCALAR.findall(after)
    if len(_JSON_SCALAR.findall(text)) != len(old_scalars):
        return after  # The text repeats a key, and the value that parsing dropped was never searched.
    pairs = zip(old_scalars, new_scalars, strict=True)

    def replacement(written: re.Match[str]) -> str:
        old, new = next(pairs)
        return written[0] if old == new else str(new)

    return _JSON_SCALAR.sub(replacement, text)
