"""What a coding agent's hook reports, handed straight to a runtime in this process."""

from mcp_hooks.agents.reports import HookReport
from mcp_hooks.events.callers import Caller


def shell(command="ls", **fields):
    usual = {"client": "claude-code", "stage": "before", "session_id": "s1", "cwd": "/project", "tool": "Bash"}
    return HookReport(**usual | {"kind": "shell", "arguments": {"command": command}} | fields)


def mcp(project, name, **fields):
    own = {"tool": f"mcp__hooks__{name}", "mcp_names": (name,), "kind": "mcp", "arguments": {}}
    return shell(**own | {"cwd": str(project.folder)} | fields)


async def fire(hooks, report, caller="local", is_local=True, seconds=10):
    return await hooks.agent_calls.handle(report, Caller(caller), is_local=is_local, seconds=seconds)
