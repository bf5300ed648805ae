"""What the config's `results` block does: masks a result for the model, and makes a short copy for the event."""

import asyncio
from collections.abc import Sequence
from dataclasses import replace
from itertools import islice
from typing import Any

from mcp_hooks._util.event_size import CUT
from mcp_hooks._util.json import Json, to_json
from mcp_hooks._util.logs import log
from mcp_hooks.calls.call import Call
from mcp_hooks.calls.outcomes import Ran, Threw
from mcp_hooks.config import LiveConfig
from mcp_hooks.events.filters import glob
from mcp_hooks.redaction.bounds import STEPS, WHOLE, Bounds, bounds_for
from mcp_hooks.redaction.in_place import InPlaceRedaction
from mcp_hooks.redaction.redactor import Redactor

MAX_RECORDED_BYTES = 16 * 1024
# The first two steps leave room for one long text, and for a text that `structuredContent` repeats.
_RECORDED_STEPS = [Bounds(15_000, 1024), Bounds(7_500, 1024), *(step for step in STEPS if step.characters < 7_500)]
_NOT_RECORDED = ("_meta", "resultType")

_PROTOCOL_TOKENS = ("progressToken", "requestState")
_PROTOCOL_PARTS = ("content", "resource", "_meta", "params", "messages")
_SCHEMAS = ("requestedSchema", "tools")


def is_listed(call: Call, patterns: Sequence[str]) -> bool:
    return bool(patterns) and any(glob(pattern)(name) for pattern in patterns for name in call.names)


class ResultRedactor:
    """Masks the secrets in whatever the tools under `results.redact` answer."""

    def __init__(self, config: LiveConfig) -> None:
        self._config = config

    def covers(self, call: Call) -> bool:
        return is_listed(call, self._config.current.settings.results.redact)

    async def redacted(self, call: Call, outcome: Ran) -> Ran:
        """If masking fails, the outcome is an error that holds nothing of the result."""
        if not self.covers(call):
            return outcome
        try:
            masker = _Masker(self._config.current.redactor.for_tool(call.tool, call.route.server))
            if _is_large(outcome):
                return await asyncio.to_thread(masker.outcome, outcome)
            return masker.outcome(outcome)
        except Exception as error:
            # The exception's own text may quote the result.
            log.warning("A tool's result is withheld, because redacting it failed with %s.", type(error).__name__)
            return Threw(f"{call.tool} ran, but its result is withheld, because its secrets could not be masked.")


def _is_large(outcome: Ran) -> bool:
    if isinstance(outcome, Threw):
        return bounds_for([outcome.error, outcome.answer, getattr(outcome.answer, "data", None)]) is not WHOLE
    return bounds_for(outcome.result) is not WHOLE


class _Masker:
    """Goes through one answer, and tells the protocol's own parts from the tool's data."""

    def __init__(self, redactor: Redactor) -> None:
        self._is_secret = redactor.names.is_secret
        self._redaction = InPlaceRedaction(redactor)

    def outcome(self, outcome: Ran) -> Ran:
        if not isinstance(outcome, Threw):
            return replace(outcome, result=self._part(outcome.result))
        answer = outcome.answer
        answer = self._rpc_error(answer) if isinstance(answer, Exception) else self._part(answer)
        return replace(outcome, error=self._redaction.text(outcome.error), answer=answer)

    def _rpc_error(self, exception: Any) -> Any:
        """The SDK's exception holds the JSON-RPC error as `error`. This layer does not import the SDK."""
        error = exception.error
        masked = {"message": self._redaction.text(error.message), "data": self._redaction.value(error.data)}
        exception.error = error.model_copy(update=masked)
        exception.args = (masked["message"],)
        return exception

    def _part(self, part: Any) -> Any:
        """A result, a content block, a question for the client, or a list of those."""
        if isinstance(part, list):
            return [self._part(item) for item in part]
        if not isinstance(part, dict):
            return self._redaction.value(part)
        own: Json = {}
        is_question = "message" in part or "messages" in part
        for key, item in part.items():
            if key in _PROTOCOL_TOKENS or _is_media(part, key):
                own[key] = item
            elif key in _PROTOCOL_PARTS:
                own[key] = self._part(item)
            elif key in _SCHEMAS and is_question:
                own[key] = self._schema(item)
            elif key == "inputRequests" and isinstance(item, dict):
                own[key] = {name: self._part(question) for name, question in item.items()}
        data = self._redaction.value({key: item for key, item in part.items() if key not in own})
        masked_entries = iter(data.items())
        return dict((key, own[key]) if key in own else next(masked_entries) for key in part)

    def _schema(self, schema: Any, name: str = "") -> Any:
        """A form's field that is called `password` only describes one, so its type and title must stay."""
        if isinstance(schema, list):
            return [self._schema(item) for item in schema]
        if not isinstance(schema, dict):
            return self._redaction.value(schema)
        clean = {key: self._schema(item, key) for key, item in schema.items()}
        if "default" in clean and self._is_secret(name):
            del clean["default"]
        return clean


def _is_media(block: Json, key: str) -> bool:
    if key == "data":
        return block.get("type") in ("image", "audio")
    return key == "blob" and "uri" in block


def recorded_copy(call: Call, result: Json, redactor: Redactor) -> tuple[Any, bool]:
    """The result for `tool_result`, and whether it was cut."""
    redaction = redactor.begin()
    redaction.value(call.shown_arguments)  # A result may quote the secrets among the arguments.
    redaction.was_cut = False
    clean = redaction.answer({key: item for key, item in result.items() if key not in _NOT_RECORDED})
    copy = clean
    for bounds in _RECORDED_STEPS:
        # The event's own redaction comes after this one, and a mask may be longer than what it replaces.
        if _fits(copy) and _fits(redactor.begin().value(copy)):
            break
        copy = _cut(clean, bounds)
    return copy, redaction.was_cut or copy is not clean


def _fits(value: Any) -> bool:
    return len(to_json(value).encode(errors="replace")) <= MAX_RECORDED_BYTES


def _cut(value: Any, bounds: Bounds) -> Any:
    if isinstance(value, str) and len(value) > bounds.characters:
        return value[: bounds.characters] + CUT
    if isinstance(value, dict):
        return {_cut(key, bounds): _cut(item, bounds) for key, item in islice(value.items(), bounds.items)}
    if isinstance(value, list):
        return [_cut(item, bounds) for item in value[: bounds.items]]
    return value
