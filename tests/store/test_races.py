"""On PostgreSQL writes run side by side, so each promise of "once" or "at most" is raced from several runtimes."""

import asyncio
import time
from collections import Counter
from contextlib import AsyncExitStack, asynccontextmanager

import pytest

from mcp_hooks._util.errors import HooksError
from mcp_hooks.calls.call import Call, Route
from mcp_hooks.calls.outcomes import GateResult, StillWaiting
from mcp_hooks.events.callers import OPERATOR, Caller, current_caller
from mcp_hooks.operations.subscriptions import TooManySubscriptions
from mcp_hooks.signatures import STANDARD
from mcp_hooks.store.engine.database import Tx
from mcp_hooks.subscriptions.options import Options
from mcp_hooks.tools.memories.tools import MemoryTools
from tests.support import eventually
from tests.support.agent_reports import fire, mcp, shell
from tests.support.postgres import query
from tests.support.project import SECRET, webhook
from tests.support.receiver import ack
from tests.support.waiting_calls import begin, configure, logged, pending

pytestmark = pytest.mark.anyio

ANN = Caller("ann")
COUNTERS_AND_ROWS = """
    SELECT id, ARRAY[pending_count, dlq_count, dispatch_count, failure_count], ARRAY[
        (SELECT count(*) FROM deliveries WHERE subscription_id = subscriptions.id AND status = 'pending'),
        (SELECT count(*) FROM deliveries WHERE subscription_id = subscriptions.id AND status = 'dead'),
        count(tried.subscription_id), count(tried.error)
    ]
    FROM subscriptions LEFT JOIN (
        SELECT subscription_id, error FROM attempts JOIN deliveries ON id = delivery_id
    ) AS tried ON subscription_id = id
    GROUP BY id
"""


@pytest.fixture
def project(project_on_postgres):
    return project_on_postgres


@asynccontextmanager
async def racers(project):
    """Six racers in three runtimes. Each query is followed by a pause, so that their transactions overlap."""
    execute = Tx._execute

    def execute_slowly(tx, name, values):
        has_run = execute(tx, name, values)
        time.sleep(0.002)
        return has_run

    async with AsyncExitStack() as stack:
        runtimes = [await stack.enter_async_context(project.hooks(deliver=False)) for _ in range(3)]
        # A racer that had to connect first would come too late.
        await asyncio.gather(*(hooks.database.read(lambda tx: time.sleep(0.03)) for hooks in runtimes * 2))
        stack.enter_context(pytest.MonkeyPatch.context()).setattr(Tx, "_execute", execute_slowly)
        yield runtimes * 2


async def outcomes(attempts):
    """The results of those that succeed, and the errors of those that are refused."""
    ended = await asyncio.gather(*attempts, return_exceptions=True)
    refusals = [each for each in ended if isinstance(each, BaseException)]
    assert all(isinstance(each, HooksError) for each in refusals), refusals
    return [each for each in ended if each not in refusals], refusals


def call_of(tool):
    return Call(tool=tool, arguments={}, shown_arguments={}, caller=ANN, conversation="c", route=Route(source="native"))


async def test_one_of_many_people_decides_a_request_and_one_of_many_calls_uses_the_approval(project):
    configure(project, wait_seconds=0)
    async with racers(project) as everyone:
        await asyncio.gather(*map(begin, everyone))
        [request] = await everyone[0].approvals.pending()

        decided, too_late = await outcomes(
            hooks.approvals.decide(request["id"], approve=True, by=f"person {n}") for n, hooks in enumerate(everyone)
        )
        assert len(decided) == 1
        assert all(f"First {decided[0]['decided_by']} approved it" in str(error) for error in too_late)

        refusals = await asyncio.gather(*map(begin, everyone))
        assert Counter(map(type, refusals)) == {type(None): 1, StillWaiting: 5}
        assert len(await logged(everyone[0], "approval_granted")) == 1
        assert len(await logged(everyone[0], "approval_requested")) == 2


async def test_a_withdrawal_that_races_a_call_either_stops_it_or_comes_too_late(project):
    configure(project, wait_seconds=0)
    async with racers(project) as (hooks, operator, *_):
        for n in range(4):
            await begin(hooks, n=n)
            [request] = await pending(hooks)
            await operator.approvals.decide(request["id"], approve=True, by="olga")
            call = begin(hooks, n=n)
            await asyncio.sleep(0.003 * n)
            withdrawn, _ = await outcomes([operator.approvals.decide(request["id"], approve=False, by="olga")])
            has_run = await call is None
            status = (await hooks.approvals.get(request["id"]))["status"]
            assert (has_run, len(withdrawn), status) in [(True, 0, "used"), (False, 1, "denied")]


async def test_racing_calls_make_no_more_requests_than_max_pending(project):
    configure(project, wait_seconds=0, max_pending=2)
    async with racers(project) as everyone:
        refusals = await asyncio.gather(*(begin(hooks, n=n) for n, hooks in enumerate(everyone)))
        assert sum("max_pending" in refusal.message for refusal in refusals) == 4
        assert await everyone[0].approvals.count_pending() == 2


async def test_limits_are_exact_and_a_refused_call_counts_against_none(project):
    configure(project, [{"tool": "write", "limit": "2/hour"}, {"tool": "*", "limit": "5/day"}])
    async with racers(project) as everyone:
        writes = await asyncio.gather(*map(begin, everyone))
        sends = await asyncio.gather(*(begin(hooks, "send") for hooks in everyone))
    assert (writes.count(None), sends.count(None)) == (2, 3)
    assert all("At most" in refusal.message for refusal in writes + sends if refusal)


async def test_one_proxy_adopts_the_call_that_a_hook_has_handed_off(project):
    async with racers(project) as everyone:
        await fire(everyone[0], mcp(project, "write"), caller="ann")
        calls = await asyncio.gather(*(each.handoffs.adopt(call_of("write"), trusts_client=True) for each in everyone))
        [reported] = await logged(everyone[0], "tool_call")
    assert [call.id for call in calls if call.handoff] == [reported["call_id"]]


async def test_a_ticket_continues_one_call_whichever_question_is_answered_and_a_key_is_spent_once(project):
    first, questions = call_of("write"), ["name", "colour"]
    async with racers(project) as everyone:
        state = await everyone[0].continuations.suspend(first, GateResult(decision="approved"), None, questions)
        ticket = state.removeprefix("mcp-hooks.")
        calls = await asyncio.gather(
            *(
                hooks.continuations.resume(call_of("write"), ticket, None, [question])
                for hooks, question in zip(everyone, questions * 3, strict=True)
            )
        )
        spent = await asyncio.gather(*(hooks.spent_keys.spend("a key", 60) for hooks in everyone))
    assert [call.id for call in calls if call.is_continuation] == [first.id]
    assert spent.count(True) == 1


async def test_hooks_that_report_one_call_at_once_record_it_once_and_count_it_once(project):
    configure(project, [{"tool": "Bash", "limit": "1/hour"}])
    async with racers(project) as everyone:
        for stage in ("before", "after"):
            answers = await asyncio.gather(*(fire(hooks, shell(stage=stage, tool_use_id="1")) for hooks in everyone))
            assert {answer.action for answer in answers} == {"none"}
        [started], [ended] = await logged(everyone[0], "tool_call"), await logged(everyone[0], "tool_result")
    assert started["call_id"] == ended["call_id"]


async def test_memories_of_one_title_are_merged_refused_or_numbered_as_if_stored_in_turn(project):
    async def store(hooks, on_conflict):
        current_caller.set(ANN)
        tools = MemoryTools(hooks.database, hooks.factory, hooks.publisher)
        return await tools.memory_store("Rota", "Åsa is on duty.", namespace=on_conflict, on_conflict=on_conflict)

    async with racers(project) as everyone:
        merged, _ = await outcomes(store(hooks, "merge") for hooks in everyone)
        kept, refused = await outcomes(store(hooks, "error") for hooks in everyone)
        versions, _ = await outcomes(store(hooks, "version") for hooks in everyone)
        assert len(await logged(everyone[0], "memory_store")) == 6 + 1 + 6
    assert len({memory["id"] for memory in merged}) == 1
    assert [kept[0]["id"] in str(error) for error in refused] == [True] * 5
    assert len({memory["title"] for memory in versions}) == 6


async def test_a_caller_gets_no_more_subscriptions_than_allowed_through_either_door(project, receiver, monkeypatch):
    for module in ("subscriptions", "event_webhooks"):
        monkeypatch.setattr(f"mcp_hooks.operations.{module}.MAX_PER_CALLER", 2)

    def by_tool(hooks, n):
        return hooks.subscriptions.create(ANN, receiver.url, None, Options(events="*"))

    def by_mcp_events(hooks, n):
        url, key = f"{receiver.url}/{n}", STANDARD.key(SECRET)
        return hooks.event_webhooks.subscribe(
            Caller("bob"), url, key, Options(events="tool_call"), cursor=None, since=None, expires_at=None
        )

    async with racers(project) as everyone:
        for subscribe in (by_tool, by_mcp_events):
            made, refused = await outcomes(subscribe(hooks, n) for n, hooks in enumerate(everyone))
            assert (len(made), {type(error) for error in refused}) == (2, {TooManySubscriptions})


async def test_counters_equal_the_rows_at_every_moment_of_emits_acknowledgements_failures_and_redeliveries(
    project, receivers
):
    def refuse_every(nth):
        return lambda post: 500 if post.data["n"] % nth == 0 else ack(post)

    endpoints = {"well": receivers(), "dead": receivers(refuse_every(5)), "waiting": receivers(refuse_every(10))}
    schedules = {"well": [], "dead": [], "waiting": [3600] * 5}
    project.configure(
        webhooks=[webhook(endpoints[name], "test.*", name=name, retry_schedule=schedules[name]) for name in endpoints]
    )

    async def emit(hooks):
        for n in range(40):
            await hooks.emit("test.tick", n=n)
            if n % 10 == 9:
                await hooks.deliveries.redeliver(OPERATOR, "dead")

    async def has_settled():
        rows = await asyncio.to_thread(query, COUNTERS_AND_ROWS)
        assert [counters for _, counters, _ in rows] == [counted for _, _, counted in rows]
        expected = {"well": [0, 0], "dead": [0, 24], "waiting": [12, 0]}
        return {name: counters[:3] for name, counters, _ in rows} == {
            name: [*queued, len(endpoints[name].posts)] for name, queued in expected.items()
        }

    async with project.hooks() as one, project.hooks() as two, project.hooks() as three:
        await asyncio.gather(emit(one), emit(two), emit(three), eventually(has_settled))
    assert len(endpoints["well"].posts) == 120
