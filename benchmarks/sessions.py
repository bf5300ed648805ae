"""What eight agents' `hooks` servers cost, as `install` sets them up."""

import os
import re
import subprocess
import time
from pathlib import Path
from statistics import median

from benchmarks.bench import report
from tests.support.daemons import Daemons
from tests.support.pipeline import Pipeline

AGENTS = 8


def megabytes(pids, name):
    texts = [Path(f"/proc/{pid}/smaps_rollup").read_text() for pid in pids]
    return sum(int(re.search(rf"^{name}:\s+(\d+)", text, re.MULTILINE)[1]) for text in texts) / 1024


async def eight_agents(bench):
    for way, variables in [("relays", {"MCP_HOOKS_INSTALLED": "serve"}), ("whole servers", {})]:
        project, servers, starts = bench.project(), [], []
        project.configure(permissions={"packs": "*"})
        with Daemons() as daemons:
            hook = [project.serve[0], "hook", "codex", "--config", project.path]
            used = b'{"hook_event_name": "PreToolUse", "tool_name": "Bash", "tool_input": {"command": "ls"}}'
            subprocess.run(hook, input=used, env=os.environ | daemons.env, check=True)
            for _ in range(AGENTS):
                began = time.monotonic()
                options = {"env": os.environ | daemons.env | variables, "stderr": subprocess.DEVNULL}
                servers.append(await Pipeline.start(project.serve, **options))
                await servers[-1].request("tools/list", {})
                starts.append(time.monotonic() - began)
                for _ in range(20):
                    answer = await servers[-1].request("tools/call", {"name": "memory_list_subscriptions"})
                    assert not answer["result"].get("isError"), answer
            pids = [*daemons.pids(), *(server.process.pid for server in servers)]
            memory = (
                f"{megabytes(pids, 'Rss'):.0f} MB resident, {megabytes(pids, 'Pss'):.0f} MB with shared pages split"
            )
            report(f"{AGENTS} {way} and the background process", memory)
            report("their first `tools/list`", f"{median(starts):.2f} s (the first: {starts[0]:.2f} s)")
            for server in servers:
                await server.stop()
