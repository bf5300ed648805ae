"""The memory and the time that the command `export` takes on a large log."""

import subprocess
import sys
import time

from benchmarks import finding
from benchmarks.bench import report

# The command tells its own peak, since the system's figure for a child starts from this large process's size.
MEASURED_COMMAND = """
import atexit, pathlib, mcp_hooks.cli
atexit.register(lambda: print(pathlib.Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0]))
mcp_hooks.cli.main()
"""
RUNS = {
    "log.jsonl": ("JSON Lines", f"{finding.EVENTS:,} events"),
    "calls.csv": ("CSV, first building the whole index of calls", f"{finding.EVENTS // 2:,} calls"),
    "log.db": ("SQLite", f"{finding.EVENTS // 2:,} calls, {finding.EVENTS:,} events"),
}


async def every_format(bench):
    project, began = bench.project(), time.time() - finding.EVENTS * finding.SECONDS_APART - 1
    async with project.hooks(deliver=False) as hooks:
        await hooks.database.write(lambda tx: finding.load(tx, hooks.database.engine, began), wait=60)
    for name, (description, contents) in RUNS.items():
        file, start = project.folder / name, time.perf_counter()
        command = [sys.executable, "-P", "-c", MEASURED_COMMAND, "export", name]
        done = subprocess.run(command, cwd=project.folder, capture_output=True, text=True)
        assert done.returncode == 0 and contents in done.stdout, done.stdout + done.stderr
        kilobytes = done.stdout.splitlines()[-1]
        took = f"{time.perf_counter() - start:.0f} s, for a file of {file.stat().st_size / 1e6:,.0f} MB"
        report(f"exporting {finding.EVENTS:,} events as {description}", f"{int(kilobytes) / 1024:.0f} MB, {took}")
        file.unlink()
