"""What an agent waits for before each tool: the whole life of a `mcp-hooks hook` process."""

import json
import os
import subprocess
import sys
import time
from statistics import median

from benchmarks.bench import report
from tests.support.daemons import Daemons
from tests.support.project import COMMAND

TURNS = 100


def timed(command, env, payload=b""):
    started = time.perf_counter()
    done = subprocess.run(command, input=payload, env=env, capture_output=True, check=True)
    seconds = time.perf_counter() - started
    assert not done.stdout + done.stderr, done
    return seconds


def before_a_command(number, folder):
    call = {"tool_name": "Bash", "tool_input": {"command": f"ls -l src/{number}"}, "tool_use_id": f"use-{number}"}
    return json.dumps({"hook_event_name": "PreToolUse", "session_id": "s", "cwd": str(folder), **call}).encode()


async def against_an_empty_python(bench):
    project = bench.project()
    rule = {"match": {"kind": "shell", "arguments.command": {"command": "git push*"}}, "action": "require_approval"}
    project.configure(**json.loads(project.path.read_text()), permissions={"rules": [rule]})
    hook = [COMMAND, "hook", "claude-code", "--config", project.path]
    empty, hooks = [], []
    with Daemons() as daemons:
        env = os.environ | daemons.env
        first = timed(hook, env, before_a_command("first", project.folder))
        for number in range(TURNS):
            empty.append(timed([sys.executable, "-c", ""], env))
            hooks.append(timed(hook, env, before_a_command(number, project.folder)))
        await bench.arrivals(TURNS + 1)
    result = f"{median(hooks) / median(empty):.2f} times ({median(hooks) * 1000:.0f} ms)"
    report("an agent's hook before a tool, against an empty Python's start", result)
    report("the first hook, which starts the background process", f"{first:.2f} s")
