"""Events from outside: other services' webhooks, `memory_event_publish` and `mcp-hooks emit`."""

import asyncio
import json
import socket
from datetime import UTC, datetime, timedelta
from pathlib import Path
from urllib.parse import urlencode

import httpx2
import pytest
from standardwebhooks import Webhook

from mcp_hooks._util.user_config import user_config_file
from tests.support import DEADLINE, eventually
from tests.support.project import SECRET, call, refusal, webhook
from tests.support.recipes import FAILED_RUN, GITHUB_SECRET, post_as_github

pytestmark = pytest.mark.anyio

TOKEN = "a-token-of-the-monitor"
SOURCES = {
    "ci": {"format": "github", "secret": GITHUB_SECRET},
    "shop": {"format": "standard", "secret": SECRET},
    "monitor": {"format": "bearer", "secret": TOKEN},
}


def post(url, body, **headers):
    return httpx2.post(url, content=body, headers=headers, timeout=DEADLINE, trust_env=False)


def signed(body, age=timedelta()):
    at = datetime.now(UTC) - age
    headers = {"webhook-id": "m1", "webhook-timestamp": str(int(at.timestamp()))}
    return headers | {"webhook-signature": Webhook(SECRET).sign("m1", at, body)}


def from_outside(project):
    with project.sqlite() as database:
        rows = database.execute("SELECT type, data FROM events WHERE type LIKE '%.%' ORDER BY seq")
        return [(name, json.loads(data)) for name, data in rows]


async def test_each_format_is_logged_once_however_often_it_comes(project_on_each_engine, receiver):
    project, body = project_on_each_engine, json.dumps({"type": "Order.Paid", "origin": "cli", "password": "hunter2!"})
    project.configure(sources=SOURCES, webhooks=[webhook(receiver, "*.*", ordered=True)])
    async with project.http() as server:
        racing = await asyncio.gather(*(asyncio.to_thread(post_as_github, server.url) for _ in range(4)))
        assert len({each.json()["id"] for each in racing}) == 1
        post_as_github(server.url, urlencode({"payload": json.dumps(FAILED_RUN)}).encode(), delivery="2")
        post(f"{server.url}/sources/shop", body, **signed(body))
        post(f"{server.url}/sources/shop", body, **signed(body))
        post(f"{server.url}/sources/monitor", body, Authorization=f"Bearer {TOKEN}")
        await receiver.wait(4)
    names = [each.body["event"] for each in receiver.posts]
    assert names == ["ci.workflow_run", "ci.workflow_run", "shop.order.paid", "monitor.order.paid"]
    assert {each.data["origin"] for each in receiver.posts} == {"source"}
    assert receiver.posts[1].data["workflow_run"]["conclusion"] == "failure"
    assert b"hunter2" not in receiver.posts[3].raw


async def test_a_refusal_names_its_cause_and_stores_nothing(project):
    project.configure(sources=SOURCES)
    body = json.dumps({"type": "paid"})
    async with project.listening("console", "--port", "0") as server:
        shop, monitor = f"{server.url}/sources/shop", f"{server.url}/sources/monitor"
        refused = {
            "signature does not match": post_as_github(server.url, b"not JSON", secret="another"),
            "no such source": post_as_github(server.url, source="cd"),
            "not JSON": post_as_github(server.url, b"[" * 100_000),
            "timestamp": post(shop, body, **signed(body, timedelta(hours=1))),
            "header is missing": post(shop, body),
            "token is wrong": post(monitor, body, Authorization="Bearer another"),
            "no type": post(monitor, "{}", Authorization=f"Bearer {TOKEN}"),
        }
        for cause, answer in refused.items():
            assert answer.is_client_error and cause in answer.json()["error"], (cause, answer.text)
        address = httpx2.URL(server.url)
        with socket.create_connection((address.host, address.port), DEADLINE) as connection:
            head = f"POST /sources/ci HTTP/1.1\r\nHost: {address.host}:{address.port}\r\nContent-Length: {1 << 25}"
            connection.sendall(f"{head}\r\n\r\n".encode())
            assert b" 413 " in connection.recv(100)
    assert from_outside(project) == []


async def test_a_large_payload_keeps_its_short_fields_and_outlasts_a_kill_after_the_answer(project):
    project.configure(sources=SOURCES)
    async with project.http() as server:
        assert post_as_github(server.url, {"commits": [{"message": "a word " * 500}] * 500} | FAILED_RUN).is_success
        server.process.kill()
    [(_, data)] = from_outside(project)
    assert (data["workflow_run"], data["payload_cut"]) == (FAILED_RUN["workflow_run"], True)


@pytest.mark.slow
async def test_an_agent_can_neither_read_nor_imitate_a_source_that_is_not_shared(project):
    project.configure(sources=SOURCES)
    async with project.http() as server, project.client() as agent:
        post_as_github(server.url)
        assert (await call(agent, "memory_events_poll", events="*.*", since="1h"))["events"] == []
        assert "sources.ci.share" in await refusal(agent, "memory_subscribe", events="ci.workflow_run")
        assert "belong to a source" in await refusal(agent, "memory_event_publish", event="ci.workflow_run")
        assert await refusal(agent, "memory_event_publish", event="tool_call")
    assert "belong to a source" in (await project.run("emit", "ci.workflow_run")).stderr
    assert len(from_outside(project)) == 1


@pytest.mark.slow
async def test_emit_needs_no_server_and_reaches_only_its_own_project(project, tmp_path_factory):
    assert (await project.run("emit", "build.done", "-", stdin='\ufeff{"n": 1, "project": "/x"}')).returncode == 0
    assert "one JSON object" in (await project.run("emit", "build.done", "[1]")).stderr
    elsewhere = tmp_path_factory.mktemp("elsewhere")
    async with project.client() as here, project.client(cwd=elsewhere, env=project.env) as there:
        [event] = (await call(here, "memory_events_poll", event_types=["build.done"], since="1h"))["events"]
        assert (
            event["data"].items()
            >= {"n": 1, "origin": "cli", "given_project": "/x", "project": str(project.folder)}.items()
        )
        [short] = (await call(here, "memory_events_poll", events="build.*", since="1h", summaries=True))["events"]
        assert "n=1" in short["summary"] and "data" not in short
        assert (await call(there, "memory_events_poll", events="build.done", since="1h"))["events"] == []


@pytest.mark.slow
async def test_emit_reaches_the_installed_config_from_a_folder_that_has_its_own(project):
    (installed := Path(user_config_file())).parent.mkdir(parents=True)
    installed.write_text("{}")
    await project.run("emit", "build.done")
    for config in (project.path, installed):
        assert "build.done" in (await project.run("events", "--config", config)).stdout


async def test_queued_events_are_withheld_once_their_source_is_no_longer_shared(project):
    project.configure(sources={"ci": SOURCES["ci"] | {"share": "*"}})
    async with project.http() as server, project.client() as agent:
        made = await call(agent, "memory_subscribe", events="ci.*")
        post_as_github(server.url)
        project.configure(sources=SOURCES)

        async def is_refused():
            return (await agent.call_tool("memory_events_poll", {"events": "ci.*"})).is_error

        await eventually(is_refused)
        assert (await call(agent, "memory_events_poll", id=made["id"], wait_seconds=0))["events"] == []
