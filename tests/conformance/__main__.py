"""Runs the official conformance suite in both eras.

The server scenarios run against the fixture server, directly and through `wrap --http`. The client authorization
scenarios run against `serve` and `login`.
"""

import argparse
import asyncio
import json
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.conformance import logins
from tests.conformance.exceptions import EXCEPTIONS
from tests.support.project import ROOT, Project

HERE = Path(__file__).parent
SUITE = HERE / "node_modules/@modelcontextprotocol/conformance/dist/index.js"
FIXTURE = str(ROOT / "tests/servers/fixture.py")
OLDEST_NODE = 22


def install():
    if not (shutil.which("node") and shutil.which("npm")):
        sys.exit(f"The conformance suite needs Node {OLDEST_NODE} or newer, with npm, on the PATH.")
    version = subprocess.check_output(["node", "--version"], text=True).strip()
    if int(version.removeprefix("v").partition(".")[0]) < OLDEST_NODE:
        sys.exit(f"The conformance suite needs Node {OLDEST_NODE} or newer, and the one on the PATH is {version}.")
    subprocess.run(["npm", "install", "--silent", "--no-package-lock", "--ignore-scripts"], cwd=HERE, check=True)


async def run_suite(url, version, folder):
    """Each scenario's checks."""
    command = ["node", SUITE, "server", "--url", url, "--requirements", version, "--output-dir", folder]
    done = await asyncio.to_thread(subprocess.run, command, capture_output=True, text=True)
    results = {
        re.sub(r"^server-|-\d{4}-\d\d-\d\dT.*", "", path.parent.name): json.loads(path.read_text())
        for path in sorted(folder.glob("*/checks.json"))
    }
    if not any(map(passes, results.values())):
        sys.exit(f"No scenario passed against {url}:\n{done.stdout[-2000:]}{done.stderr[-2000:]}")
    return results


def passes(checks):
    statuses = {check["status"] for check in checks}
    return "SUCCESS" in statuses and "FAILURE" not in statuses


def lost_checks(direct, wrapped):
    """Why a scenario that passes directly does less well wrapped. A check that only warns or is skipped counts too."""
    lost = _succeeded(direct) - _succeeded(wrapped)
    failed = {check["id"] for check in wrapped if check["status"] == "FAILURE"}
    messages = {check["id"]: check.get("errorMessage") or check["status"] for check in wrapped}
    return [f"{name}: {messages.get(name, 'did not run')}" for name in sorted(lost | failed)]


def _succeeded(checks):
    return {check["id"] for check in checks if check["status"] == "SUCCESS"}


def report(version, direct, wrapped):
    """Print the comparison, and return whether it is as it should be."""
    passing = [name for name, checks in direct.items() if passes(checks)]
    lost = {name: why for name in passing if (why := lost_checks(direct[name], wrapped.get(name, [])))}
    excepted = EXCEPTIONS[version]
    print(f"{version}: {len(direct)} scenarios, {len(passing)} pass directly, {len(passing) - len(lost)} also wrapped")
    print(f"  the fixture does not pass: {', '.join(name for name in direct if name not in passing) or 'none'}")
    for name, why in lost.items():
        print(f"  exception {name}: {excepted[name]}" if name in excepted else f"  FAILED {name}: {'; '.join(why)}")
    for name in excepted.keys() - lost.keys():
        print(f"  FAILED {name}: it is listed as an exception, but is none")
    return lost.keys() == excepted.keys()


async def compare(version, folder):
    project = Project(folder)
    async with project.listening(FIXTURE, "--port", "0", "test", program=sys.executable) as server:
        direct = await run_suite(f"{server.url}/test/mcp", version, folder / "direct")
    wrap = ["wrap", "--http", "--port", "0", "--config", project.path, "--", sys.executable, FIXTURE]
    async with project.listening(*wrap) as server:
        wrapped = await run_suite(f"{server.url}/mcp", version, folder / "wrapped")
    return report(version, direct, wrapped)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=["server", "login"])
    parser.add_argument("--version", choices=list(EXCEPTIONS))
    parser.add_argument("scenarios", nargs="*", help="With --only login: such as auth/scope-step-up")
    chosen = parser.parse_args()
    install()
    outcomes = []
    for version in [chosen.version] if chosen.version else EXCEPTIONS:
        with tempfile.TemporaryDirectory() as folder:
            if chosen.only != "login":
                outcomes.append(asyncio.run(compare(version, Path(folder))))
            if chosen.only != "server":
                outcomes.append(logins.report(SUITE, version, Path(folder), chosen.scenarios))
    sys.exit(0 if all(outcomes) else 1)


main()
