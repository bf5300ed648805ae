"""The lifecycle by itself, without MCP: a call in two halves, and jobs that fail."""

import dataclasses

import pytest

from mcp_hooks._util.tasks import background_jobs
from mcp_hooks.calls.call import Call, Route
from mcp_hooks.calls.outcomes import Denied, Returned
from mcp_hooks.events.callers import Caller
from tests.support import eventually

pytestmark = pytest.mark.anyio

ANN = Caller("ann")


def call_of(tool, **arguments):
    route = Route(source="native")
    return Call(tool=tool, arguments=arguments, shown_arguments=arguments, caller=ANN, conversation="c", route=route)


async def logged(hooks):
    return [(each["event"], each["data"].get("error")) for each in (await hooks.history.events())[0]][::-1]


async def test_a_call_that_runs_elsewhere_is_begun_in_one_process_and_finished_in_another(project):
    project.configure(permissions={"rules": {"wipe": "deny"}})
    call = call_of("login", password="hunter22")
    async with project.hooks() as first, project.hooks() as second:
        progress = await first.lifecycle.begin(call)
        assert progress.refusal is None
        assert await logged(second) == [("tool_call", None)]
        await second.lifecycle.finish(call, progress.gate_result(), Returned({}, "hunter22 is wrong"))
        refusal = (await first.lifecycle.begin(call_of("wipe"))).refusal
        assert isinstance(refusal, Denied)
        assert (await logged(first))[1:] == [
            ("tool_result", "[REDACTED] is wrong"),
            ("tool_call", None),
            ("tool_error", refusal.message),
        ]
    with pytest.raises(dataclasses.FrozenInstanceError):
        call.tool = "wipe"


async def test_a_job_that_fails_is_reported_and_started_again(caplog):
    runs = []

    async def fails_once():
        runs.append(1)
        if len(runs) == 1:
            raise RuntimeError("out of cheese")

    async with background_jobs() as jobs:
        jobs.start("make cheese", fails_once)
        await eventually(lambda: len(runs) == 2)
    assert ("The job 'make cheese' failed" in caplog.text, "out of cheese" in caplog.text) == (True, True)
