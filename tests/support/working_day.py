"""Made-up agents in three projects, in every state, for the console's pages."""

from tests.support.agent_reports import Story

RULES = [
    {
        "name": "remote",
        "match": {"kind": "shell", "arguments.command": {"command": ["git push*", "npm publish*"]}},
        "action": "require_approval",
        "reason": "Others will see this.",
    },
    {"name": "billing", "match": {"kind": "write", "paths": {"path": "**/billing/**"}}, "action": "require_approval"},
    {"match": {"kind": "read", "paths": {"path": "**/.env"}}, "action": "deny", "reason": "Ask for the value instead."},
]
SETTINGS = {"permissions": {"rules": RULES}, "approvals": {"wait_seconds": 0}}
LONG_COMMAND = "pytest " + " ".join(f"tests/test_part_{number}.py" for number in range(30)) + " --the-very-end"
SAME_START = "0199b7c4-5e2a-7"


async def begin(hooks):
    """Returns the stories by the state in which each is left."""
    waiting = Story(hooks, session="7d1e4b02-93c5-4f7a-8a11-0c6f5d2e9b38", cwd="/code/shop")
    await waiting.fire("UserPromptSubmit")
    await waiting.run("Read", file_path="/code/shop/src/cart.py")
    await waiting.begin("Read", file_path="/code/shop/.env")
    await waiting.run("Edit", file_path="/code/shop/src/cart.py", old_string="a", new_string="b")
    await waiting.run("Bash", {"exit_code": 1}, command=LONG_COMMAND)
    await waiting.run("Write", file_path="/code/shop/tests/test_cart.py", content="...")
    await waiting.run("mcp__hooks__memory_list_subscriptions")
    await waiting.fire("Stop", last_assistant_message="The cart now rounds each line, and its tests pass.")
    await waiting.fire("UserPromptSubmit")
    await waiting.begin("Bash", command="git push origin fix-rounding")

    working = Story(hooks, "codex", f"{SAME_START}c31-b0d4-52a7e81f6c09", "/code/shop")
    await working.fire("UserPromptSubmit")
    await working.begin("Bash", command="npm run test:e2e -- checkout")

    idle = Story(hooks, "codex", f"{SAME_START}f88-9e13-7b40cd2a55e1", "/code/handbook")
    await idle.fire("UserPromptSubmit")
    await idle.run("Bash", command="make links")
    await idle.fire("Stop", last_assistant_message="I mended 14 broken links. Two pages still point to the old wiki.")

    ended = Story(hooks, session="c2a90f6e-1b7d-4e55-b3f8-6d0e47a1c923", cwd="/code/infra")
    await ended.fire("UserPromptSubmit")
    await ended.fire("StopFailure", last_assistant_message="API Error: rate limit reached")
    await ended.fire("SessionEnd")
    return {"waiting": waiting, "working": working, "idle": idle, "ended": ended}
