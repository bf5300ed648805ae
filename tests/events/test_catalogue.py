"""Every event type has a real source, and the built-in tools fit in a model's context."""

import json
import re

import jsonschema
import pytest
from mcp import MCPError
from starlette.requests import HTTPConnection

from mcp_hooks.agents.reports import HookReport
from mcp_hooks.auth.authenticator import Authenticator
from mcp_hooks.auth.rejections import BadToken
from mcp_hooks.events.callers import OPERATOR, Caller
from mcp_hooks.events.catalogue import Catalogue
from tests.support import eventually
from tests.support.plugins import install
from tests.support.project import call, plain, refusal, webhook

pytestmark = pytest.mark.anyio


@pytest.mark.slow
async def test_the_running_server_delivers_every_type_in_the_catalogue(project, receivers):
    receiver, failing = receivers(), receivers(lambda post: 500)
    install(project, good="def register(context): pass", bad="raise ValueError")
    project.configure(
        servers={"p": plain()},
        webhooks=[webhook(receiver), webhook(failing, "session_start", name="failing", retry_schedule=[])],
        permissions={"rules": {"p_mark": "require_approval"}},
        approvals={"wait_seconds": 0, "ttl_seconds": 3},
        http={"tokens": {"ops": {"token": "the-right-token"}}},
    )
    async with project.client() as client, project.hooks(deliver=False) as operator:
        await call(
            client,
            "memory_subscription_test",
            id=(await call(client, "memory_subscribe", url=receiver.url, events="ping"))["id"],
        )
        with project.sqlite() as database:  # The outage is made to have begun a minute ago.
            aged = "UPDATE breakers SET outage_since = outage_since - 60 WHERE outage_since IS NOT NULL"
            await eventually(lambda: database.execute(aged).rowcount)
        await receiver.wait(1, "subscription_failing")
        failing.answer = lambda post: 200
        await operator.subscriptions.test(OPERATOR, "failing")
        stopped = await call(client, "memory_subscribe", url=failing.url, events="ping")
        await operator.subscriptions.remove(OPERATOR, stopped["id"])
        await call(client, "memory_subscribe", url=failing.url, events="ping")
        for stage in ("start", "turn_start", "question", "turn_end", "end"):
            asks = "permission" if stage == "question" else None
            report = HookReport(client="codex", stage=stage, asks=asks, session_id="s", cwd="/project")
            await operator.agent_calls.handle(report, Caller("local"), is_local=True, seconds=10)
        request = HTTPConnection({"type": "http", "headers": [(b"authorization", b"Bearer wrong")]})
        with pytest.raises(BadToken):
            await Authenticator(operator.config, operator.emitter).identify(request)
        await call(client, "reload_plugins")
        await client.call_tool("p_grow", {})
        await receiver.wait(1, "tool_changed")
        await refusal(client, "p_mark", left="to expire")
        for approve in (True, False):
            request = re.search(r"request (\w+)", await refusal(client, "p_mark"))[1]
            await operator.approvals.decide(request, approve=approve, by="test", grant_seconds=60 if approve else None)
            await client.call_tool("p_mark", {})
            if approve:
                await operator.approvals.revoke(request, by="test")
        a, b, c = [(await call(client, "memory_store", title=title, content="x"))["id"] for title in "abc"]
        await call(client, "memory_promote", id=a)
        await call(client, "memory_link", source_id=a, target_id=b)
        await call(client, "memory_kg_invalidate", source_id=a, target_id=b, relation="related_to")
        await call(client, "memory_consolidate", ids=[a, b], title="ab", summary="x")
        await call(client, "memory_delete", id=c)
        with pytest.raises(MCPError):
            await client.read_resource("none://such")
        with pytest.raises(MCPError):
            await client.get_prompt("none")
        with pytest.raises(MCPError):
            await client.call_tool("p_die", {})
        await eventually(lambda: receiver.of("approval_expired") and receiver.of("server_disconnected"))
        good = project.path.read_text()
        project.path.write_text("")
        await receiver.wait(1, "config_rejected")
        project.path.write_text(json.dumps(json.loads(good) | {"startup_seconds": 9}))
        await receiver.wait(1, "config_reloaded")
    types = Catalogue().types
    assert {post.event for post in receiver.posts} == types.keys()
    for post in receiver.posts:
        jsonschema.validate(post.data, types[post.event].schema() | {"additionalProperties": False})


async def test_the_built_in_tools_fit_in_about_15_kb(project):
    async with project.start("serve") as server:
        await server.initialize()
        listing = (await server.request("tools/list"))["result"]
    assert len(json.dumps(listing, separators=(",", ":"))) < 15_500
    for tool in listing["tools"]:
        assert tool.keys() == {"name", "description", "inputSchema", "outputSchema", "annotations"}
