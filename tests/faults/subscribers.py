"""Who subscribes in a run, and which calls each of them wants. A call is known by its label, which counts from 0."""

import base64
import hashlib
import sys
from dataclasses import dataclass

ATTEMPT_SECONDS = 2
MOST_ORDERED = 5000
"""The ordered subscriber is sent one event at a time, so in a large run its share comes to about this many."""
MOST_REFUSED = 20
SCHEDULE = [0.02, 0.05, 0.2, 0.5, 1, 2, 4, 8, 15, 30, 60]
"""Two minutes, which outlast any fault and the wait behind a backlog. So no delivery has a reason to be given up."""
HOPELESS_SCHEDULE = [0.02, 0.05]


@dataclass
class Subscriber:
    """One subscription, as the run expects it to behave."""

    name: str
    labels: range | None = None
    """The calls whose `tool_call` it wants. With None, it wants both events of every call."""
    is_ordered: bool = False
    is_refused: bool = False
    """Whether the receiver answers 500 to all of its posts, so that each delivery must end on record as failed."""
    subscription_id: str | None = None
    """For an agent's subscription. A subscriber in the config has its name as its id."""

    @property
    def id(self):
        return self.subscription_id or self.name

    def wants(self, event_type, label):
        if self.labels is None:
            return True
        return event_type == "tool_call" and label is not None and label in self.labels

    def settings(self, receiver_url, edits):
        """What the config and `memory_subscribe` both take. Each edit changes the URL, the secret and the timeout."""
        settings = {
            "url": f"{receiver_url}/{self.name}/{edits}",
            "secret": secret_after(edits),
            "timeout": timeout_after(edits),
            "retry_schedule": HOPELESS_SCHEDULE if self.is_refused else SCHEDULE,
            "ordered": self.is_ordered,
        }
        if self.labels is None:
            return settings | {"events": ["tool_call", "tool_result"]}
        return settings | {"events": ["tool_call"], "match": {f"arguments.{self.name}": True}}


def in_the_config(calls):
    """The subscribers that a run starts with, by name."""
    subscribers = [
        Subscriber("everything"),
        Subscriber("ordered", _share(calls, MOST_ORDERED), is_ordered=True),
        Subscriber("refused", _share(calls, MOST_REFUSED), is_refused=True),
    ]
    return {each.name: each for each in subscribers}


def arguments_for(label, subscribers):
    """A call's arguments, with a mark for each subscriber that wants only some calls and this one among them."""
    marks = {each.name: True for each in subscribers if each.labels is not None and label in each.labels}
    return {"text": str(label), **marks}


def secret_after(edits):
    return "whsec_" + base64.b64encode(hashlib.sha256(f"edit {edits}".encode()).digest()).decode()


def timeout_after(edits):
    return ATTEMPT_SECONDS + edits / 100


def _share(calls, most):
    return range(0, sys.maxsize, max(1, calls // most))
