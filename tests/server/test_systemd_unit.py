"""The unit in `docs/production.md`: systemd accepts it, and its command starts and stops as it expects."""

import configparser
import re
import shutil
import subprocess
from pathlib import Path

import anyio
import pytest

from tests.support import eventually
from tests.support.project import COMMAND, ROOT, call, missing, plain, webhook

pytestmark = pytest.mark.anyio


def unit_for(project):
    [text] = re.findall(r"```ini\n(.*?)```", (ROOT / "docs/production.md").read_text(), re.DOTALL)
    places = {"/opt/mcp-hooks/bin/mcp-hooks": COMMAND, "/etc/mcp-hooks": project.folder}
    places["/var/lib/mcp-hooks"] = project.folder / "state"
    return re.sub("|".join(places), lambda found: str(places[found[0]]), text)


def test_systemd_finds_no_fault_in_it(project):
    if not shutil.which("systemd-analyze"):
        missing("needs systemd-analyze")
    unit = project.folder / "mcp-hooks.service"
    unit.write_text(unit_for(project))
    checked = subprocess.run(
        ["systemd-analyze", "verify", "--recursive-errors=no", unit], capture_output=True, text=True
    )
    assert (checked.returncode, unit.name in checked.stderr) == (0, False), checked.stderr


@pytest.mark.slow
async def test_its_command_finishes_a_call_when_stopped_and_writes_only_to_its_state_folder(project, receiver):
    project.configure(servers={"p": plain()}, webhooks=[webhook(receiver)], http={"port": 0})
    unit = configparser.ConfigParser()
    unit.read_string(unit_for(project))
    program, *arguments = unit["Service"]["ExecStart"].split()
    variables = dict(each.split("=") for each in unit["Service"]["Environment"].split())
    started, done = project.folder / "started", project.folder / "done"

    async with project.listening(*arguments, program=program, env=variables, cwd="/") as server:

        async def stop_during_the_call():
            await eventually(started.exists)
            server.process.terminate()
            done.touch()

        async with server.client(validate_tool_results=False) as client, anyio.create_task_group() as group:
            group.start_soon(stop_during_the_call)
            await call(client, "p_wait", until=str(done), mark=str(started))
        assert await server.exited() == 0  # Or `Restart=on-failure` would count a stop as a failure.
    assert [post.event for post in receiver.posts[-2:]] == ["tool_result", "session_end"]
    assert Path(variables["MCP_HOOKS_DB"]).exists() and not (project.folder / ".mcp-hooks").exists()
