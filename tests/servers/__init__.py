"""Servers to put behind the gateway, and a client's side of what they send unasked."""

import sys
from pathlib import Path

from mcp_types import CreateMessageResult, ElicitResult, ListRootsResult, Root, TextContent

FIXTURE = str(Path(__file__).with_name("fixture.py"))


def fixture(name="test", **entry):
    """A config entry for the fixture server on stdio."""
    return {"command": sys.executable, "args": [FIXTURE, name], **entry}


def fixtures_on_http(project, *names, port=0):
    return project.listening(FIXTURE, "--port", str(port), *names, program=sys.executable)


class User:
    """Answers a client's questions in its own name, and keeps what the client was asked and told."""

    def __init__(self, name="ada", root="file:///project"):
        self.name, self.root = name, root
        self.questions, self.logs, self.progress, self.notices = [], [], [], []

    @property
    def callbacks(self):
        return {
            "elicitation_callback": self.on_elicitation,
            "sampling_callback": self.on_sampling,
            "list_roots_callback": self.on_roots,
            "logging_callback": self.on_log,
            "message_handler": self.on_message,
        }

    async def on_elicitation(self, context, params):
        self.questions.append(params.message)
        return ElicitResult(action="accept", content={"name": self.name})

    async def on_sampling(self, context, params):
        self.questions.append(params.messages[0].content.text)
        return CreateMessageResult(role="assistant", content=TextContent(text=f"{self.name} says"), model="m")

    async def on_roots(self, context):
        return ListRootsResult(roots=[Root(uri=self.root)])

    async def on_log(self, params):
        self.logs.append((params.level, params.data))

    async def on_progress(self, progress, total, message):
        self.progress.append((progress, total, message))

    async def on_message(self, message):
        self.notices.append(
            (getattr(message, "method", message), getattr(getattr(message, "params", None), "uri", None))
        )
