"""The released versions of mcp-hooks, taken from this repository's history and run as real processes."""

import os
import shutil
import subprocess
import sys

from tests.support import DEADLINE
from tests.support.project import ROOT, missing

RELEASES = {1: "eab8038", 13: "b3763f1"}
"""The commit that wrote each released database format."""


def unpack_release(folder, commit):
    """Put the released package into `folder`, and return the environment in which the command runs that package."""
    if not shutil.which("git"):
        missing("needs git, to read the released source")
    archive = subprocess.run(["git", "archive", commit, "mcp_hooks"], cwd=ROOT, capture_output=True)
    if archive.returncode != 0:
        missing(f"needs a clone whose history has the released commit {commit}")
    subprocess.run(["tar", "-x"], input=archive.stdout, cwd=folder, check=True)

    # If the installed package won over PYTHONPATH, a test would compare today's code with itself and always pass.
    env = {"PYTHONPATH": str(folder)}
    probe = [sys.executable, "-P", "-c", "import importlib.util as u; print(u.find_spec('mcp_hooks').origin)"]
    origin = subprocess.check_output(probe, env=os.environ | env, text=True, timeout=DEADLINE)
    assert origin.strip() == str(folder / "mcp_hooks/__init__.py")
    return env
