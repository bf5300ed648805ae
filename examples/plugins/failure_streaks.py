"""Notices an agent that keeps failing at one tool, and keeps call counts that the agent can read.

Copy it into `plugins/` beside the config, and subscribe to `streaks.detected`, for example in a chat.
"""

from collections import Counter

from pydantic import BaseModel

name = "streaks"
version = "1.0.0"

THRESHOLD = 3


class Streak(BaseModel):
    tool: str
    failures: int
    last_error: str


def register(context):
    calls, failures, streaks = Counter(), Counter(), Counter()
    context.event("detected", f"A tool failed {THRESHOLD} times in a row for one agent.", Streak)

    @context.on("tool_result, tool_error")
    async def count(event):
        tool, failed = event.data["tool"], event.data["is_error"]
        key = event.data.get("agent_id"), tool
        calls[tool] += 1
        failures[tool] += failed
        streaks[key] = streaks[key] + 1 if failed else 0
        if streaks[key] == THRESHOLD:
            context.emit("detected", tool=tool, failures=THRESHOLD, last_error=event.data["error"])

    @context.tool(annotations={"readOnlyHint": True})
    async def tool_health(tool: str) -> dict[str, int]:
        """How often a tool was called since the server started, and how often it failed."""
        return {"calls": calls[tool], "failures": failures[tool]}

    @context.resource("streaks://failures", mime_type="application/json")
    async def failures_by_tool() -> dict[str, int]:
        """How often each tool has failed."""
        return dict(+failures)
