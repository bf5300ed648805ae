import subprocess
import sys

from tests.support.project import ROOT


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
