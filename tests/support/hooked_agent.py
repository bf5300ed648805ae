"""Stands in for a coding agent: it runs the real hook command, which starts the real background process."""

import json
from contextlib import asynccontextmanager
from itertools import count

import pytest

from tests.support.daemons import Daemons
from tests.support.project import call

IN_TERMINAL = {"CLAUDE_CODE_SESSION_ATTENDED": "1"}


@pytest.fixture
def daemons(monkeypatch):
    with Daemons() as daemons:
        monkeypatch.setenv("XDG_RUNTIME_DIR", daemons.env["XDG_RUNTIME_DIR"])
        monkeypatch.delenv("CLAUDE_CODE_SESSION_ATTENDED", raising=False)
        yield daemons


class Agent:
    """Does what a coding agent does: it runs the hooks, and calls the MCP server between them."""

    def __init__(self, project, client, folder=None):
        self.project, self.client, self.folder = project, client, folder or project.folder
        self._uses = count()

    @asynccontextmanager
    async def running_hook(self, event, env=None, **fields):
        options = "--config", str(self.project.path), "--event", event
        async with self.project.start("hook", self.client, *options, env=env) as hook:
            sent = {"hook_event_name": event, "session_id": "s1", "cwd": str(self.folder), **fields}
            await hook.send(json.dumps(sent).encode())
            hook.process.stdin.close()
            yield hook

    async def hook(self, event, **options):
        async with self.running_hook(event, **options) as hook:
            return await answer_of(hook)

    async def subscribe(self, **arguments):
        await self.hook("PreToolUse", tool_name="mcp__hooks__memory_subscribe", tool_input=arguments, tool_use_id="s")
        async with self.project.client(cwd=self.folder, env=self.project.env) as server:
            return await call(server, "memory_subscribe", **arguments)

    async def told_after_a_tool(self):
        use = {"tool_name": "Bash", "tool_input": {"command": "ls"}, "tool_use_id": f"use {next(self._uses)}"}
        await self.hook("PreToolUse", **use)
        answer = await self.hook("PostToolUse", **use, tool_response="done")
        return answer.get("hookSpecificOutput", {}).get("additionalContext")

    async def state(self):
        [row] = await self.project.json("conversations")
        return row["state"]

    @asynccontextmanager
    async def at_prompt(self, command, **fields):
        """Yields the hook that runs beside the client's own prompt for a shell command."""
        use = {"tool_name": "Bash", "tool_input": {"command": command}, **fields}
        await self.hook("PreToolUse", **use, tool_use_id=command)
        async with self.running_hook("PermissionRequest", **use) as hook:
            yield hook

    async def ran(self, command):
        await self.hook("PostToolUse", tool_name="Bash", tool_input={"command": command}, tool_use_id=command)


async def answer_of(hook):
    assert await hook.exited() == 0, hook.stderr
    return json.loads(await hook.process.stdout.read() or "{}")
