import shutil
import subprocess
import sys

import pytest

from mcp_hooks.events.callers import OPERATOR
from tests.support.project import ROOT, SECRET, missing

RECEIVERS = ROOT / "examples/receivers"


@pytest.mark.slow
def test_the_demo_shows_each_of_its_steps():
    done = subprocess.run([sys.executable, ROOT / "examples/demo.py"], capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stderr
    for line in [
        "Your password has 13 characters",
        'receiver verified tool_call: notes_log_in {"user": "demo", "password": "[REDACTED]"}',
        "dead letter after 3 attempts: network: connection refused",
        'receiver verified tool_call: notes_log_in {"user": "night shift"',
        "receiver verified approval_requested: notes_write",
        "tool said: Wrote 'plan'.",
    ]:
        assert line in done.stdout


def receiver_command(language, folder):
    if language == "python":
        return [sys.executable, RECEIVERS / "receiver.py"]
    if not shutil.which(language):
        missing(f"needs {language}")
    if language == "node":
        return ["node", RECEIVERS / "receiver.mjs"]
    subprocess.run(["go", "build", "-o", folder / "receiver", RECEIVERS / "receiver.go"], check=True)
    return [folder / "receiver"]


@pytest.mark.anyio
@pytest.mark.parametrize("language", ["python", "node", "go"])
async def test_an_example_receiver_verifies_drops_repeats_and_acknowledges(project, language):
    program, *arguments = receiver_command(language, project.folder)
    formats, other = ["standard", "evokore", "ai-memory"], "whsec_b3RoZXItc2VjcmV0"
    async with project.listening(
        *arguments, program=program, env={"MCP_HOOKS_SECRET": SECRET, "PORT": "0"}
    ) as receiver:
        common = {"url": receiver.url, "require_ack": True, "retry_schedule": []}
        entries = [common | {"format": name, "events": f"test.{name}"} for name in formats]
        project.configure(
            webhooks=[entry | {"secret": secret} for entry in entries for secret in ([SECRET, other], other)]
        )
        async with project.hooks() as hooks:
            for name in formats:
                await hooks.emit(f"test.{name}", text="é 世界")
            await hooks.worker.drain()
            assert await hooks.deliveries.redeliver(OPERATOR, since="2020-01-01T00:00:00Z") == 6
            await hooks.worker.drain()
        receiver.process.terminate()
        handled = (await receiver.process.stdout.read()).decode().splitlines()
    assert hooks.stats.attempts == {"ack": 6, "http-401": 6}
    assert sorted(handled) == sorted(f"handled test.{name}" for name in formats)
