"""The recipes of `docs/reacting.md`, so that the tests run what the manual shows."""

import hmac
import json
import re

import httpx2

from tests.support import DEADLINE
from tests.support.project import ROOT

GITHUB_SECRET = "the secret of the repository's webhook"
FAILED_RUN = {"action": "completed", "workflow_run": {"name": "Tests", "conclusion": "failure"}}


def blocks(heading):
    """The code blocks under a heading."""
    section = (ROOT / "docs/reacting.md").read_text().split(f"## {heading}\n")[1].split("\n## ")[0]
    return re.findall(r"```\w+\n(.*?)```", section, re.DOTALL)


def tool_calls(block):
    return [(name, json.loads(arguments)) for name, arguments in (line.split(" ", 1) for line in block.splitlines())]


def post_as_github(url, data=FAILED_RUN, *, delivery="1", secret=GITHUB_SECRET, source="ci"):
    body = data if isinstance(data, bytes) else json.dumps(data).encode()
    headers = {"X-GitHub-Event": "workflow_run", "X-GitHub-Delivery": delivery}
    headers["X-Hub-Signature-256"] = f"sha256={hmac.new(secret.encode(), body, 'sha256').hexdigest()}"
    return httpx2.post(f"{url}/sources/{source}", content=body, headers=headers, timeout=DEADLINE, trust_env=False)
