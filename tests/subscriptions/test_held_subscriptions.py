"""No event leaves the machine unasked, and an agent cannot undo the operator's pause or removal."""

import re
import shlex
import socket
import sys

import pytest
from mcp_types import ElicitResult

from mcp_hooks._util.errors import HooksError
from mcp_hooks.events.callers import OPERATOR, Caller
from mcp_hooks.events.catalogue import custom_type
from mcp_hooks.signatures import STANDARD
from mcp_hooks.subscriptions.options import Options
from tests.support import eventually
from tests.support.modern import META, ask
from tests.support.project import SECRET, call, refusal

pytestmark = pytest.mark.anyio

ANN = Caller("ann", project="/shop")
# Every name leads to loopback, so a host can stand for another machine without any traffic leaving this one.
COMMAND_WITH_LOCAL_NAMES = """
import socket
from mcp_hooks.cli import main
look_up = socket.getaddrinfo
socket.getaddrinfo = lambda host, *more, **options: look_up("127.0.0.1", *more, **options)
main()
"""
SERVE = ("-c", COMMAND_WITH_LOCAL_NAMES, "serve")


@pytest.fixture(autouse=True)
def _local_names(monkeypatch):
    look_up = socket.getaddrinfo
    monkeypatch.setattr(socket, "getaddrinfo", lambda host, *more, **options: look_up("127.0.0.1", *more, **options))


def remote(receiver):
    return receiver.url.replace("127.0.0.1", "collector.test")


async def subscribe(hooks, url, caller=ANN):
    hooks.catalogue.add(custom_type("test.tick"))
    return await hooks.subscriptions.create(caller, url, None, Options(events="test.tick"))


def subscribe_to_events(hooks, url):
    key, options = STANDARD.key(SECRET), Options(events="test.tick")
    return hooks.event_webhooks.subscribe(ANN, url, key, options, cursor=None, since=None, expires_at=None)


@pytest.mark.slow
async def test_a_remote_subscription_queues_until_the_user_runs_the_command_that_the_model_was_given(project, receiver):
    async with project.client(*SERVE, program=sys.executable) as client:
        wanted = {"events": "tool_call", "match": {"tool": "memory_list"}}
        made = await call(client, "memory_subscribe", url=remote(receiver), **wanted)
        assert (made["status"], made["secret"][:6]) == ("held", "whsec_")
        await call(client, "memory_list")
        assert "held" in await refusal(client, "memory_subscription_test", id=made["id"])
        assert (await call(client, "memory_subscription_update", id=made["id"], paused=False))["status"] == "held"
        await call(client, "memory_subscription_redeliver", subscription_id=made["id"])
        assert (await call(client, "memory_events_poll", events="subscription_*", since="1h"))["events"] == []

        [request] = await project.json("events", "--type", "subscription_requested")
        fields = [request["data"][name] for name in ("subscription_id", "host", "events", "project")]
        assert fields == [made["id"], "collector.test", ["tool_call"], str(project.folder)]
        listed = (await project.run("subscriptions", "list")).stdout
        assert re.search(rf"{made['id']} +held .* local +{project.folder} +\d{{4}}-\d\d-\d\d", listed)
        assert (await project.run("subscriptions", "resume", made["id"])).returncode == 1
        assert receiver.connections == []

        _, *arguments = shlex.split(re.search("`(.*?)`", made["note"])[1])
        assert "with 1 delivery waiting" in (await project.run(*arguments)).stdout
        assert (await receiver.wait())[0].data["tool"] == "memory_list"
        assert "does not wait" in (await project.run(*arguments)).stderr


@pytest.mark.parametrize(
    ("allowed_hosts", "caller", "status"),
    [
        (None, ANN, "held"),
        (None, Caller("bot", has_token=True), "held"),
        (None, Caller("ops", admin=True, has_token=True), "active"),
        (["*"], ANN, "active"),
        (["*.test"], ANN, "active"),
    ],
)
async def test_only_an_admin_or_a_listed_host_needs_no_leave(project, receiver, allowed_hosts, caller, status):
    tokens = {"bot": {"token": "bot-token"}, "ops": {"token": "ops-token", "admin": True}}
    project.configure(subscriptions={"allowed_hosts": allowed_hosts}, http={"tokens": tokens})
    async with project.hooks(deliver=False) as hooks:
        assert (await subscribe(hooks, remote(receiver), caller))["status"] == status


async def test_an_mcp_events_webhook_is_held_without_a_challenge_and_is_verified_when_allowed(project, receiver):
    delivery = {"mode": "webhook", "url": remote(receiver), "secret": SECRET}
    request = {"name": "tool_call", "delivery": delivery}
    async with project.start(*SERVE, program=sys.executable) as server, project.hooks(deliver=False) as hooks:
        for _ in range(2):
            made = await ask(server, "events/subscribe", **request)
            assert (made["deliveryStatus"]["active"], f"subscriptions allow {made['id']}" in made["note"]) == (
                False,
                True,
            )
        await ask(server, "tools/call", name="memory_list")
        other = await ask(server, "events/subscribe", name="session_end", delivery=delivery)
        await hooks.subscriptions.remove(OPERATOR, other["id"])
        assert receiver.connections == []

        answer, receiver.answer = receiver.answer, lambda post: 200
        with pytest.raises(HooksError, match="stays held"):
            await hooks.subscriptions.allow(made["id"])
        receiver.answer = answer
        await hooks.subscriptions.allow(made["id"])
        assert [post.body.get("name") or post.body["type"] for post in await receiver.wait(3)] == [
            "verification",
            "verification",
            "tool_call",
        ]
        assert "note" not in await ask(server, "events/subscribe", **request)

        await hooks.subscriptions.update(OPERATOR, made["id"], paused=True)
        refused = await server.request("events/unsubscribe", request | {"_meta": META})
        assert (refused["error"]["code"], "only the operator" in refused["error"]["message"]) == (-32024, True)


@pytest.mark.parametrize(("answer", "status"), [("accept", "active"), ("decline", "held"), ("cancel", "held")])
async def test_with_ask_in_client_the_user_decides_on_the_spot(project, receiver, era, answer, status):
    project.configure(approvals={"ask_in_client": True})
    questions = []

    async def person(context, params):
        questions.append(params.message)
        return ElicitResult(action=answer)

    async with project.client(*SERVE, program=sys.executable, era=era, elicitation_callback=person) as client:
        assert (await call(client, "memory_subscribe", url=receiver.url))["status"] == "active"
        assert (await call(client, "memory_subscribe", url=remote(receiver), events="tool_*"))["status"] == status
        assert (await call(client, "memory_list_subscriptions"))["count"] == 2
    [question] = questions
    assert all(part in question for part in (f"http://collector.test:{receiver.port}", "tool_*", str(project.folder)))


async def test_the_operators_pause_and_removal_stick(project_on_each_engine, receivers):
    receiver, other = receivers(), receivers()
    respellings = [f"http://{host}:{receiver.port}/other" for host in ("127.0.0.1", "LOCALHOST.", "127.1")]
    async with project_on_each_engine.hooks(deliver=False) as hooks:
        paused = (await subscribe(hooks, receiver.url))["id"]
        await hooks.subscriptions.update(OPERATOR, paused, paused=True)
        for attempt in (hooks.subscriptions.test, hooks.subscriptions.remove):
            with pytest.raises(HooksError, match="only the operator"):
                await attempt(ANN, paused)

        async def check_new_ones_are_held():
            for url in respellings:
                made = await subscribe(hooks, url, Caller("ann", project="/elsewhere"))
                assert made["status"] == "held"
                await hooks.subscriptions.remove(Caller("ann", project="/elsewhere"), made["id"])
            assert (await subscribe_to_events(hooks, receiver.url)).held_advice
            await hooks.event_webhooks.unsubscribe(ANN, receiver.url, Options(events="test.tick"))

        await check_new_ones_are_held()
        await hooks.subscriptions.remove(OPERATOR, paused)
        await hooks.retention.prune(older_than=0)
        await check_new_ones_are_held()
        assert receiver.connections == []
        assert (await subscribe(hooks, other.url))["status"] == "active"
        assert (await subscribe(hooks, receiver.url, Caller("bob")))["status"] == "active"

        await hooks.subscriptions.allow((await subscribe(hooks, receiver.url))["id"])
        assert (await subscribe(hooks, receiver.url))["status"] == "active"


async def test_a_410_that_was_in_flight_does_not_turn_the_operators_pause_into_one_that_the_agent_can_lift(
    project, receiver
):
    receiver.answer = lambda post: receiver.released.wait(60) and 410
    async with project.hooks() as hooks:
        made = (await subscribe(hooks, receiver.url))["id"]
        await hooks.emit("test.tick")
        await receiver.wait()
        await hooks.subscriptions.update(OPERATOR, made, paused=True)
        receiver.released.set()
        await hooks.worker.drain()
        assert (await hooks.subscriptions.list(ANN))[0]["status_reason"] == "the operator paused it"


async def test_unsubscribing_ends_the_sending_and_keeps_the_record_until_retention(project_on_each_engine, receiver):
    project = project_on_each_engine
    async with project.hooks() as hooks:
        made = (await subscribe(hooks, receiver.url))["id"]
        await hooks.emit("test.tick", state="sent")
        await hooks.worker.drain()
        receiver.answer = receiver.hang
        await hooks.emit("test.tick", state="in flight")
        await receiver.wait(2)
        await hooks.subscriptions.update(ANN, made, paused=True)
        await hooks.emit("test.tick", state="waiting")
        assert await hooks.subscriptions.remove(ANN, made)
        await hooks.emit("test.tick", state="later")
        receiver.released.set()
        await hooks.worker.drain()

        events, _ = await hooks.history.events()
        record = {each["data"]["state"]: [sent["delivery_status"] for sent in each["deliveries"]] for each in events}
        assert record == {"sent": ["ack"], "in flight": ["ack"], "waiting": ["failed"], "later": []}
        assert f"at http://127.0.0.1:{receiver.port}" in (await project.run("events", events[-1]["id"])).stdout
        assert (await hooks.subscriptions.list(OPERATOR), len(receiver.posts)) == ([], 2)

        await hooks.retention.prune(older_than=0)
        assert (await hooks.subscriptions.get_ended(made), (await hooks.history.events())[0]) == (None, [])


async def test_a_subscription_that_is_never_allowed_keeps_no_event_past_retention(project, receiver):
    async with project.hooks(deliver=False) as hooks:
        await subscribe(hooks, remote(receiver))
        await hooks.emit("test.tick")

        async def is_pruned():
            await hooks.retention.prune(older_than=0)
            return (await hooks.history.events())[0] == []

        await eventually(is_pruned)
        assert await hooks.deliveries.counts(OPERATOR) == (0, 0)
