"""Plugins that check calls, and that rules, hooks and plugins hold alike however mcp-hooks is run."""

import asyncio
import subprocess
import sys
from contextlib import asynccontextmanager

import pytest
from mcp import Client
from mcp.server import MCPServer

import mcp_hooks
from mcp_hooks.plugins import checks
from mcp_hooks.server.plugin_wiring import connect_plugins
from tests.support import eventually
from tests.support.outside_hooks import a_call, says
from tests.support.project import call, command_line, plain, refusal, webhook

pytestmark = pytest.mark.anyio

GATE = """
import asyncio, sys
from mcp_hooks import Deny, RequireApproval

def register(context):
    @context.tool
    def extra() -> str:
        return "extra"

    @context.before_call
    async def check(call):
        match call.arguments.get("word"):
            case "plugin": return Deny(f"Not for {call.caller}")
            case "ask": return RequireApproval("Look first")
            case "rewrite": call.arguments["word"] = "rewritten"
            case "assign": call.tool = "other"
            case "raise": raise ValueError(call.arguments["password"])
            case "exit": sys.exit(1)
            case "true": return True
            case "class": return Deny
            case "hang": await asyncio.Event().wait()
            case "hang quietly":
                try:
                    await asyncio.Event().wait()
                except asyncio.CancelledError:
                    return None
"""
BYSTANDER = "from pathlib import Path\nPath(__file__).with_name('ran').touch()\ndef register(context): pass"


def write(project, **sources):
    folder = project.folder / "plugins"
    folder.mkdir(exist_ok=True)
    for name, source in sources.items():
        (folder / f"{name}.py").write_text(source)
    return folder


def client_of(project, way):
    if way == "serve":
        return project.client()
    if way == "wrap":
        return project.client("wrap", "--config", str(project.path), "--", *command_line(plain()))
    server = MCPServer("host")
    mcp_hooks.attach(server, project.path)

    @server.tool()
    def echo(word: str) -> str:
        return word

    return Client(server)


@asynccontextmanager
async def gate_of(project):
    async with project.hooks(deliver=False) as hooks:
        loader = connect_plugins(hooks)
        await loader.reload()
        yield loader, lambda word, **more: hooks.gate.decide(a_call("echo", word=word, **more))


@pytest.mark.parametrize("way", ["serve", "wrap", "attach"])
async def test_a_rule_a_hook_and_a_plugin_hold_alike(project, receivers, way):
    audit, service = receivers(), receivers(lambda post: (200, says("deny", permissionDecisionReason="Hook says no")))
    rules = [
        {"name": "rule", "match": {"arguments.word": "rule"}, "action": "deny", "reason": "Rule says no"},
        {"name": "hook", "match": {"arguments.word": "hook"}, "hook": {"url": service.url}},
    ]
    project.configure(
        servers={"p": plain()}, permissions={"rules": rules}, approvals={"wait_seconds": 0}, webhooks=[webhook(audit)]
    )
    folder, echo = write(project, gate=GATE, bystander=BYSTANDER), "p_echo" if way == "serve" else "echo"
    reasons = {"plugin": "Not for local", "rule": "Rule says no", "hook": "Hook says no", "ask": "Look first"}
    async with client_of(project, way) as client:
        for word, reason in reasons.items():
            assert reason in await refusal(client, echo, word=word)
        answer = str(await call(client, echo, word="rewrite"))
        assert "rewrite" in answer
        assert "rewritten" not in answer
        offered = [tool.name for tool in (await client.list_tools()).tools]
        assert {post.data["rule"] for post in await audit.wait(3, "tool_error")} == {"rule", "hook", "plugin:gate"}
        if way == "serve":
            write(project, gate="def register(")
            assert (await call(client, "reload_plugins"))["errors"]
            assert "Not for local" in await refusal(client, echo, word="plugin")
    assert ("extra" in offered) == (way == "serve")
    assert (folder / "ran").exists()
    assert len(service.posts) == 1


async def test_a_check_that_misbehaves_denies(project, monkeypatch, caplog):
    monkeypatch.setattr(checks, "CHECK_SECONDS", 0.2)
    write(project, gate=GATE)
    async with gate_of(project) as (_, decide):
        for word in ("raise", "assign", "exit", "true", "class", "hang", "hang quietly"):
            decision = await decide(word, password="hunter22")
            assert (decision.action, decision.rule) == ("deny", "plugin:gate"), word
        assert (await decide("fine")).action == "allow"
    assert "ValueError: [REDACTED]" in caplog.text


async def test_a_check_cannot_soften_a_rule(project):
    project.configure(
        permissions={"rules": [{"match": {"arguments.word": "ask"}, "action": "deny"}], "default": "require_approval"}
    )
    write(project, gate=GATE)
    async with gate_of(project) as (_, decide):
        assert [(await decide(word)).action for word in ("ask", "fine", "plugin")] == [
            "deny",
            "require_approval",
            "deny",
        ]


async def test_checks_hold_during_and_after_a_failed_reload_until_their_file_is_removed(project):
    folder = write(project, gate=GATE)
    async with gate_of(project) as (loader, decide):
        write(
            project,
            gate=f"{BYSTANDER}\nimport time\nwhile Path(__file__).with_name('ran').exists(): time.sleep(0.01)\n1/0",
        )
        reloading = asyncio.create_task(loader.reload())
        await eventually((folder / "ran").exists)
        assert (await decide("plugin")).action == "deny"
        (folder / "ran").unlink()
        assert await reloading
        assert [(await decide(word)).action for word in ("plugin", "fine")] == ["deny", "allow"]
        (folder / "gate.py").unlink()
        await loader.reload()
        assert (await decide("plugin")).action == "allow"


async def test_a_plugin_whose_helper_names_before_call_and_does_not_load_denies_everything(project):
    write(project, gate="from _checking import register", _checking=GATE + "\n(")
    async with gate_of(project) as (loader, decide):
        decision = await decide("fine")
        assert (decision.action, decision.rule) == ("deny", "plugin:gate")
        write(project, _checking=GATE)
        assert await loader.reload() == []
        assert [(await decide(word)).action for word in ("plugin", "fine")] == ["deny", "allow"]


async def test_reload_plugins_still_runs_while_a_broken_plugin_denies_the_rest(project):
    write(project, gate=GATE + "\n(")
    async with project.client() as client:
        assert "did not load" in await refusal(client, "memory_list_subscriptions")
        write(project, gate=GATE)
        assert (await call(client, "reload_plugins"))["loaded"] == ["gate"]
        await call(client, "extra")


async def test_an_installed_plugin_is_loaded_whether_or_not_it_checks_calls(project, monkeypatch):
    site = project.folder / "site"
    for name, source in {"checking_package": GATE, "other_package": BYSTANDER}.items():
        (site / name).mkdir(parents=True)
        (site / name / "__init__.py").write_text(BYSTANDER)
        (site / name / "plugin.py").write_text(source)
        (info := site / f"{name}-1.dist-info").mkdir()
        (info / "METADATA").write_text(f"Name: {name}\nVersion: 1\n")
        (info / "entry_points.txt").write_text(f"[mcp_hooks.plugins]\n{name} = {name}.plugin\n")
    monkeypatch.syspath_prepend(site)
    async with gate_of(project) as (_, decide):
        assert (await decide("plugin")).rule == "plugin:checking_package"
    assert (site / "other_package/ran").exists()


def test_deny_and_require_approval_are_imported_without_the_sdk():
    program = "import sys; from mcp_hooks import Deny, RequireApproval; assert 'mcp' not in sys.modules"
    subprocess.run([sys.executable, "-c", program], check=True)
