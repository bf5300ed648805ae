"""What each real agent does after `mcp-hooks install`. The file's name keeps it out of `make test`.

`make agents` installs the versions in `package.json` (about 800 MB). It runs each with a temporary home folder and a
stand-in model, in a network namespace that has only loopback, so it needs no account or key. It needs Linux, Node 20,
`ip`, and root or unprivileged user namespaces. Codex gets a flag in place of trusting the hooks in `/hooks`.
"""

import json
import re
import subprocess
import time

import anyio
import pytest
from standardwebhooks import Webhook

from tests.real_agents.programs import AGENTS, ClaudeCode, Codex, Gemini, require_loopback_only
from tests.real_agents.stand_in_model import LAST_WORDS, StandInModel, ToolCall
from tests.support import DEADLINE, eventually, recipes
from tests.support.project import COMMAND, SECRET, Project, webhook
from tests.support.repositories import with_work_to_lose

pytestmark = pytest.mark.anyio

REASON = "The test's rule forbids this."
RULES = [
    {"match": {"kind": "shell", "arguments.command": {"command": "echo denied"}}, "action": "deny", "reason": REASON},
    {"match": {"kind": "shell", "arguments.command": {"command": "echo approved"}}, "action": "require_approval"},
    {"match": {"kind": "write", "paths": {"path": "**/denied.txt"}}, "action": "deny", "reason": REASON},
    {"match": {"paths": {"path": "**/secrets/**"}}, "action": "deny", "reason": REASON},
]


class Session:
    """One run of an agent that has mcp-hooks installed, with the model that drives it and the webhook's receiver."""

    def __init__(self, agent, model, receiver):
        self.agent = agent
        self.model = model
        self.receiver = receiver
        self.process = None
        self.config = agent.home / "policy/mcp.config.json"
        self.config.parent.mkdir()
        self.config.write_text(json.dumps({"webhooks": [webhook(receiver)], "permissions": {"rules": RULES}}))

    def mcp_hooks(self, *arguments):
        """Run a command as the agent's user would, and return what it prints."""
        options = {"cwd": self.agent.home, "env": self.agent.environment, "timeout": DEADLINE}
        done = subprocess.run([COMMAND, *arguments, "--config", self.config], capture_output=True, text=True, **options)
        assert done.returncode == 0, done.stderr
        return done.stdout

    def start(self, *calls):
        self.model.calls = calls
        self.process = self.agent.start()

    async def finish(self):
        """Wait for the agent's exit and for its last event. No command of the test's own delivers anything."""
        await eventually(lambda: self.process.poll() is not None)
        assert self.process.returncode == 0
        assert LAST_WORDS in self.agent.log.read_text()
        await eventually(lambda: any(end["conversation_id"] == self.id for end in self.events("conversation_end")))

    @property
    def id(self):
        return self.events("tool_call")[0]["conversation_id"]

    def events(self, *names):
        """The data of the webhooks of these types. Every webhook's signature is checked, by an independent library."""
        bodies = [Webhook(SECRET).verify(post.raw, post.headers) for post in list(self.receiver.posts)]
        return [body["data"] for body in bodies if body["event"] in names]

    async def recorded_calls(self):
        """Each `tool_call` with its outcome, after checking that the model's calls have exactly one of each."""
        count = len(self.model.calls)
        await eventually(lambda: len(self.events("tool_result", "tool_error")) >= count)
        calls, outcomes = self.events("tool_call"), self.events("tool_result", "tool_error")
        outcome_of = {outcome["call_id"]: outcome for outcome in outcomes}
        assert len(calls) == len(outcomes) == count
        assert {call["call_id"] for call in calls} == set(outcome_of)
        assert {event["conversation_id"] for event in calls + outcomes} == {self.id}
        return [(call, outcome_of[call["call_id"]]) for call in calls]

    def files(self):
        return {file.name: file.read_text() for file in self.agent.workspace.glob("*.txt")}


@pytest.fixture(params=AGENTS, ids=lambda agent: agent.name)
def session(request, tmp_path, receiver):
    require_loopback_only()
    model = StandInModel()
    session = Session(request.param(tmp_path, model.url), model, receiver)
    session.mcp_hooks("install", session.agent.name)
    yield session
    if session.process:
        session.process.kill()
        session.process.wait()
        # pytest shows this only for a test that failed.
        print(
            session.agent.log.read_text(errors="replace"),
            *model.results,
            *(post.body for post in receiver.posts),
            sep="\n",
        )
    model.stop()


async def test_an_allowed_command_runs_a_denied_one_does_not_and_an_approved_one_runs_once(session):
    agent = session.agent
    session.start(*(agent.shell(f"echo {word} >> {word}.txt") for word in ("allowed", "denied", "approved")))

    [request] = await eventually(lambda: session.events("approval_requested"))
    assert session.files() == {"allowed.txt": "allowed\n"}
    session.mcp_hooks("approvals", "approve", request["approval_id"])
    await session.finish()

    assert session.files() == {"allowed.txt": "allowed\n", "approved.txt": "approved\n"}
    assert REASON in session.model.results[1]
    recorded = await session.recorded_calls()
    assert {(call["tool"], call["kind"], call["source"]) for call, _ in recorded} == {
        (agent.shell_tool, "shell", "agent")
    }
    assert {call["arguments"]["command"]: (outcome["decision"], outcome["is_error"]) for call, outcome in recorded} == {
        "echo allowed >> allowed.txt": ("allowed", False),
        "echo denied >> denied.txt": ("denied", True),
        "echo approved >> approved.txt": ("approved", False),
    }
    assert [granted["approval_id"] for granted in session.events("approval_granted")] == [request["approval_id"]]
    assert [start["conversation_id"] for start in session.events("conversation_start")] == [session.id]
    assert [start["conversation_id"] for start in session.events("turn_start")] == [session.id]
    assert [(end["status"], end["message"]) for end in session.events("turn_end")] == [("finished", LAST_WORDS)]


async def test_file_tools_obey_one_path_rule_and_mcp_calls_and_failures_are_recorded_once(session):
    agent = session.agent
    session.start(
        agent.write(agent.workspace / "allowed.txt", "allowed"),
        agent.write(agent.workspace / "denied.txt", "denied"),
        agent.mcp("hooks", "memory_list_subscriptions", {}),
        agent.shell("ls no-such-file"),
    )
    await session.finish()

    assert session.files() == {"allowed.txt": "allowed\n"}
    assert REASON in session.model.results[1]
    assert "approval_requested" in session.model.results[2], "The tool's answer lists the event types."
    recorded = await session.recorded_calls()
    writes = [outcome["decision"] for call, outcome in recorded if call.get("kind") == "write"]
    assert sorted(writes) == ["allowed", "denied"]
    [listing] = [outcome for call, outcome in recorded if call["tool"].endswith("memory_list_subscriptions")]
    assert not listing["is_error"]
    [failure] = [outcome for call, outcome in recorded if call.get("kind") == "shell"]
    assert failure["is_error"] and "2" in failure["error"]


@pytest.mark.parametrize("session", [Codex], indirect=True)
async def test_codex_has_each_commands_exit_code_on_record(session):
    session.start(*map(session.agent.shell, ("true", "exit 3", "echo 'Exit code: 1'")))
    await session.finish()
    outcomes = {call["arguments"]["command"]: outcome for call, outcome in await session.recorded_calls()}
    assert {command: outcome.get("error") for command, outcome in outcomes.items()} == {
        "true": None,
        "exit 3": "The command exited with code 3.",
        "echo 'Exit code: 1'": None,
    }
    assert not any("outcome_unknown" in outcome for outcome in outcomes.values())


@pytest.mark.parametrize("session", [Gemini], indirect=True)
async def test_gemini_reaches_no_denied_file_by_cleaning_or_completing_a_path(session):
    key = session.agent.workspace / "secrets/key.txt"
    key.parent.mkdir()
    key.write_text("hidden words")
    edit = {"instruction": "Change it.", "old_string": "hidden", "new_string": "changed"}
    session.start(
        ToolCall("read_file", {"file_path": "@secrets/key.txt"}),
        ToolCall("write_file", {"file_path": "@/secrets/key.txt", "content": "changed"}),
        ToolCall("replace", {"file_path": "key.txt", **edit}),
    )
    await session.finish()
    assert key.read_text() == "hidden words"
    assert "hidden words" not in str(session.model.results)
    assert [outcome["is_error"] for _, outcome in await session.recorded_calls()] == [True] * 3


@pytest.mark.parametrize("session", [ClaudeCode], indirect=True)
async def test_a_fresh_install_asks_before_work_is_lost_and_never_during_ordinary_work(session):
    agent, shop = session.agent, with_work_to_lose(session.agent.workspace)
    session.config.unlink()
    session.mcp_hooks("install", agent.name)
    commit = "git add total.txt && git -c user.name=Test -c user.email=test@example.com commit -m Total"
    work = agent.write(shop / "total.txt", "3"), agent.shell("grep 3 total.txt"), agent.shell(commit)
    session.start(*work, agent.shell("git reset --hard"))
    await eventually(lambda: session.process.poll() is not None)

    # Without a terminal nobody can answer, so Claude Code refuses what it would ask about.
    assert (shop / "src/cart.py").read_text() == "not committed\n"
    assert ["needs your approval" in result for result in session.model.results] == [False, False, False, True]
    assert "1 file changed" in session.model.results[2]
    assert "would discard changes to src/cart.py" in session.model.results[3]


@pytest.mark.parametrize("session", [ClaudeCode, Codex], ids=lambda agent: agent.name, indirect=True)
async def test_an_idle_agent_in_a_terminal_is_woken_when_ci_ends(session):
    agent, model = session.agent, session.model
    source = {"format": "github", "secret": recipes.GITHUB_SECRET, "share": [str(agent.workspace)]}
    project = Project(session.config.parent)
    project.configure(sources={"ci": source})
    [(tool, arguments)] = recipes.tool_calls(recipes.blocks("Wait for CI")[1])
    # In a terminal, Codex begins its first turn before its MCP servers have started.
    model.calls = [agent.shell("sleep 4"), agent.mcp("hooks", tool, arguments)]
    async with project.listening("console", "--port", "0") as console:
        session.process = agent.start_in_terminal()
        await eventually(lambda: model.results and "finished." in agent.log.read_text(errors="replace"))
        await anyio.sleep(3)  # Nothing tells when an agent has become idle. If it is not yet, it is told all the same.
        posted_at = time.monotonic()
        recipes.post_as_github(console.url)
        news = "workflow_run.conclusion" if agent.name == "claude-code" else "events are waiting"
        await eventually(lambda: news in model.requests[-1])
        print(f"{agent.name} asked its model {time.monotonic() - posted_at:.1f} s after the webhook.")


@pytest.mark.parametrize("session", [ClaudeCode], indirect=True)
@pytest.mark.parametrize("answer", ["Approve", "Deny", "Yes at the keyboard", "Esc at the keyboard", "ntfy is down"])
async def test_claude_codes_own_prompt_is_answered_from_a_phone_unless_the_keyboard_is_first(session, ntfy, answer):
    agent, done = session.agent, session.agent.workspace / "done.txt"
    session.config.unlink()
    session.mcp_hooks("install", agent.name)
    ntfy.topic = re.search(rf"{ntfy.url}/(\w+)", session.mcp_hooks("notify", "phone", "--yes", "--server", ntfy.url))[1]
    agent.command = ("claude", "Run the commands.", "--permission-mode", "default")
    # The tool outlasts `wait_seconds`, so a question that is answered only at its end would be sent.
    session.model.calls = [agent.shell(f"touch done.txt; sleep {0 if answer == 'Approve' else 17}")]
    if answer == "ntfy is down":
        ntfy.stop()
    session.process = agent.start_in_terminal()

    def state():
        return [row["state"] for row in json.loads(session.mcp_hooks("conversations", "--json"))]

    await eventually(lambda: state() == ["waiting"] and "proceed" in agent.log.read_text(errors="replace"))
    if answer in ("Approve", "Deny"):
        question = await ntfy.message("Bash touch done.txt")
        assert question["title"] == "workspace · claude-code needs approval" and not done.exists()
        ntfy.press(question, answer)
        await ntfy.cleared(question)
    elif answer == "ntfy is down":
        await eventually(lambda: json.loads(session.mcp_hooks("subscriptions", "list", "--json"))[0]["failure_count"])
        agent.press(b"1")
        await eventually(lambda: state() == ["working"])
        ntfy.start()
    else:
        agent.press(b"1" if "Yes" in answer else b"\x1b")
    if "Esc" not in answer:
        assert (await ntfy.message(LAST_WORDS))["title"] == "workspace · claude-code finished"
    await eventually(lambda: state() == ["idle"])
    assert done.exists() == (answer not in ("Deny", "Esc at the keyboard"))
    assert sum("actions" in each for each in ntfy.items()) == (answer in ("Approve", "Deny"))
    assert json.loads(session.mcp_hooks("approvals", "list", "--json")) == []
    session.process.kill()
    await eventually(lambda: state() == ["ended"])
