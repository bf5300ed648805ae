"""What a coding agent's hook reports, handed straight to a runtime in this process."""

import time
from dataclasses import replace

from mcp_hooks.agents.clients import CLIENTS
from mcp_hooks.agents.reports import HookProcess, HookReport
from mcp_hooks.events.callers import Caller


def shell(command="ls", **fields):
    usual = {"client": "claude-code", "stage": "before", "session_id": "s1", "cwd": "/project", "tool": "Bash"}
    return HookReport(**usual | {"kind": "shell", "arguments": {"command": command}} | fields)


def mcp(project, name, **fields):
    own = {"tool": f"mcp__hooks__{name}", "mcp_names": (name,), "kind": "mcp", "arguments": {}}
    return shell(**own | {"cwd": str(project.folder)} | fields)


async def fire(hooks, report, caller="local", is_local=True, seconds=10):
    return await hooks.agent_calls.handle(report, Caller(caller), is_local=is_local, seconds=seconds)


class Story:
    """One conversation's hooks, by default each ten seconds after the one before."""

    def __init__(self, hooks, client="claude-code", session="s1", cwd="/code/shop"):
        self._hooks, self._client, self._at = hooks, client, time.time() - 300
        self.common = {"session_id": session, "cwd": cwd}
        self._uses = 0

    async def fire(self, event, seconds=10, **fields):
        self._at += seconds
        report = CLIENTS[self._client].read({"hook_event_name": event, **self.common, **fields})
        report = replace(report, hook=HookProcess(self._at, can_wait=event == "PermissionRequest"))
        return await self._hooks.agent_calls.handle(report, Caller("local", self._client), is_local=True, seconds=10)

    async def begin(self, tool, **arguments):
        """Returns the fields for the hook after the tool."""
        self._uses += 1
        use = {"tool_name": tool, "tool_input": arguments, "tool_use_id": str(self._uses)}
        await self.fire("PreToolUse", 1, **use)
        return use

    async def run(self, tool, response=None, **arguments):
        await self.fire(
            "PostToolUse", 1, **await self.begin(tool, **arguments), tool_response=response or {"exit_code": 0}
        )

    async def row(self):
        [row], _ = await self._hooks.operations.conversations.list(limit=5)
        return row

    async def events(self):
        events, _ = await self._hooks.history.events(types=["turn_start", "turn_end", "input_needed"])
        return [(event["event"], event["data"]) for event in events[::-1]]
