"""Runs the suite's client authorization scenarios against mcp-hooks' upstream side."""

import json
import shlex
import subprocess
import sys

import yaml

from tests.support.project import ROOT

EXTENSIONS = ["auth/client-credentials-basic"]
"""The scenarios that no version requires, but whose feature mcp-hooks has."""
TIMEOUT_MS = 90_000


def required(suite, version):
    listed = yaml.safe_load((suite.parents[1] / "requirements" / f"{version}.yaml").read_text())["client"]
    return [name for name in listed if name.startswith("auth/")]


def run_scenario(suite, version, name, folder):
    """The scenario's faults, warnings included, and the error that mcp-hooks gave its user, if any."""
    driver = shlex.join([sys.executable, "-m", "tests.conformance.login_driver", version])
    command = ["node", suite, "client", "--command", driver, "--scenario", name, "--spec-version", version, "--force"]
    command += ["--timeout", str(TIMEOUT_MS), "--output-dir", folder]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    checks = [check for path in folder.rglob("checks.json") for check in json.loads(path.read_text())]
    error = "".join(path.read_text() for path in folder.rglob("stderr.txt")).strip()
    faults = [
        f"{check['id']}: {check.get('errorMessage') or check['description']}"
        for check in checks
        if check["status"] in ("FAILURE", "WARNING")
    ]
    # Scenarios in which the client must refuse would also be passed by a driver that crashed.
    if done.returncode or "Traceback" in error or not any(check["status"] == "SUCCESS" for check in checks):
        faults.append(f"the suite exited with {done.returncode}: {error[-1000:] or done.stderr[-1000:]}")
    return faults, error


def report(suite, version, folder, only=()):
    """Run one version's scenarios one after another, print the result, and return whether all passed."""
    passed = {}
    for name in [*required(suite, version), *EXTENSIONS]:
        if not only or name in only:
            faults, error = run_scenario(suite, version, name, folder / name)
            passed[name] = not faults
            if faults:
                print(f"  FAILED {name}: {'; '.join(faults)}", flush=True)
            elif error:
                print(f"  {name} passes by refusing: {error}", flush=True)
    for kind, names in [("required", required(suite, version)), ("optional", EXTENSIONS)]:
        if outcomes := [passed[name] for name in names if name in passed]:
            print(f"{version}: {sum(outcomes)} of {len(outcomes)} {kind} authorization scenarios pass")
    return all(passed.values())
