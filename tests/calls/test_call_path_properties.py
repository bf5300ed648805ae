"""Whatever a client sends, an upstream runs only what was recorded and allowed, and an approval runs once."""

import json
import random
from collections import Counter

import pytest

from tests.servers import witnessed
from tests.servers.witnessed import ANSWER, again, literal, recorded, strict_json

pytestmark = pytest.mark.anyio

STEPS = 150
# The tool "roam" moves between the servers left and right, whose rules for it differ.
RULES = {"left_roam": "require_approval", "right_roam": "deny"}
GATED = ["old_gated", "new_gated", "old_gated_ask", "new_gated_ask", "roam", "gated_ask"]
TOOLS = [*GATED, "old_echo", "new_echo", "old_ask", "new_ask", "old_write", "new_write", "write", "OLD_WRITE"]
# There are few, so that calls often repeat, and some differ only in what Python's == ignores.
ARGUMENTS = [{}, {"n": 1}, {"n": True}, {"n": 1, "N": 2}, {"n": [1, "é"]}, {"stateless": True}]
ODD_FIELDS = [
    {"Name": "write"},
    {"NAME": "gated"},
    {"Arguments": {"unchecked": 1}},
    {"argument\N{LATIN SMALL LETTER LONG S}": {"unchecked": 2}},
    {"RequestState": "asked:once", "inputresponses": {"who": ANSWER}},
    {again("name"): "old_write"},
    {again("name"): "new_echo"},
    {again("arguments"): {"repeated": 1}},
    {"arguments": {"n": 1, again("n"): 2}},
    {"arguments": {"n": literal("1e999")}},
    {"arguments": {"n": literal("NaN")}},
    {"arguments": [1]},
    {"name": None},
    {"_meta": "text"},
    {"x-vendor": {"name": "write"}},
]


def identity(server, tool, arguments):
    """What a run, a record and an approval must agree on. A tool is named as its own server names it."""
    return server, tool.removeprefix(f"{server}_"), json.dumps(arguments, sort_keys=True)


class OddClient:
    """Takes seeded steps, each a few messages, and also plays the person who approves."""

    def __init__(self, project, client, hooks, seed):
        self._project, self._client, self._hooks = project, client, hooks
        self._random = random.Random(seed)
        self._continuations = []
        self.approved = Counter()

    async def step(self):
        weights = {
            self.plain_call: 2,
            self.approved_call: 3,
            self.odd_call: 4,
            self.odd_message: 2,
            self.reused_state: 3,
            self.change_listings: 1,
        }
        [action] = self._random.choices(list(weights), list(weights.values()))
        await action()

    def _params(self, tools=TOOLS):
        return {"name": self._random.choice(tools), "arguments": self._random.choice(ARGUMENTS)}

    async def _call(self, params, wrong_ways=2):
        """Send a call. If it asks for input, come back in up to `wrong_ways` wrong ways, and then in the right one."""
        result = (await self._client.request("tools/call", params)).get("result", {})
        if result.get("resultType") != "input_required":
            return
        answers = dict.fromkeys(result["inputRequests"], ANSWER)
        continuation = params | {"requestState": result["requestState"], "inputResponses": answers}
        self._continuations.append(continuation)
        for _ in range(self._random.randint(0, wrong_ways)):
            await self._call(self._altered(continuation), wrong_ways=0)
        await self._client.request("tools/call", continuation)

    def _altered(self, continuation):
        ticket, _, own_state = continuation["requestState"].partition(":")
        forged = f"mcp-hooks.{self._random.getrandbits(128):032x}:{own_state}"
        changes = [{"requestState": state} for state in (ticket, f"{ticket}:", f"{ticket}:other", own_state, forged)]
        changes += [{"inputResponses": {}}, {"inputResponses": {"other": ANSWER}}]
        changes += [{key: value} for key, value in self._params().items()]
        return continuation | self._random.choice(changes)

    async def plain_call(self):
        await self._call(self._params())

    async def _get_approved(self, params):
        await self._call(params)
        for request in await self._hooks.approvals.pending():
            if request["tool"] == params["name"]:
                await self._hooks.approvals.decide(request["id"], approve=True, by="test")
                self.approved[identity(request["server"], request["tool"], request["arguments"])] += 1

    async def honest_call(self, tool):
        params = {"name": tool, "arguments": {}}
        await self._get_approved(params)
        await self._call(params, wrong_ways=0)

    async def approved_call(self):
        params = self._params(GATED)
        await self._get_approved(params)
        if self._random.random() < 0.3:
            await self.change_listings()
        await self._call(params | self._random.choice([{}, {}, *self._random.sample(ODD_FIELDS, 1)]))
        await self._call(params)

    async def odd_call(self):
        await self._call(self._params() | self._random.choice(ODD_FIELDS))

    async def odd_message(self):
        """Send a message that may rightly get no answer."""
        params = self._client.with_envelope(self._params([*TOOLS, "gated", "echo"]))
        call = {"jsonrpc": "2.0", "method": "tools/call", "params": params}
        notification = call | {"method": "notifications/roots/list_changed"}
        messages = [
            call,
            call | {"id": None},
            call | {"method": "Tools/Call"},
            call | {"ID": "odd"},
            notification | {"Method": "tools/call"},
            notification | {again("method"): "tools/call"},
            [call | {"id": "in a batch"}],
        ]
        await self._client.send(self._random.choice(messages))

    async def reused_state(self):
        # A legacy client is never given a state, so it makes one up.
        made_up = self._params() | {"requestState": "mcp-hooks.0:asked:once", "inputResponses": {"who": ANSWER}}
        continuation = self._random.choice([made_up, *self._continuations[-5:]])
        await self._call(self._random.choice([continuation, self._altered(continuation)]))

    async def change_listings(self):
        for server in ("left", "right"):
            tools = self._random.sample(["roam", "gated_ask"], self._random.randrange(3))
            witnessed.set_listings(self._project, **{server: tools})
        await self._client.request("tools/list", {})


def runs(project):
    """How often each call was started, and how often it was resumed with an answer."""
    notes = [note for note in witnessed.witness_notes(project) if "step" in note]
    return Counter((note["step"], identity(note["server"], note["tool"], note["arguments"])) for note in notes)


def assert_only_allowed_calls_ran(project, approved):
    for (step, call), count in runs(project).items():
        server, tool, _ = call
        assert tool != "write" and (server, tool) != ("right", "roam"), f"The denied call {call} was {step}."
        if tool.startswith("gated") or tool == "roam":
            assert count <= approved[call], f"{call} was {step} {count} times on {approved[call]} approvals."


@pytest.mark.parametrize("transport", ["stdio", "http"])
async def test_an_upstream_runs_only_what_was_recorded_and_allowed_with_exactly_those_arguments(
    project, transport, era
):
    witnessed.configure(project, RULES)
    witnessed.set_listings(project, left=["roam", "gated_ask"])
    async with (
        witnessed.start(project, "serve", transport) as process,
        witnessed.connect(process, era) as client,
        project.hooks(deliver=False) as hooks,
    ):
        odd_client = OddClient(project, client, hooks, seed=f"{transport} {era}")
        for tool in GATED:  # These leave used approvals and states for the odd steps to try again.
            await odd_client.honest_call(tool)
        for step in range(1, STEPS + 1):
            await odd_client.step()
            if step % 10 == 0:  # A check at the end alone would let a later approval excuse an earlier run.
                assert_only_allowed_calls_ran(project, odd_client.approved)
        for tool in ("old_echo", "new_echo"):
            assert (await client.call(tool, {"last": True}))["result"]["content"][0]["text"] == '{"last": true}'
        calls = [event["data"] for event in await recorded(hooks, "tool_call")]

    assert_only_allowed_calls_ran(project, odd_client.approved)
    on_record = Counter(identity(data.get("server"), data["tool"], data["arguments"]) for data in calls)
    for (step, call), count in runs(project).items():
        assert count <= on_record[call], f"{call} was {step} {count} times, and recorded {on_record[call]} times."
    for note in witnessed.witness_notes(project):
        if "line" in note:
            strict_json(note["line"])
    assert "Traceback" not in project.stderr

    # A gateway that refused everything would pass the checks above.
    gated_runs = Counter(step for step, (_, tool, _) in runs(project).elements() if tool.startswith("gated"))
    assert gated_runs["started"] >= 15 and gated_runs["resumed"] >= 5, gated_runs
