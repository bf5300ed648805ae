"""A real ntfy server on loopback, and what a phone does with it."""

import json
import os
import shutil
import socket
import subprocess
import time

import httpx2
import pytest

from tests.support import DEADLINE, eventually
from tests.support.project import ROOT, missing

EVENTS = ["approval_requested", "input_needed", "turn_end"]


class Ntfy:
    """It keeps its messages across a restart."""

    def __init__(self, folder):
        self._program = shutil.which("ntfy") or shutil.which("ntfy", path=ROOT / ".venv/ntfy/bin")
        if not self._program:
            missing("needs ntfy: micromamba create --prefix .venv/ntfy --channel conda-forge ntfy")
        with socket.create_server(("127.0.0.1", 0)) as free:
            self._address = f"127.0.0.1:{free.getsockname()[1]}"
        self.url = f"http://{self._address}"
        self.topic = "a-topic-for-the-tests"
        self.headers = {}
        self._folder = folder
        self._process = None
        self._http = httpx2.Client(trust_env=False, timeout=DEADLINE)
        self.settings = {"cache-file": str(folder / "ntfy.db"), "visitor-request-limit-burst": 1_000_000}

    def start(self):
        settings = self.settings | {"listen-http": self._address, "base-url": self.url}
        (self._folder / "ntfy.yml").write_text(json.dumps(settings))
        with (self._folder / "ntfy.log").open("a") as log:
            self._process = subprocess.Popen(self._command("serve"), stdout=log, stderr=log)
        deadline = time.monotonic() + DEADLINE
        while True:
            try:
                return self._http.get(f"{self.url}/v1/health")
            except httpx2.TransportError:
                assert time.monotonic() < deadline, (self._folder / "ntfy.log").read_text()
                time.sleep(0.02)

    def stop(self):
        if self._process:
            self._process.kill()
            self._process.wait()

    def close(self):
        self.stop()
        self._http.close()

    def require_accounts(self, others_may="deny-all"):
        """Restart so, and return the token of an account that may do everything."""
        self.stop()
        self.settings |= {"auth-file": str(self._folder / "users.db"), "auth-default-access": others_may}
        self.start()
        options = {"env": os.environ | {"NTFY_PASSWORD": "for-the-tests"}, "check": True, "capture_output": True}
        subprocess.run(self._command("user", "add", "--role=admin", "owner"), **options)
        said = subprocess.run(self._command("token", "add", "owner"), text=True, **options)
        token = next(word for word in (said.stdout + said.stderr).split() if word.startswith("tk_"))
        self.headers = {"Authorization": f"Bearer {token}"}
        return token

    def _command(self, name, *arguments):
        return [self._program, name, "--config", self._folder / "ntfy.yml", *arguments]

    def subscriber(self, **more):
        url = f"{self.url}/{self.topic}"
        return {"name": "phone", "format": "ntfy", "url": url, "approve": True, "events": EVENTS, **more}

    def items(self, kind="message"):
        lines = self._http.get(f"{self.url}/{self.topic}/json?poll=1", headers=self.headers).raise_for_status().text
        return [item for item in map(json.loads, lines.splitlines()) if item["event"] == kind]

    async def message(self, containing):
        """The first message that has this text in its title or body."""
        found = await eventually(
            lambda: [each for each in self.items() if containing in each["title"] + each["message"]]
        )
        return found[0]

    async def cleared(self, message):
        await eventually(
            lambda: message["sequence_id"] in [each["sequence_id"] for each in self.items("message_clear")]
        )

    def press(self, message, label, body=None):
        [button] = [action for action in message["actions"] if action["label"] == label]
        content = button["body"] if body is None else body
        self._http.post(button["url"], content=content, headers=button.get("headers")).raise_for_status()


def labels(message):
    return [action["label"] for action in message.get("actions", [])]


@pytest.fixture
def ntfy(tmp_path_factory):
    server = Ntfy(tmp_path_factory.mktemp("ntfy"))
    server.start()
    yield server
    server.close()
