"""Grants, stale decisions, repeats and bounds, with two runtimes on one database as two processes would be."""

import asyncio
import dataclasses
import json

import pytest

from mcp_hooks import config
from mcp_hooks._util import times
from mcp_hooks._util.errors import HooksError, StoreError
from mcp_hooks.calls.outcomes import Denied, StillWaiting
from mcp_hooks.store.tables import approvals
from tests.support import eventually
from tests.support.waiting_calls import RULES, begin, configure, logged, pending

pytestmark = pytest.mark.anyio


async def actions(hooks, request):
    return [step["action"] for step in (await hooks.approvals.get(request["id"]))["steps"]]


async def test_a_grant_covers_one_tool_rule_conversation_and_caller_until_it_is_revoked(project_on_each_engine):
    project = project_on_each_engine
    configure(project)
    async with project.hooks() as hooks, project.hooks(deliver=False) as operator:
        covered = [begin(hooks, n=1)]
        [first] = await pending(hooks)
        covered.append(begin(hooks, n=2))
        await pending(hooks, 2)
        await operator.approvals.decide(first["id"], approve=True, by="olga", grant_seconds=60)
        assert await asyncio.gather(*covered, begin(hooks, n=3)) == [None] * 3
        assert isinstance(await begin(hooks, mode="wipe"), Denied)
        others = [{"tool": "send"}, {"caller": "bob"}, {"conversation": "d"}, {"mode": "prod"}]
        held = [begin(hooks, **other) for other in [*others, {"path": str(project.path)}]]
        [own_file] = [each for each in await pending(hooks, 5) if each["rule"] == "protect_config"]
        assert not own_file["is_grantable"]
        with pytest.raises(HooksError, match="only be approved once"):
            await operator.approvals.decide(own_file["id"], approve=True, by="olga", grant_seconds=60)
        [grant] = await operator.approvals.grants()
        assert (grant["id"], grant["tool"], grant["conversation_id"]) == (first["id"], "write", "c")
        await operator.approvals.revoke(first["id"][:8], by="pete")
        held.append(begin(hooks, n=4))
        await pending(hooks, 6)
        hooks.end_waits()
        assert [type(refusal) for refusal in await asyncio.gather(*held)] == [StillWaiting] * 6
        assert [each["grant_id"] for each in await logged(hooks, "approval_granted")] == [first["id"]] * 3
        assert [each["decided_by"] for each in await logged(hooks, "grant_created")] == ["olga"]
        assert [each["decided_by"] for each in await logged(hooks, "grant_revoked")] == ["pete"]
        assert await actions(hooks, first) == ["requested", "approved", "used", "revoked"]


@pytest.mark.parametrize("ending", ["revoked", "withdrawn", "lapsed", "rule edited", "other conversation"])
async def test_a_request_that_only_a_grant_approved_does_not_run_without_that_grant(project, monkeypatch, ending):
    configure(project, wait_seconds=0)
    async with project.hooks(deliver=False) as hooks:
        await begin(hooks, n=1)
        await begin(hooks, n=2)
        first, second = await pending(hooks, 2)
        await hooks.approvals.decide(first["id"], approve=True, by="olga", grant_seconds=60)
        assert await actions(hooks, second) == ["requested", "covered"]
        if ending == "revoked":
            await hooks.approvals.revoke(first["id"], by="olga")
        elif ending == "withdrawn":
            await hooks.approvals.decide(first["id"], approve=False, by="olga")
        elif ending == "lapsed":
            later = times.now() + 61
            monkeypatch.setattr(times, "now", lambda: later)
        elif ending == "rule edited":
            configure(project, [*RULES[:2], {"tool": "*", "action": "require_approval"}], wait_seconds=0)
            await hooks.config.replace(config.load(project.path))
        conversation = "d" if ending == "other conversation" else "c"
        assert isinstance(await begin(hooks, conversation=conversation, n=2), StillWaiting)


async def test_a_repeat_in_another_process_takes_over_the_wait_and_a_third_is_known_to_have_run(project_on_each_engine):
    configure(project_on_each_engine)
    async with project_on_each_engine.hooks() as one, project_on_each_engine.hooks() as other:
        older = begin(one)
        [request] = await pending(one)
        repeat = begin(other)
        assert "has taken over" in (await older).message
        assert (await one.approvals.get(request["id"]))["is_waiting"]
        await one.approvals.decide(request["id"], approve=True, by="olga")
        assert await repeat is None
        third = begin(one)
        [again] = await pending(one)
        assert (request["ran_before_at"], bool(again["ran_before_at"])) == (None, True)
        assert "ran_before_at" in (await logged(one, "approval_requested"))[0]
        third.cancel()

        async def nobody_waits():
            return not (await other.approvals.get(again["id"]))["is_waiting"]

        await eventually(nobody_waits)


async def test_a_stale_decision_says_who_was_first_and_the_history_keeps_every_step(project_on_each_engine):
    configure(project_on_each_engine, wait_seconds=0)
    async with project_on_each_engine.hooks(deliver=False) as hooks:
        for n in range(5):
            await begin(hooks, n=n)
        request, *others = await pending(hooks, 5)
        decide, token = hooks.approvals.decide, "ghp_" + "a1B2" * 9
        with pytest.raises(HooksError, match="your own"):
            await decide(request["id"], approve=True, by="ann", may_decide_own=False)
        await decide(request["id"], approve=True, by="olga", expected_status="pending")
        with pytest.raises(HooksError, match=r"already approved\. First olga approved it"):
            await decide(request["id"], approve=False, by="pete", expected_status="pending")
        view = await decide(request["id"], approve=False, by="pete", reason=f"wrong key: backups/prod.sql {token}")
        kept = "wrong key: backups/prod.sql [REDACTED]"
        assert [(step["action"], step["by"], step["reason"]) for step in view["steps"]] == [
            ("requested", "ann", None),
            ("approved", "olga", None),
            ("withdrawn", "pete", kept),
        ]
        assert (await logged(hooks, "approval_denied"))[0]["reason"] == kept
        assert kept in (await begin(hooks, n=0)).message
        for other in others[:3]:
            await decide(other["id"], approve=True, by="olga")
        page, cursor = await hooks.approvals.history(2, None)
        rest, end = await hooks.approvals.history(2, cursor)
        assert ([each["arguments"]["n"] for each in page + rest], end) == ([3, 2, 1, 0], None)
        with pytest.raises(HooksError, match="cursor"):
            await hooks.approvals.history(2, "nonsense")


async def test_racing_calls_never_pass_max_pending_and_the_statement_alone_uses_an_approval_once(
    project_on_each_engine,
):
    project = project_on_each_engine
    configure(project, wait_seconds=0, max_pending=3)
    async with project.hooks(deliver=False) as one, project.hooks(deliver=False) as other:
        refusals = await asyncio.gather(*(begin(hooks, n=n) for n, hooks in enumerate([one, other] * 5)))
        assert sum("max_pending" in refusal.message for refusal in refusals) == 7
        request = (await pending(one, 3))[0]
        assert isinstance(await begin(one, **request["arguments"]), StillWaiting)
        assert isinstance(await begin(one, caller="bob"), StillWaiting)
        await one.approvals.decide(request["id"], approve=True, by="olga")
        stale = await one.database.read(lambda tx: approvals.get(tx, request["id"]))
        # A lease takes no write lock on PostgreSQL, and every racer holds a row that still says "approved".
        uses = [hooks.database.lease(lambda tx: approvals.use(tx, stale)) for hooks in [one, other] * 4]
        assert sum(used is not None for used in await asyncio.gather(*uses)) == 1
        with pytest.raises(StoreError, match="closed meanwhile"):
            await one.database.write(lambda tx: approvals.update(tx, dataclasses.replace(stale, reason="again")))


async def test_waits_end_with_a_refusal_when_the_database_is_away(project):
    configure(project)
    async with project.hooks(deliver=False) as hooks:
        held = [begin(hooks, n=n) for n in range(20)]
        await pending(hooks, 20)
        with project.sqlite() as other:
            other.execute("ALTER TABLE approvals RENAME TO away")
        assert all("cannot be reached" in refusal.message for refusal in await asyncio.gather(*held))


@pytest.mark.slow
async def test_the_commands_decide_several_ids_and_list_and_revoke_grants(project):
    configure(project, wait_seconds=0)
    async with project.hooks(deliver=False) as hooks:
        for n in range(2):
            await begin(hooks, n=n)
        first, second = [each["id"][:8] for each in await pending(hooks, 2)]
        done = await project.run("approvals", "approve", "zz", first, second, "--for", "15m")
        assert (done.returncode, done.stdout.count("  approved"), done.stderr.count("'zz'")) == (1, 2, 1)
        assert "already" not in done.stderr
        listed, bad_time, no_terminal = await asyncio.gather(
            project.run("approvals", "grants", "--json"),
            project.run("approvals", "approve", first, "--for", "soon"),
            project.run("approvals", "watch"),
        )
        assert [grant["id"][:8] for grant in json.loads(listed.stdout)] == [first]
        assert (bad_time.returncode, "such as 90s" in bad_time.stderr) == (2, True)
        assert (no_terminal.returncode, "needs a terminal" in no_terminal.stderr) == (1, True)
        assert "Revoked" in (await project.run("approvals", "revoke", first)).stdout
        assert await hooks.approvals.grants() == []
