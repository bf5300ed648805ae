"""`mcp-hooks notify`."""

import asyncio
import json
import os
import re

import pytest

from tests.support import eventually
from tests.support.hooked_agent import Agent

pytestmark = pytest.mark.anyio

CONFIG = '\ufeff{\r\n  // Mine.\r\n  "webhooks": [] // Also mine.\r\n}\r\n'.encode()
DOTENV = b"# Mine.\r\nOTHER='one\r\nNTFY_URL=two'\r\n"


@pytest.fixture
def notify(project):
    project.path.write_bytes(CONFIG)
    (project.folder / ".env").write_bytes(DOTENV)
    return lambda *arguments, **options: project.run("notify", *arguments, "--config", str(project.path), **options)


def files(project):
    return project.path.read_bytes(), (project.folder / ".env").read_bytes()


@pytest.mark.slow
async def test_phone_asks_sets_up_one_topic_and_off_gives_the_files_back(project, notify, ntfy):
    refused = await notify("phone", "--server", ntfy.url, stdin="n\n")
    assert (refused.returncode, files(project)) == (1, (CONFIG, DOTENV))
    assert f"{ntfy.url} will see" in refused.stdout and "can approve" in refused.stdout
    first = await notify("phone", "--server", f"{ntfy.url}/", stdin="y\n")
    ntfy.topic = re.search(rf"{ntfy.url}/(\w{{40}})\n", first.stdout)[1]
    assert "▀" in first.stdout and "This is a test" in ntfy.items()[0]["message"]
    config, dotenv = files(project)
    assert b"// Mine." in config and b"// Also mine." in config and ntfy.topic.encode() not in config
    assert dotenv == DOTENV + f"NTFY_URL={ntfy.url}/{ntfy.topic}\n".encode()

    again = await asyncio.gather(*(notify("phone", "--yes", "--server", ntfy.url) for _ in range(2)))
    assert ([each.returncode for each in again], files(project)) == ([0, 0], (config, dotenv))
    assert "are off" in (await notify("off")).stdout
    assert (files(project), await project.json("subscriptions", "list")) == ((CONFIG, DOTENV), [])


@pytest.mark.slow
async def test_a_failed_test_changes_nothing_and_a_token_works(project, notify, ntfy):
    token = ntfy.require_accounts()
    failed = await notify("phone", "--yes", "--server", ntfy.url)
    assert (failed.returncode, "--token" in failed.stderr, files(project)) == (1, True, (CONFIG, DOTENV))
    for server in ("ntfy.example.com", f"{ntfy.url}/?x=1", "http://user:password@127.0.0.1"):
        assert (await notify("phone", "--yes", "--server", server)).returncode == 2
    done = await notify("phone", "--yes", "--server", ntfy.url, "--token", token)
    assert done.returncode == 0, done.stderr
    assert token not in done.stdout + done.stderr + project.path.read_text()


@pytest.mark.slow
async def test_desktop_shows_an_agents_words_as_text(project, notify, daemons, monkeypatch):
    program, shown = project.folder / "bin/notify-send", project.folder / "shown"
    program.parent.mkdir()
    program.write_text(f'#!/bin/sh\nprintf "%s|" "$@" >> {shown}\n')
    program.chmod(0o755)
    monkeypatch.setenv("PATH", f"{program.parent}:{os.environ['PATH']}")
    assert (await notify("desktop")).returncode == 0
    assert "This is a test" in shown.read_text()
    await Agent(project, "codex").hook("Stop", last_assistant_message="--help <b>$(id)</b>")
    await eventually(lambda: "codex finished|--help &lt;b&gt;$(id)&lt;/b&gt;|" in shown.read_text())
    await notify("off")
    assert files(project) == (CONFIG, DOTENV)


async def test_anothers_subscriber_of_the_same_name_is_neither_replaced_nor_removed(project, notify, ntfy):
    theirs = {"webhooks": [{"name": "phone", "format": "slack", "url": ntfy.url, "events": "turn_end"}]}
    project.configure(**theirs)
    assert "Rename it first" in (await notify("phone", "--yes", "--server", ntfy.url)).stderr
    assert "No notifications" in (await notify("off")).stdout
    assert json.loads(project.path.read_text()) == theirs


async def test_the_users_own_topic_and_token_are_neither_used_nor_removed(project, notify, ntfy):
    theirs = f"NTFY_URL={ntfy.url}/alerts\nNTFY_TOKEN=tk_theirs\n".encode()
    (project.folder / ".env").write_bytes(theirs)
    assert ("No notifications" in (await notify("off")).stdout, files(project)) == (True, (CONFIG, theirs))
    done = await notify("phone", "--yes", "--server", ntfy.url, env={"NTFY_TOKEN": "tk_of_another_server"})
    config, dotenv = files(project)
    assert re.fullmatch(rf"PHONE_NTFY_URL={ntfy.url}/\w{{40}}\n", dotenv.removeprefix(theirs).decode()), done.stderr
    assert b"${PHONE_NTFY_URL}" in config and b"Authorization" not in config
    await notify("off")
    assert files(project) == (CONFIG, theirs)


@pytest.mark.slow
async def test_a_token_that_the_user_adds_for_something_else_stays(project, notify, ntfy):
    await notify("phone", "--yes", "--server", ntfy.url)
    (project.folder / ".env").write_bytes(files(project)[1] + b"NTFY_TOKEN=tk_theirs\n")
    assert (await notify("phone", "--yes", "--server", ntfy.url)).returncode == 0
    await notify("off")
    assert files(project) == (CONFIG, DOTENV + b"NTFY_TOKEN=tk_theirs\n")


@pytest.mark.slow
async def test_phone_is_not_set_up_where_its_buttons_would_be_refused(project, notify, ntfy):
    failed = await notify("phone", "--yes", "--server", ntfy.url, "--token", ntfy.require_accounts("read-only"))
    assert (failed.returncode, "write to *-answers" in failed.stderr, files(project)) == (1, True, (CONFIG, DOTENV))


@pytest.mark.slow
async def test_phone_says_that_its_subscriber_is_paused_or_disabled(project, notify, ntfy):
    await notify("phone", "--yes", "--server", ntfy.url)
    await project.run("subscriptions", "pause", "phone")
    assert "subscriptions resume phone" in (await notify("phone", "--yes", "--server", ntfy.url)).stderr
    project.configure(webhooks=[ntfy.subscriber(disabled=True)])
    assert "is disabled" in (await notify("phone", "--yes", "--server", ntfy.url)).stderr
