"""What is checked is what runs: seen from outside, by a client, an upstream and the event log."""

import asyncio
import json
import uuid
from contextlib import AsyncExitStack

import pytest
from mcp import Client
from mcp.server import MCPServer

import mcp_hooks
from tests.servers import witnessed
from tests.servers.witnessed import ANSWER, CAPABILITIES_KEY, ENVELOPE, VERSION_KEY, literal, recorded
from tests.support import eventually
from tests.support.project import ERAS, Project, call

pytestmark = pytest.mark.anyio

INVALID_PARAMS = -32602
LONG_S, KELVIN = "\N{LATIN SMALL LETTER LONG S}", "\N{KELVIN SIGN}"
EVERY_WAY = ["serve stdio legacy", "serve stdio modern", "serve http legacy", "serve http modern"]
WRAPPED = ["wrap stdio legacy", "wrap http modern"]
MODERN = ["serve stdio modern", "serve http modern"]
SETTLE = {"settle": True}


def through(*ways):
    """Run a test through each of these gateways, given as 'command transport era'."""
    return pytest.mark.parametrize("gateway", ways, indirect=True)


class Gateway:
    """One test's view of a shared process: what reached the upstreams, and what was recorded, since the test began."""

    def __init__(self, project, process, client, hooks, wrapped):
        self.project, self.process, self.client, self.hooks = project, process, client, hooks
        self._wrapped = wrapped
        self._earlier_notes = self._earlier_events = 0

    def name(self, tool):
        """The name under which a tool or prompt of the legacy upstream is offered."""
        return tool if self._wrapped else f"old_{tool}"

    async def forget_the_past(self):
        self._earlier_notes = len(witnessed.witness_notes(self.project))
        self._earlier_events = len(await recorded(self.hooks, "tool_call", "tool_result", "tool_error"))

    async def settle(self):
        """Once the upstreams have answered a call, they have also noted whatever was sent to them before it."""
        for tool in ["echo"] if self._wrapped else ["old_echo", "new_echo"]:
            assert "result" in await self.client.call(tool, SETTLE)

    def _notes(self):
        return witnessed.witness_notes(self.project)[self._earlier_notes :]

    def received(self, method):
        messages = [json.loads(note["line"]) for note in self._notes() if "line" in note]
        return [message for message in messages if message.get("method") == method]

    def runs(self):
        ran = [note for note in self._notes() if "step" in note and note["arguments"] != SETTLE]
        return [f"{note['step']} {note['server']}_{note['tool']}" for note in ran]

    async def events(self):
        events = (await recorded(self.hooks, "tool_call", "tool_result", "tool_error"))[self._earlier_events :]
        settling = {event["data"]["call_id"] for event in events if event["data"].get("arguments") == SETTLE}
        return [event for event in events if event["data"]["call_id"] not in settling]

    async def event_types(self):
        return [event["event"] for event in await self.events()]

    async def refused_call(self):
        """Check that the test's one call ran nowhere and left its two events, and give the data of its tool_call."""

        async def has_ended():
            return self.runs() or len(await self.events()) >= 2

        await eventually(has_ended)
        await self.settle()
        assert self.runs() == []
        assert await self.event_types() == ["tool_call", "tool_error"]
        began, failed = [event["data"] for event in await self.events()]
        assert (began["call_id"], began["tool"]) == (failed["call_id"], failed["tool"])
        assert isinstance(began["tool"], str)
        return began

    async def approve(self, arguments):
        async def requests():
            return [request for request in await self.hooks.approvals.pending() if request["arguments"] == arguments]

        [request] = await eventually(requests)
        await self.hooks.approvals.decide(request["id"], approve=True, by="test")

    async def approved_question(self, tool, **arguments):
        """Get a gated tool approved and started. Gives the params that rightly continue it after its question."""
        arguments["run"] = uuid.uuid4().int % 10**9
        assert needs_approval(await self.client.call(tool, arguments))
        await self.approve(arguments)
        await self.forget_the_past()
        asked = (await self.client.call(tool, arguments))["result"]
        answers = dict.fromkeys(asked["inputRequests"], ANSWER)
        return {"name": tool, "arguments": arguments, "requestState": asked["requestState"], "inputResponses": answers}


def text_of(answer):
    return "".join(block["text"] for block in answer.get("result", {}).get("content", []))


def needs_approval(answer):
    return "needs a person's approval" in text_of(answer)


def error_code(answer):
    return answer.get("error", {}).get("code")


def is_refusal(answer):
    return "error" in answer or answer["result"].get("isError") is True


@pytest.fixture(scope="module")
def anyio_backend():
    return "asyncio"


@pytest.fixture(scope="module")
async def shared_process(tmp_path_factory):
    """Starts each process when a test first needs it, and keeps it for the module, because a start is slow."""
    processes, clients = {}, {}

    async def get(command, transport, era):
        # A stdio process serves one era for life, and an HTTP one serves both.
        key = command, transport, era if transport == "stdio" else None
        if key not in processes:
            project = Project(tmp_path_factory.mktemp(command))
            witnessed.configure(project)
            processes[key] = project, await stack.enter_async_context(witnessed.start(project, command, transport))
        project, process = processes[key]
        if (key, era) not in clients:
            clients[key, era] = await stack.enter_async_context(witnessed.connect(process, era))
        return project, process, clients[key, era]

    async with AsyncExitStack() as stack:
        yield get


@pytest.fixture
async def gateway(request, shared_process):
    command, transport, era = request.param.split()
    project, process, client = await shared_process(command, transport, era)
    async with project.hooks(deliver=False) as hooks:
        gateway = Gateway(project, process, client, hooks, wrapped=command == "wrap")
        await gateway.forget_the_past()
        yield gateway


# A call is on record before it runs.


@through(*EVERY_WAY, *WRAPPED)
@pytest.mark.slow
async def test_a_running_upstream_tool_finds_its_tool_call_already_committed(gateway):
    arguments = {"database": str(gateway.project.database), "era": gateway.client.era}
    committed = json.loads(text_of(await gateway.client.call(gateway.name("peek"), arguments)))
    assert [data["tool"] for data in committed if data["arguments"] == arguments] == [gateway.name("peek")]


async def test_a_running_tool_of_the_host_finds_its_tool_call_already_committed(project, era):
    mcp_hooks.attach(server := MCPServer("host", log_level=None), project.path)

    @server.tool()
    async def peek(n: int) -> list[int]:
        # This tool never yields to the event loop, so a commit that is only scheduled cannot happen meanwhile.
        with project.sqlite() as database:
            rows = database.execute("SELECT data FROM events WHERE type = 'tool_call'").fetchall()
        return sorted(json.loads(data)["arguments"]["n"] for (data,) in rows)

    async with Client(server, mode=ERAS[era]) as client:
        for n in range(3):
            assert await call(client, "peek", n=n) == {"result": list(range(n + 1))}


# Requests without an id.


@through(*EVERY_WAY, *WRAPPED)
@pytest.mark.parametrize("tool", ["write", "echo"])
async def test_a_call_without_an_id_reaches_no_upstream_and_is_recorded(gateway, tool):
    await gateway.client.notify("tools/call", {"name": gateway.name(tool), "arguments": {"n": 1}})
    began = await gateway.refused_call()
    assert (began["tool"], began["arguments"]) == (gateway.name(tool), {"n": 1})


@through("serve stdio legacy", "wrap stdio legacy")
async def test_other_requests_without_an_id_are_dropped_but_notifications_still_pass(gateway):
    await gateway.client.notify("resources/read", {"uri": "old://page"})
    await gateway.client.notify("prompts/get", {"name": gateway.name("greeting")})
    notifications = ["notifications/roots/list_changed", "notifications/vendor/tick", "vendor/tock"]
    for method in notifications:
        await gateway.client.notify(method, {"n": 1})
    await eventually(lambda: all(map(gateway.received, notifications)))
    await gateway.settle()
    assert gateway.received("resources/read") + gateway.received("prompts/get") == []
    assert [message["params"] for message in gateway.received("vendor/tock")] == [{"n": 1}]


# Other letter cases.


@through(*WRAPPED)
@pytest.mark.parametrize("method", ["Tools/Call", f"tool{LONG_S}/call"], ids=["capitals", "folded"])
async def test_wrap_refuses_and_records_tools_call_in_another_letter_case(gateway, method):
    if gateway.process.url and not method.isascii():
        method = "TOOLS/CALL"  # The header that repeats the method takes only ASCII.
    assert "error" in await gateway.client.request(method, {"name": "write", "arguments": {}})
    assert (await gateway.refused_call())["tool"] == "write"


@through("wrap stdio legacy")
async def test_wrap_refuses_and_records_tools_call_in_another_letter_case_without_an_id(gateway):
    await gateway.client.notify("TOOLS/CALL", {"name": "write", "arguments": {}})
    assert (await gateway.refused_call())["tool"] == "write"


@through(*WRAPPED)
async def test_wrap_refuses_a_listed_tool_in_another_letter_case_but_passes_other_unlisted_names(gateway):
    for tool in ("WRITE", "Gated", "Echo"):
        await gateway.forget_the_past()
        assert is_refusal(await gateway.client.call(tool, {}))
        await gateway.refused_call()
    assert not is_refusal(await gateway.client.call("unlisted", {}))
    assert gateway.runs() == ["started old_unlisted"]


@through(*EVERY_WAY, *WRAPPED)
async def test_a_key_of_a_call_in_another_letter_case_is_refused_and_recorded(gateway):
    for key, value in {
        "Name": "write",
        "ARGUMENTS": {"n": 2},
        f"argument{LONG_S}": {"n": 2},
        "requeststate": "asked:once",
        "InputResponses": {"who": ANSWER},
        "_Meta": {},
        "Task": {},
        f"tas{KELVIN}": {},
    }.items():
        await gateway.forget_the_past()
        answer = await gateway.client.call(gateway.name("echo"), {"n": 1}, **{key: value})
        assert (key, gateway.runs(), error_code(answer)) == (key, [], INVALID_PARAMS)
        await gateway.refused_call()


@through(*EVERY_WAY, *WRAPPED)
async def test_a_prompts_name_or_a_resources_uri_in_another_letter_case_is_refused(gateway):
    for method, params, variant in [
        ("prompts/get", {"name": gateway.name("greeting")}, {"NAME": "other"}),
        ("resources/read", {"uri": "old://page"}, {"Uri": "old://other"}),
    ]:
        assert error_code(await gateway.client.request(method, params | variant)) == INVALID_PARAMS
        assert "result" in await gateway.client.request(method, params)
        assert len(gateway.received(method)) == 1


@through(*EVERY_WAY, *WRAPPED)
async def test_unknown_fields_and_arguments_in_any_letter_case_reach_the_upstream(gateway):
    arguments, unknown = {"name": "a", "Name": "b", "Arguments": {}}, {"x-vendor": {"Name": 1}, "names": ["write"]}
    meta = (ENVELOPE if gateway.client.era == "modern" else {}) | {"vendor/trace": "t"}
    assert not is_refusal(await gateway.client.call(gateway.name("echo"), arguments, _meta=meta, **unknown))
    [forwarded] = gateway.received("tools/call")
    assert forwarded["params"] == {"name": "echo", "arguments": arguments, "_meta": {"vendor/trace": "t"}, **unknown}


# Malformed calls.

NAMELESS = {
    "no params": None,
    "params a list": ["old_echo"],
    "params a string": "old_echo",
    "no name": {"arguments": {"n": 1}},
    "name null": {"name": None},
    "name a number": {"name": 7},
    "name an object": {"name": {"name": "old_echo"}},
    "no such tool and bad arguments": {"name": "nothing", "arguments": [1]},
}
MALFORMED = {
    "arguments a list": {"arguments": [1]},
    "arguments a string": {"arguments": '{"n": 1}'},
    "arguments a number": {"arguments": 7},
    "_meta a string": {"_meta": "text"},
    "_meta a list": {"_meta": [1]},
}
BAD_ENVELOPES = {
    "empty": {},
    "no capabilities": {VERSION_KEY: ERAS["modern"]},
    "capabilities a number": ENVELOPE | {CAPABILITIES_KEY: 7},
    "unknown version": ENVELOPE | {VERSION_KEY: "2099-01-01"},
}


@through(*EVERY_WAY)
@pytest.mark.parametrize("case", NAMELESS)
async def test_a_malformed_call_that_names_no_tool_gets_an_error_and_is_recorded_as_unknown(gateway, case):
    assert "error" in await gateway.client.request("tools/call", NAMELESS[case])
    assert (await gateway.refused_call())["source"] == "unknown"


@through(*EVERY_WAY)
@pytest.mark.parametrize("case", MALFORMED)
async def test_a_malformed_call_of_a_known_tool_gets_an_error_and_is_recorded(gateway, case):
    assert "error" in await gateway.client.request("tools/call", {"name": "old_echo"} | MALFORMED[case])
    assert (await gateway.refused_call())["tool"] == "old_echo"


@through(*MODERN)
@pytest.mark.parametrize("case", BAD_ENVELOPES)
async def test_a_call_with_a_bad_envelope_gets_an_error_and_is_recorded(gateway, case):
    assert "error" in await gateway.client.call("old_echo", {"n": 1}, _meta=BAD_ENVELOPES[case])
    assert (await gateway.refused_call())["tool"] == "old_echo"


@through("serve stdio legacy")
async def test_a_modern_call_on_a_legacy_connection_gets_an_error_and_is_recorded(gateway):
    assert "error" in await gateway.client.call("old_echo", {"n": 1}, _meta=ENVELOPE)
    assert (await gateway.refused_call())["tool"] == "old_echo"


@through("serve http modern")
async def test_a_call_whose_header_names_another_tool_gets_an_error_and_is_recorded(gateway):
    assert "error" in await gateway.client.request("tools/call", {"name": "old_echo"}, headers={"Mcp-Name": "new_echo"})
    began = await gateway.refused_call()
    assert (began["tool"], began["agent_id"]) == ("old_echo", "ann")


# Numbers that JSON does not have.

NOT_FINITE = ["1e999", "-1e999", "NaN", "Infinity", "-Infinity"]


@through(*EVERY_WAY, *WRAPPED)
async def test_arguments_with_a_number_that_is_not_finite_are_refused_and_recorded(gateway):
    for spelling in NOT_FINITE:
        await gateway.forget_the_past()
        answer = await gateway.client.call(gateway.name("echo"), {"deep": [{"n": literal(spelling)}]})
        assert (spelling, gateway.runs(), error_code(answer)) == (spelling, [], INVALID_PARAMS)
        assert (await gateway.refused_call())["tool"] == gateway.name("echo")
    finite = {"large": 1e308, "text": "NaN"}
    assert json.loads(text_of(await gateway.client.call(gateway.name("echo"), finite))) == finite


@through("serve stdio legacy", "serve stdio modern", "wrap stdio legacy")
async def test_a_result_with_a_number_that_is_not_finite_reaches_a_stdio_client_as_valid_json(gateway):
    for spelling in NOT_FINITE:
        # The client's parser fails the test on NaN or Infinity.
        assert text_of(await gateway.client.call(gateway.name("number"), {"spelling": spelling})) == '"kept"'


# Calls that ask for input.


def without(params, key):
    return {name: value for name, value in params.items() if name != key}


def ticket_of(params):
    return params["requestState"].partition(":")[0]


ALTERATIONS = {
    "state cut at the colon": lambda params: params | {"requestState": ticket_of(params)},
    "state cut after the colon": lambda params: params | {"requestState": ticket_of(params) + ":"},
    "another state of the tool": lambda params: params | {"requestState": ticket_of(params) + ":other"},
    "no ticket": lambda params: params | {"requestState": "asked:once"},
    "a forged ticket": lambda params: params | {"requestState": f"mcp-hooks.{'0' * 32}:asked:once"},
    "no answers": lambda params: without(params, "inputResponses"),
    "empty answers": lambda params: params | {"inputResponses": {}},
    "an answer to another question": lambda params: params | {"inputResponses": {"other": ANSWER}},
    "other arguments": lambda params: params | {"arguments": params["arguments"] | {"more": 1}},
    "another tool": lambda params: params | {"name": "new_gated_ask_too"},
}


async def assert_is_a_new_gated_call(gateway, client, params):
    runs = gateway.runs()
    answer = await client.request("tools/call", params)
    assert gateway.runs() == runs
    assert needs_approval(answer), answer
    call_ids = [event["data"]["call_id"] for event in await gateway.events() if event["event"] == "tool_call"]
    assert len(call_ids) == len(set(call_ids)) == 2


@through(*MODERN)
@pytest.mark.parametrize("tool", ["new_gated_ask", "old_gated_ask"])
async def test_an_answer_continues_its_call_once_with_no_second_record_or_approval(gateway, tool):
    params = await gateway.approved_question(tool)
    assert params["requestState"].startswith("mcp-hooks.")
    assert text_of(await gateway.client.request("tools/call", params)) == '"answered"'
    assert gateway.runs() == [f"started {tool}", f"resumed {tool}"]
    assert await gateway.event_types() == ["tool_call", "tool_result"]
    await assert_is_a_new_gated_call(gateway, gateway.client, params)


@through(*MODERN)
@pytest.mark.parametrize("alteration", ALTERATIONS)
async def test_an_altered_continuation_is_a_new_call_that_needs_its_own_approval(gateway, alteration):
    params = await gateway.approved_question("new_gated_ask")
    assert params["requestState"] == ticket_of(params) + ":asked:once"
    await assert_is_a_new_gated_call(gateway, gateway.client, ALTERATIONS[alteration](params))


@through(*MODERN)
async def test_a_tool_with_no_state_of_its_own_cannot_be_restarted_by_leaving_out_the_answer(gateway):
    params = await gateway.approved_question("new_gated_ask", stateless=True)
    assert params["requestState"] == ticket_of(params)
    await assert_is_a_new_gated_call(gateway, gateway.client, without(params, "inputResponses"))


@through(*MODERN)
async def test_a_round_that_asked_no_question_continues_with_its_state_alone(gateway):
    state = (await gateway.client.call("new_defer", {}))["result"]["requestState"]
    assert not is_refusal(await gateway.client.call("new_defer", {}, requestState=state))
    assert gateway.runs() == ["started new_defer", "resumed new_defer"]
    assert await gateway.event_types() == ["tool_call", "tool_result"]


@through("serve http modern")
async def test_another_caller_cannot_continue_a_call(gateway):
    params = await gateway.approved_question("new_gated_ask")
    async with witnessed.connect(gateway.process, "modern", caller="bob") as bob:
        await assert_is_a_new_gated_call(gateway, bob, params)


@through(*MODERN)
async def test_a_call_cannot_be_continued_on_another_server_that_has_taken_its_name(gateway):
    witnessed.set_listings(gateway.project, left=["gated_ask"], right=[])
    await gateway.client.request("tools/list", {})
    params = await gateway.approved_question("gated_ask")
    witnessed.set_listings(gateway.project, left=[], right=["gated_ask"])
    await gateway.client.request("tools/list", {})
    await assert_is_a_new_gated_call(gateway, gateway.client, params)


@through(*MODERN)
@pytest.mark.parametrize(
    ("method", "name"), [("tools/call", "old_echo"), ("tools/call", "new_echo"), ("prompts/get", "old_greeting")]
)
async def test_a_legacy_upstreams_parked_call_resumes_only_through_its_own_tool(gateway, method, name):
    params = await gateway.approved_question("old_gated_ask")
    for state in (params["requestState"], params["requestState"].partition(":")[2]):
        await gateway.client.request(method, params | {"name": name, "arguments": {}, "requestState": state})
    await gateway.settle()
    assert "resumed old_gated_ask" not in gateway.runs()
    assert text_of(await gateway.client.request("tools/call", params)) == '"answered"'


# Listings that change while a call is held.


async def test_a_held_call_runs_on_the_server_that_it_was_resolved_to_when_it_arrived(project):
    witnessed.configure(project, {"right_deploy": "require_approval", "left_deploy": "deny"}, wait_seconds=60)
    async with (
        witnessed.start(project, "serve", "http") as process,
        witnessed.connect(process, "modern") as lister,
        project.hooks(deliver=False) as hooks,
    ):
        for era, listings in [
            ("legacy", {"left": ["deploy"], "right": []}),
            ("modern", {"left": ["deploy"], "right": ["deploy"]}),  # In a clash, the first in the config wins.
            ("modern", {"left": [], "right": []}),
        ]:
            witnessed.set_listings(project, left=[], right=["deploy"])
            async with witnessed.connect(process, era) as client:
                gateway = Gateway(project, process, client, hooks, wrapped=False)
                await gateway.forget_the_past()
                held = asyncio.create_task(client.call("deploy", {"n": 1}))
                [request] = await eventually(hooks.approvals.pending)
                witnessed.set_listings(project, **listings)
                await lister.request("tools/list", {})
                await gateway.approve({"n": 1})
                answer = await held
            assert (request["server"], gateway.runs(), is_refusal(answer)) == ("right", ["started right_deploy"], False)
            assert [event["data"]["server"] for event in await gateway.events()] == ["right", "right"]
