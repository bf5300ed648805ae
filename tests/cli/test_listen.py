"""`listen` shows a fresh install's events, and `install` leaves no webhook behind."""

import json
import signal
from pathlib import Path

import pytest

from mcp_hooks._util.user_config import user_config_file
from tests.support import agent_payloads
from tests.support.daemons import Daemons
from tests.support.project import ROOT, SECRET, webhook

pytestmark = pytest.mark.anyio


@pytest.mark.slow
async def test_the_first_steps_show_each_listener_the_agents_event_and_leave_nothing_behind(project, monkeypatch):
    monkeypatch.setenv("HOME", str(project.folder / "home"))
    project.path.write_text((ROOT / "mcp.config.json").read_text())  # The README's steps are taken in a clone.
    assert (await project.run("install", "claude-code")).returncode == 0

    async def run(command):
        stdin = json.dumps(agent_payloads.shell("claude-code", "before", command, use=command))
        assert (await project.run("hook", "claude-code", stdin=stdin, env=daemons.env)).stdout == ""

    with Daemons() as daemons:
        await run("ls earlier")
        async with (
            project.listening("listen", "--port", "0") as one,
            project.listening("listen", "--port", "0", "--json") as other,
        ):
            await run("ls now")
            assert "ls now" in await one.line()
            assert (await other.receive())["data"]["arguments"] == {"command": "ls now"}
            one.process.kill()
            other.process.send_signal(signal.SIGINT)
            assert await other.exited() == 0
    assert await project.json("subscriptions", "list", "--config", user_config_file()) == []
    assert json.loads((ROOT / "mcp.config.json").read_text())["webhooks"] == []


async def test_where_a_subscriber_points_at_it_each_event_is_printed_once_and_verified(project, receiver):
    receiver.stop()
    project.configure(webhooks=[webhook(receiver)])
    async with project.listening("listen", "--port", str(receiver.port), "--secret", SECRET) as listener:
        await project.emit(2)
        lines = [await listener.line(), await listener.line()]
        listener.process.terminate()
        assert await listener.process.stdout.read() == b""
    assert all("verified" in line for line in lines)


@pytest.mark.slow
async def test_install_takes_out_the_webhook_of_an_earlier_starter_and_keeps_the_rest(project, receiver, monkeypatch):
    monkeypatch.setenv("HOME", str(project.folder / "home"))
    starters = {"name": "local", "url": "http://127.0.0.1:8787/", "events": ["*"], "secret": "${MCP_HOOKS_SECRET}"}
    project.path = Path(user_config_file())
    project.path.parent.mkdir(parents=True)
    # Its backlog is made under another URL, so that this test can never send to that port.
    project.configure(webhooks=[webhook(receiver, name="local")])
    async with project.hooks(deliver=False) as hooks:
        await hooks.emit("test.tick")
    text = f'\ufeff// Mine\r\n{{"webhooks": [{json.dumps(starters)}, {json.dumps(webhook(receiver))}]}}\r\n'
    project.path.write_bytes(text.encode())

    assert "8787" in (await project.run("install", "codex", "--dry-run")).stdout
    assert project.path.read_bytes() == text.encode()
    assert "Took out the webhook 'local'" in (await project.run("install", "codex")).stderr
    kept = text.replace(f"{json.dumps(starters)},", "").removesuffix("}\r\n")
    assert project.path.read_bytes().startswith(kept.encode())
    assert [each["id"] for each in await project.json("subscriptions", "list", "--config", project.path)] == ["audit"]
