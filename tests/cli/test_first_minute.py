"""What a fresh install says, and what `status`, `rules test` and `rules packs` then tell."""

import json
import shlex
from pathlib import Path

import pytest

from mcp_hooks._util.user_config import user_config_file
from mcp_hooks.config.models.rules import PACKS
from tests.support.agent_reports import fire, shell
from tests.support.project import webhook
from tests.support.repositories import with_work_to_lose

pytestmark = pytest.mark.anyio


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    return tmp_path / "home"


@pytest.mark.slow
async def test_the_line_that_install_suggests_shows_a_question_and_status_finds_nothing_to_do(project, home):
    project.path.unlink()
    assert "install claude-code" in (await project.run("status")).stdout
    said = (await project.run("install", "claude-code")).stdout
    tried = await project.run(*shlex.split(said.partition("Nothing runs: ")[2])[1:])
    assert "require_approval" in tried.stdout and "files.delete-home-or-system" in tried.stdout

    shop = with_work_to_lose(home / "shop")
    judged = await project.json("rules", "test", "Bash", '{"command": "git reset --hard"}', "--cwd", str(shop))
    assert (judged["rule"], "src/cart.py" in judged["reason"]) == ("git.discard-changes", True)
    assert {each["pack"] for each in await project.json("rules", "packs")} == set(PACKS)

    status = await project.json("status")
    assert (status["packs"], status["problems"]) == (list(PACKS), [])
    assert [(each["client"], each["can_fire"]) for each in status["clients"]] == [("claude-code", True)]
    settings = home / ".claude/settings.json"
    settings.write_text(json.dumps(json.loads(settings.read_text()) | {"disableAllHooks": True}))
    done = await project.run("status")
    assert (done.returncode, "disableAllHooks" in done.stdout) == (1, True)


@pytest.mark.parametrize("command", [["install", "codex"], ["init", "--config", "CONFIG"]])
async def test_a_config_that_was_written_earlier_gains_the_packs_and_keeps_what_its_user_set(project, command):
    config = Path(user_config_file())
    config.parent.mkdir(parents=True)
    command = [str(config) if word == "CONFIG" else word for word in command]
    config.write_text('// Mine\n{"permissions": {"default": "allow", "rules": {}}}')
    assert (await project.run(*command)).returncode == 0
    assert [text in config.read_text() for text in ("// Mine", '"packs": "*"', '"ask_in_client": true')] == [True] * 3
    config.write_text(chosen := '{"permissions": {"packs": []}, "approvals": {"ask_in_client": false}}')
    await project.run(*command)
    assert config.read_text() == chosen


@pytest.mark.slow
async def test_each_problem_in_status_comes_with_a_command_that_works(project_on_each_engine, receivers):
    project, receiver = project_on_each_engine, receivers(lambda post: (500, {}))
    project.configure(
        webhooks=[webhook(receiver, ["tool_call"], retry_schedule=[])],
        permissions={"default": "require_approval"},
        approvals={"wait_seconds": 0},
    )
    async with project.hooks() as hooks:
        await fire(hooks, shell("make \x1b[2J"))
        await hooks.worker.drain()
    done = await project.run("status", "--json")
    status = json.loads(done.stdout)
    assert (done.returncode, len(status["waiting"]), status["database"]["bytes"] > 0) == (1, 1, True)
    assert "\x1b" not in (await project.run("status")).stdout
    commands = {tuple(words[1:3]): words[1:] for words in (shlex.split(each["command"]) for each in status["problems"])}
    for name in (("approvals", "approve"), ("dlq", "retry")):
        assert (await project.run(*commands[name])).returncode == 0
    status = json.loads((await project.run("status", "--json")).stdout)
    assert (status["waiting"], status["subscriptions"][0]["dlq_count"]) == ([], 0)
