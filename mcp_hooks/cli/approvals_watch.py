"""`mcp-hooks approvals watch`: shows each request in a terminal, and takes one key."""

from typing import Any

from mcp_hooks._util.errors import HooksError
from mcp_hooks.approvals.views import View
from mcp_hooks.cli import output
from mcp_hooks.cli.keyboard import Keyboard
from mcp_hooks.console.arguments import Piece, flattened
from mcp_hooks.events.summary import summarize
from mcp_hooks.operations.bundle import Operations

_POLL_SECONDS = 0.25
_CALLS_BEFORE = 3


class ApprovalPrompt:
    """Asks the person at a terminal about one request after another, oldest first, until they quit."""

    def __init__(self, operations: Operations, keyboard: Keyboard, *, by: str, grant_seconds: int) -> None:
        self._operations = operations
        self._approvals = operations.approvals
        self._keyboard = keyboard
        self._by = by
        self._grant_seconds = grant_seconds
        self._skipped: set[str] = set()

    async def run(self) -> None:
        """Raises EOFError when the person quits."""
        while True:
            request = await self._next_request()
            await self._show(request)
            await self._keyboard.discard_until_quiet()
            try:
                output.say(await self._ask(request) + "\n")
            except HooksError as error:
                output.say(f"{error}\n")

    async def _next_request(self) -> View:
        has_said_so = False
        while True:
            for request in await self._approvals.pending():
                if request["id"] not in self._skipped:
                    return request
            if not has_said_so:
                output.say("Waiting for requests. Press q to quit.")
                has_said_so = True
            await self._key()

    async def _key(self) -> str | None:
        key = await self._keyboard.key(_POLL_SECONDS)
        if key == "q":
            raise EOFError
        return key

    async def _show(self, request: View) -> None:
        output.say(f"Request {request['id'][:8]}")
        output.print_fields(
            {
                "tool": request["tool"],
                "caller": request["caller"],
                "folder": request["cwd"],
                "rule": request["rule"],
                "why": request["rule_reason"],
            }
        )
        for call in reversed(await self._operations.calls.before(request["call_id"] or "", _CALLS_BEFORE)):
            summary = summarize({"tool": call["tool"], "arguments": call["arguments"]}, width=100)
            output.print_fields({"before": f"{summary} ({call['outcome']})"})
        for line in _argument_lines(request["arguments"]):
            output.say(line)
        if request["ran_before_at"]:
            output.say(f"The same call already ran at {output.local_time(request['ran_before_at'])}.")

    async def _ask(self, request: View) -> str:
        """Returns what came of the request."""
        keys = {"y": "approve once", "n": "deny"}
        if request["is_grantable"]:
            keys["g"] = f"allow in this conversation for {self._grant_seconds / 60:g} min"
        choices = "  ".join(f"[{key}] {meaning}" for key, meaning in (keys | {"s": "skip", "q": "quit"}).items())
        output.say(f"Run {' '.join(request['tool'].split())} ({request['id'][:8]})?  {choices}")
        while (key := await self._key()) not in keys:
            if key == "s":
                self._skipped.add(request["id"])
                return "Skipped. It stays open."
            current = await self._approvals.get(request["id"])
            if current["status"] != "pending":
                decider = f" It was decided by {current['decided_by']}." if current["decided_by"] else ""
                return f"The request is now {current['status']}.{decider}"
        await self._approvals.decide(
            request["id"],
            approve=key != "n",
            by=self._by,
            grant_seconds=self._grant_seconds if key == "g" else None,
            expected_status="pending",
        )
        if key == "g":
            return f"Allowed. To take that back: mcp-hooks approvals revoke {request['id'][:8]}"
        return "Approved." if key == "y" else "Denied."


def _argument_lines(arguments: Any) -> list[str]:
    """Each line of a value stands behind a bar, so that no value can pass for another argument or for our prompt."""
    lines = []
    for argument in flattened(arguments):
        lines.append(f"  {_spelt_out(argument.path)}{'' if argument.is_text else ' (JSON)'}:")
        lines += [f"    | {_spelt_out(line)}" for line in argument.lines]
    return lines


def _spelt_out(pieces: list[Piece]) -> str:
    return "".join(f"<{piece.text}>" if piece.hidden_name else piece.text for piece in pieces)
