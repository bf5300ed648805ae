"""A well-behaved server on the SDK, with every feature of both eras.

`fixture.py [NAME]` serves stdio. `fixture.py --port PORT NAME...` serves /NAME/mcp and /NAME/sse for each name.
A server's name is the scheme of its resources, so that several can stand behind one gateway.
"""

import argparse
import json
import socket
import sys
import warnings
from contextlib import AsyncExitStack, suppress

import anyio
import uvicorn
from fixture_tools import FORGOTTEN, IMAGE, PIXEL, TOOLS, InputRequired, Request, embedded, form, text
from mcp import MCPError
from mcp.server import NotificationOptions, Server
from mcp.server.request_state import RequestStateBoundary, RequestStateSecurity
from mcp.server.sse import SseServerTransport
from mcp.server.stdio import stdio_server
from mcp.server.subscriptions import InMemorySubscriptionBus, ListenHandler
from mcp.shared.exceptions import MCPDeprecationWarning
from mcp.shared.subscriptions import event_from_wire
from mcp_types import server_notification_adapter
from starlette.datastructures import Headers
from starlette.responses import Response
from starlette.routing import Mount, Router

PROMPTS = {
    "test_simple_prompt": [],
    "test_prompt_with_arguments": ["arg1", "arg2"],
    "test_prompt_with_embedded_resource": ["resourceUri"],
    "test_prompt_with_image": [],
    "test_input_required_result_prompt": [],
}


class Fixture:
    def __init__(self, name):
        self.name = name
        self.bus = InMemorySubscriptionBus()
        self.subscribed = set()
        self.resources = {
            f"{name}://static-text": {"mimeType": "text/plain", "text": f"The text of {name}."},
            f"{name}://static-binary": {"mimeType": "image/png", "blob": PIXEL},
            f"{name}://watched-resource": {"mimeType": "text/plain", "text": "Watched."},
        }
        self.server = Server(
            "fixture",
            version="1",
            instructions=f"Use {name} well.",
            on_list_tools=self.list_tools,
            on_call_tool=self.call_tool,
            on_list_resources=self.list_resources,
            on_list_resource_templates=self.list_templates,
            on_read_resource=self.read_resource,
            on_subscribe_resource=self.subscribe,
            on_unsubscribe_resource=self.unsubscribe,
            on_subscriptions_listen=ListenHandler(self.bus),
            on_list_prompts=self.list_prompts,
            on_get_prompt=self.get_prompt,
            on_completion=self.complete,
            on_set_logging_level=self.set_level,
        )
        self.server.middleware.append(RequestStateBoundary(RequestStateSecurity.ephemeral(), default_audience=name))
        options = self.server.create_initialization_options(NotificationOptions(True, True, True))
        self.server.create_initialization_options = lambda: options

    def request(self, ctx):
        async def announce(method, params=None):
            await self.bus.publish(event_from_wire(method, params))
            if not request.modern and (not params or params["uri"] in self.subscribed):
                notification = server_notification_adapter.validate_python({"method": method, "params": params})
                await ctx.session.send_notification(notification)

        request = Request(ctx, announce)
        return request

    async def list_tools(self, ctx, params):
        return _listing(tools=[definition for _, definition in TOOLS.values()])

    async def call_tool(self, ctx, params):
        if params.name not in TOOLS:
            raise MCPError(-32602, f"Unknown tool: {params.name}")
        try:
            result = await TOOLS[params.name][0](self.request(ctx))
        except InputRequired as required:
            return required.args[0]
        if not isinstance(result, dict):
            result = {"content": [text(result)] if isinstance(result, str) else result}
        return {"resultType": "complete"} | result

    async def list_resources(self, ctx, params):
        return _listing(resources=[{"uri": uri, "name": uri, "description": uri} for uri in self.resources])

    async def list_templates(self, ctx, params):
        return _listing(resourceTemplates=[{"uriTemplate": f"{self.name}://template/{{id}}/data", "name": "data"}])

    async def read_resource(self, ctx, params):
        uri = params.uri
        if uri.startswith(f"{self.name}://template/"):
            return _listing(contents=[{"uri": uri, "text": json.dumps({"id": uri.split("/")[3]})}])
        if uri not in self.resources:
            raise MCPError(-32602 if self.request(ctx).modern else -32002, "Resource not found", {"uri": uri})
        return _listing(contents=[{"uri": uri} | self.resources[uri]])

    async def subscribe(self, ctx, params):
        self.subscribed.add(params.uri)
        return {}

    async def unsubscribe(self, ctx, params):
        self.subscribed.discard(params.uri)
        return {}

    async def list_prompts(self, ctx, params):
        prompts = [
            {"name": name, "description": name, "arguments": [{"name": each, "required": True} for each in arguments]}
            for name, arguments in PROMPTS.items()
        ]
        return _listing(prompts=prompts)

    async def get_prompt(self, ctx, params):
        arguments = params.arguments or {}
        if params.name == "test_input_required_result_prompt":
            try:
                arguments = await self.request(ctx).ask(user_context=form("Which context?", context="string"))
            except InputRequired as required:
                return required.args[0]
        blocks = [embedded(arguments["resourceUri"])] if "resourceUri" in arguments else []
        blocks += [IMAGE] if params.name == "test_prompt_with_image" else []
        blocks += [text(json.dumps(arguments))]
        return {"resultType": "complete", "messages": [{"role": "user", "content": block} for block in blocks]}

    async def complete(self, ctx, params):
        subject = getattr(params.ref, "name", None) or params.ref.uri
        return {"resultType": "complete", "completion": {"values": [f"{params.argument.value}is", subject]}}

    async def set_level(self, ctx, params):
        return {}

    async def run(self, streams):
        await self.server.run(*streams, self.server.create_initialization_options())

    def app(self):
        streamable, sse = self.server.streamable_http_app(max_request_body_size=64 << 20), SseServerTransport("/post")

        async def app(scope, receive, send):
            if Headers(scope=scope).get("mcp-session-id") in FORGOTTEN:
                await Response(status_code=404)(scope, receive, send)
            elif scope["path"].endswith("/sse"):
                async with sse.connect_sse(scope, receive, send) as streams:
                    await self.run(streams)
            else:
                await (sse.handle_post_message if scope["path"].endswith("/post") else streamable)(scope, receive, send)

        return app


def _listing(**fields):
    return {"resultType": "complete", "ttlMs": 0, "cacheScope": "private", **fields}


async def main(names, port):
    fixtures = [Fixture(name) for name in names]
    if port is None:
        async with stdio_server() as streams:
            return await fixtures[0].run(streams)
    app, listener = (
        Router([Mount(f"/{each.name}", each.app()) for each in fixtures]),
        socket.create_server(("127.0.0.1", port)),
    )
    async with AsyncExitStack() as stack:
        for each in fixtures:
            await stack.enter_async_context(each.server.session_manager.run())
        print(f"Listening at http://127.0.0.1:{listener.getsockname()[1]}", file=sys.stderr)
        config = uvicorn.Config(app, lifespan="off", ws="none", log_level="error", timeout_graceful_shutdown=0)
        return await uvicorn.Server(config).serve([listener])


if __name__ == "__main__":
    warnings.simplefilter("ignore", MCPDeprecationWarning)
    parser = argparse.ArgumentParser()
    parser.add_argument("--port", type=int)
    parser.add_argument("names", nargs="*", default=["test"])
    with suppress(KeyboardInterrupt):
        anyio.run(lambda: main(**vars(parser.parse_args())))
