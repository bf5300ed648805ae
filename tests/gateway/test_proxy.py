"""Every feature of the protocol, from a client of each era to an upstream of each era and transport."""

import json
from contextlib import AsyncExitStack
from itertools import product

import anyio
import pytest
from mcp import MCPError
from mcp.client import advertise
from mcp_types import PromptReference, ResourceTemplateReference

from tests.servers import User, fixture, fixtures_on_http
from tests.servers.fixture_tools import PIXEL, TOOLS
from tests.support import eventually
from tests.support.project import call

pytestmark = [pytest.mark.anyio, pytest.mark.slow]

UPSTREAMS = ["stdio-legacy", "stdio-modern", "http-legacy", "http-modern", "sse-legacy"]


def wire(model):
    return model.model_dump(by_alias=True, mode="json", exclude_unset=True)


def configure(project, url):
    def entry(name):
        transport, _, protocol = name.partition("-")
        if transport == "stdio":
            return fixture(name, protocol=protocol)
        path = "sse" if transport == "sse" else "mcp"
        return {"url": f"{url}/{name}/{path}", "protocol": protocol, "headers": {"X-Team": "blue"}}

    project.configure(servers={name: entry(name) for name in UPSTREAMS}, startup_seconds=40)


class Pairing:
    """One client and one upstream. Each `check_` is one feature; they share the processes, which are slow to start."""

    def __init__(self, project, client, user, era, name):
        self.project, self.client, self.user, self.era, self.name = project, client, user, era, name

    async def call(self, tool, **arguments):
        return await call(self.client, f"{self.name}_{tool}", **arguments)

    async def check_tools(self):
        listed = {tool.name: wire(tool) for tool in (await self.client.list_tools()).tools}
        for name, (_, definition) in TOOLS.items():
            assert listed[f"{self.name}_{name}"] == definition | {"name": f"{self.name}_{name}"}
        result, sent = wire(await self.client.call_tool(f"{self.name}_rich", {})), await TOOLS["rich"][0](None)
        assert (result["content"], result["structuredContent"]) == (sent["content"], sent["structuredContent"])
        assert result["_meta"]["example.com/trace"] == "t1"

    async def check_what_the_upstream_sees(self):
        result = await self.client.call_tool(f"{self.name}_describe", {}, meta={"example.com/trace": "t2"})
        transport, _, era = self.name.partition("-")
        team = None if transport == "stdio" else "blue"
        assert json.loads(result.content[0].text) == {"era": era, "meta": {"example.com/trace": "t2"}, "team": team}
        assert await self.call("test_header", region="Zürich") == "Done."

    async def check_that_no_upstream_is_invited_to_start_a_task(self):
        if self.era == "modern" and self.name.endswith("modern"):
            assert await self.call("client_extensions") == "example.com/other"

    async def check_errors(self):
        assert (await self.client.call_tool(f"{self.name}_test_error_handling", {})).is_error
        with pytest.raises(MCPError) as thrown:
            await self.call("throw")
        assert wire(thrown.value.error) == {"code": -32050, "message": "Out of cheese.", "data": {"cheese": 0}}

    async def check_resources(self):
        client, uri, template = self.client, f"{self.name}://static-text", f"{self.name}://template/{{id}}/data"
        assert uri in [each.uri for each in (await client.list_resources()).resources]
        assert template in [each.uri_template for each in (await client.list_resource_templates()).resource_templates]
        assert (await client.read_resource(uri)).contents[0].text == f"The text of {self.name}."
        assert (await client.read_resource(f"{self.name}://static-binary")).contents[0].blob == PIXEL
        assert (await client.read_resource(template.format(id=7))).contents[0].text == '{"id": "7"}'
        with pytest.raises(MCPError, match="Resource not found") as thrown:
            await client.read_resource(f"{self.name}://nothing")
        assert thrown.value.code == (-32002 if self.era == "legacy" and self.name.endswith("legacy") else -32602)
        assert thrown.value.data == {"uri": f"{self.name}://nothing"}
        completed = await client.complete(ResourceTemplateReference(uri=template), {"name": "id", "value": "th"})
        assert completed.completion.values == ["this", template]

    async def check_prompts(self):
        client, name = self.client, f"{self.name}_test_prompt_with_arguments"
        [listed] = [prompt for prompt in (await client.list_prompts()).prompts if prompt.name == name]
        assert [argument.name for argument in listed.arguments] == ["arg1", "arg2"]
        assert (await client.get_prompt(name, {"arg1": "a"})).messages[0].content.text == '{"arg1": "a"}'
        completed = await client.complete(PromptReference(name=name), {"name": "arg1", "value": "Par"})
        assert completed.completion.values == ["Paris", "test_prompt_with_arguments"]
        asking = await client.get_prompt(f"{self.name}_test_input_required_result_prompt")
        assert json.loads(asking.messages[0].content.text)["user_context"]["content"] == {"name": "ada"}

    async def check_progress_and_logs(self):
        user, tool = self.user, f"{self.name}_test_tool_with_progress"
        user.progress.clear()
        user.logs.clear()
        await self.client.call_tool(tool, {"note": "busy"}, progress_callback=user.on_progress)
        await self.call("test_tool_with_logging")
        await eventually(lambda: len(user.progress) >= 3 and len(user.logs) >= 3)
        assert user.progress == [(0, 100, "busy"), (50, 100, "busy"), (100, 100, "busy")]
        lines = ["Tool execution started", "Tool processing data", "Tool execution completed"]
        assert [log for log in user.logs if log[0] != "debug" or self.era == "modern"] == [("info", x) for x in lines]

    async def check_questions(self):
        self.user.questions.clear()
        answers = await self.call("test_input_required_result_multiple_inputs")
        answers = json.loads(answers.removeprefix("state-ok: "))
        assert answers["user_name"] == {"action": "accept", "content": {"name": "ada"}}
        assert answers["greeting"]["content"]["text"] == "ada says"
        assert answers["client_roots"]["roots"] == [{"uri": "file:///project"}]
        assert sorted(self.user.questions) == ["Hi", "What is your name?"]

    async def check_that_a_call_of_several_rounds_counts_once(self):
        tool = "test_input_required_result_multi_round"
        self.user.questions.clear()
        before = len(self.project_events(tool))
        assert "step2" in await self.call(tool)
        assert self.user.questions == ["What is your name?", "What is your favorite color?"]
        assert self.project_events(tool)[before:] == ["tool_call", "tool_result"]

    async def check_that_a_replayed_request_state_is_a_new_call(self):
        if self.era == "legacy":
            return
        tool = "test_input_required_result_request_state"
        options = {"name": f"{self.name}_{tool}", "allow_input_required": True}
        asked = await self.client.session.call_tool(**options)
        answers = {key: await self.user.on_elicitation(None, each.params) for key, each in asked.input_requests.items()}
        options |= {"input_responses": answers, "request_state": asked.request_state}
        assert "state-ok" in (await self.client.session.call_tool(**options)).content[0].text
        if self.name.endswith("modern"):  # Whether its state can be used twice is the upstream's business.
            await self.client.session.call_tool(**options)
            assert self.project_events(tool) == ["tool_call", "tool_result"] * 2
        else:
            with pytest.raises(MCPError, match="already used"):
                await self.client.session.call_tool(**options)
            assert self.project_events(tool) == ["tool_call", "tool_result", "tool_call", "tool_error"]

    async def check_changes_and_updates(self):
        notices, uri, added = self.user.notices, f"{self.name}://watched-resource", f"added_for_{self.era}"
        async with AsyncExitStack() as stack:
            if self.era == "modern":
                await stack.enter_async_context(
                    self.client.listen(
                        tools_list_changed=True,
                        prompts_list_changed=True,
                        resources_list_changed=True,
                        resource_subscriptions=[uri],
                    )
                )
            else:
                await self.client.subscribe_resource(uri)
                stack.push_async_callback(self.client.unsubscribe_resource, uri)
            notices.clear()
            await self.call("touch", uri=f"{self.name}://static-text")
            await self.call("test_trigger_tool_change", add=added)
            await self.call("test_trigger_prompt_change")
            await self.call("touch", uri=uri)
            wanted = {(f"notifications/{kind}/list_changed", None) for kind in ("tools", "prompts", "resources")}
            wanted.add(("notifications/resources/updated", uri))
            await eventually(lambda: wanted <= set(notices))
            assert {each for _, each in notices} == {None, uri}
            assert await self.call(added) == "New."

    async def check_updates_of_a_resource_that_no_listing_shows(self):
        uri = f"linked://{self.name}"
        async with AsyncExitStack() as stack:
            if self.era == "modern":
                await stack.enter_async_context(self.client.listen(resource_subscriptions=[uri]))
            else:
                await self.client.subscribe_resource(uri)
                stack.push_async_callback(self.client.unsubscribe_resource, uri)
            await self.call("touch", uri=uri)
            await eventually(lambda: ("notifications/resources/updated", uri) in self.user.notices)

    async def check_a_link_to_open(self):
        self.user.questions.clear()
        assert '"accept"' in await self.call("sign_in")
        assert self.user.questions == ["Sign in"]

    async def check_cancellation(self):
        """The last, because a cancelled call holds back another client's questions for some seconds."""
        mark = self.project.folder / f"{self.name}-{self.era}"
        async with anyio.create_task_group() as group:
            group.start_soon(lambda: self.call("hang", mark=str(mark)))
            await eventually(mark.exists)
            group.cancel_scope.cancel()
        await eventually(lambda: mark.read_text() == "started\ncancelled\n")

    def project_events(self, tool):
        with self.project.sqlite() as database:
            rows = database.execute("SELECT type FROM events WHERE tool = ? ORDER BY seq", [f"{self.name}_{tool}"])
            return [row[0] for row in rows]


async def pairings_of(project, stack, connect, era):
    user, extensions = User(), [advertise("io.modelcontextprotocol/tasks"), advertise("example.com/other")]
    options = {"log_level": "info", "extensions": extensions, **user.callbacks}
    client = await stack.enter_async_context(connect(era="auto" if era == "modern" else era, **options))
    assert client.protocol_version == {"legacy": "2025-11-25", "modern": "2026-07-28"}[era]
    assert [name for name in UPSTREAMS if f"{name}_\n\nUse {name} well." in client.instructions] == UPSTREAMS
    return [Pairing(project, client, user, era, name) for name in UPSTREAMS]


@pytest.mark.parametrize(("front", "eras"), [("stdio", "legacy"), ("stdio", "modern"), ("http", "legacy+modern")])
async def test_everything_passes_through_in_every_pairing(project, front, eras):
    async with fixtures_on_http(project, *UPSTREAMS) as remote, AsyncExitStack() as stack:
        configure(project, remote.url)
        connect = project.client if front == "stdio" else (await stack.enter_async_context(project.http())).client
        pairings = [each for era in eras.split("+") for each in await pairings_of(project, stack, connect, era)]
        for check, pairing in product([name for name in vars(Pairing) if name.startswith("check_")], pairings):
            try:
                await getattr(pairing, check)()
            except Exception as error:
                error.add_note(f"In {check}, from a {pairing.era} client to {pairing.name}.\n{project.stderr}")
                raise
    assert "warning" not in project.stderr
    assert "Traceback" not in project.stderr
