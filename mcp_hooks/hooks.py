"""`Hooks`, the public face of the runtime."""

from collections.abc import Awaitable, Mapping
from typing import Any

from mcp_hooks.eventlog.emitter import Emitter


class Hooks:
    """Emits a host server's own events. `attach` returns one."""

    def __init__(self, emitter: Emitter) -> None:
        self._emitter = emitter

    def emit(self, event: str, data: Mapping[str, Any] | None = None, /, **fields: Any) -> Awaitable[None]:
        """Emit an event of your own, such as `emit("orders.shipped", order_id=7)`. It is redacted like any other.

        It may be called from any thread. Await the result to wait until the event is committed. An event emitted
        during a tool call belongs to that call's caller, and is committed before the answer in any case.
        """
        return self._emitter.emit(event, {**(data or {}), **fields})
