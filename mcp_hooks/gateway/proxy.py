"""The middleware that answers a client's requests from the upstream servers."""

import asyncio
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import AbstractContextManager, asynccontextmanager, suppress
from typing import Any, cast

from mcp import MCPError
from mcp.server.context import CallNext, HandlerResult
from mcp_types import INTERNAL_ERROR, INVALID_PARAMS, SubscriptionsListenRequestParams, methods

from mcp_hooks._util.json import Json
from mcp_hooks._util.tasks import Tasks
from mcp_hooks.calls.call import Call, Route
from mcp_hooks.calls.decision import Decision
from mcp_hooks.calls.outcomes import Ran
from mcp_hooks.config import LiveConfig
from mcp_hooks.config.models.config_file import ServerEntry
from mcp_hooks.eventlog.emitter import Emitter
from mcp_hooks.gateway import greeting
from mcp_hooks.gateway.change_watch import ChangeWatch
from mcp_hooks.gateway.clients import Client, Clients
from mcp_hooks.gateway.connection.link import Hello
from mcp_hooks.gateway.directory import Directory
from mcp_hooks.gateway.forwarding import Forwarder
from mcp_hooks.gateway.listings.fetching import KINDS, PROMPTS, TOOLS, Kind
from mcp_hooks.gateway.names import Offer, UpstreamRoute
from mcp_hooks.gateway.resource_updates import ResourceUpdates
from mcp_hooks.gateway.supervisor import Supervisor
from mcp_hooks.gateway.upstream import Upstream
from mcp_hooks.operations.logins import Logins
from mcp_hooks.operations.tool_changes import ToolChanges
from mcp_hooks.protocol import eras, lookalikes
from mcp_hooks.protocol.eras import OUR_INFO, Context
from mcp_hooks.protocol.tool_messages import outcome_of
from mcp_hooks.rules.gate import Gate

_DISCOVER_SECONDS = 7  # The SDK's client gives up on server/discover after 10 s.


class Proxy:
    """Stands between the clients and the upstreams.

    As a middleware it answers every request but tool calls, which reach an upstream only through `execute`.
    `shared` is for HTTP, where many clients use each upstream. `wrap` is for one upstream that keeps its names.
    """

    def __init__(
        self,
        servers: Mapping[str, ServerEntry],
        config: LiveConfig,
        emitter: Emitter,
        logins: Logins,
        *,
        shared: bool,
        wrap: bool,
    ) -> None:
        self._config = config
        self._tasks = Tasks()
        self.clients = Clients(self._tasks, shared=shared, on_leave=self._forget)
        self.directory = Directory(servers, config, emitter, self.clients, wrap=wrap)
        self.supervisor = Supervisor(self.directory, emitter, self._wait_for_hello, logins)
        self._forwarder = Forwarder(self._tasks, shared=shared, wrap=wrap)
        self._updates = ResourceUpdates(self.directory)
        self._wrapped = self.directory.wrapped
        self._hello = Hello()
        self._introduced = asyncio.Event()
        if shared and not wrap:
            self._introduced.set()

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        async with self.supervisor.running():
            try:
                yield
            finally:
                await self._tasks.cancel()

    def join(self, gate: Gate, tool_changes: ToolChanges) -> None:
        self._changes = ChangeWatch(self.directory, self._config, tool_changes)
        gate.checks.insert(0, self._check_for_change)

    async def watch(self) -> None:
        await self._changes.run()

    async def announce_tools(self) -> None:
        self.directory.changed.ring()  # `ChangeWatch` may have tools to withhold now.
        self.directory.announce(TOOLS)

    async def resolve(self, ctx: Context, name: str, is_hidden: Callable[[str], bool]) -> UpstreamRoute:
        """Find where a tool call goes. Raises MCPError if it goes nowhere."""
        self.introduce(ctx)
        if offer := await self.directory.find(TOOLS, name):
            return offer.route
        # A wrapped server may have tools that it does not list. But it may also ignore letter case in a tool's name.
        if self._wrapped and not lookalikes.lookalike_among(name, self.directory.offers[TOOLS]):
            return UpstreamRoute(
                source="unknown", server=self._wrapped.name, name_at_server=name, upstream=self._wrapped
            )
        raise self.directory.unknown(TOOLS, name, lambda known: not (is_hidden(known) or self._is_withheld(known)))

    def route_of_listed(self, tool: Json) -> Route:
        if offer := self.directory.offers[TOOLS].get(tool["name"]):
            return offer.route
        # A wrapped server that declares no tools answers `tools/list` itself, so its tools have no offer.
        return Route(
            source="unknown", server=self._wrapped.name if self._wrapped else None, name_at_server=tool["name"]
        )

    def _is_withheld(self, name: str) -> bool:
        offer = self.directory.offers[TOOLS].get(name)
        return offer is not None and self._changes.withholds(offer.upstream, offer.original, offer.item)

    async def _check_for_change(self, call: Call) -> Decision | None:
        route = call.route
        if not isinstance(route, UpstreamRoute):
            return None
        return await self._changes.objection(route.upstream, route.name_at_server or "", route.definition)

    def reserve(self, route: Route) -> AbstractContextManager[None]:
        assert isinstance(route, UpstreamRoute)
        return route.upstream.reservations

    async def execute(self, call: Call, ctx: Context, call_next: CallNext) -> Ran:
        """Send a call to the upstream of its route. `ctx` only gives the way back to the client."""
        route = call.route
        assert isinstance(route, UpstreamRoute)
        if self._changes.hides:
            # Since the gate's check, the call may have waited for a person, or for its server's restart.
            await route.upstream.connected()
            if objection := await self._check_for_change(call):
                raise MCPError(INTERNAL_ERROR, f"{call.tool} did not run. {objection.reason}")
        params = call.other_fields | {"name": route.name_at_server, "arguments": call.arguments}
        if not self._config.current.command_line.wrap:
            params.pop("task", None)  # `serve` offers no tasks, so the protocol says to run the call as any other.
        result = await self._forwarder.forward(
            ctx, self.clients.of(ctx), route.upstream, params, route.definition.get("inputSchema"), call_id=call.id
        )
        return outcome_of(call, self._for_client(ctx, result))

    async def _wait_for_hello(self) -> Hello:
        await self._introduced.wait()
        return self._hello

    def introduce(self, ctx: Context) -> bool:
        """Release the upstreams' handshakes, which wait for the first client's so as to pass on its capabilities.

        Returns whether a client has introduced itself yet.
        """
        # Any request will do, because many servers answer a client that skips the handshake.
        if not self._introduced.is_set() and (ctx.method in methods.SPEC_CLIENT_METHODS or eras.is_modern(ctx)):
            self._hello = greeting.hello_for(ctx, shared=self.clients.shared, wrap=bool(self._wrapped))
            self._introduced.set()
            self.directory.start_clock()
        elif ctx.method == "initialize" and self._hello.modern and not self.clients.shared:
            # The client probed with `server/discover` and then chose the legacy era, so redo the upstream handshakes.
            self._hello = greeting.hello_for(ctx, shared=False, wrap=bool(self._wrapped))
            for upstream in self.directory.upstreams:
                upstream.greet_again()
            self.directory.start_clock()
        return self._introduced.is_set()

    async def __call__(self, ctx: Context, call_next: CallNext) -> HandlerResult:
        client, params = self.clients.of(ctx), ctx.params or {}
        if ctx.request_id is None:
            await self._pass_notification(ctx)
            return await call_next(ctx)
        if ctx.method in ("initialize", "server/discover"):
            ours = cast(Json, await call_next(ctx))
            client.capabilities, client.info = params.get("capabilities") or {}, params.get("clientInfo")
            result = await self._greet(ctx, ours)
        elif not self._serves(ctx):
            return await call_next(ctx)
        else:
            result = await self._answer(ctx, client, params)
        return self._for_client(ctx, result)

    def _for_client(self, ctx: Context, result: Json) -> Json:
        link = self._wrapped.link if self._wrapped else None
        return eras.for_client(ctx, result, link.server_info if link else OUR_INFO)

    def _serves(self, ctx: Context) -> bool:
        if ctx.method in ("ping", lookalikes.TOOL_CALL) or not self.introduce(ctx):
            return False
        if ctx.method not in methods.SPEC_CLIENT_METHODS:
            if lookalikes.request_method_like(ctx.method):
                return False
            return bool(self._wrapped) and not (self.clients.shared and ctx.method == "tasks/list")
        try:
            methods.validate_client_request(ctx.method, ctx.protocol_version, ctx.params)
        except KeyError:  # The method does not exist in this client's era.
            return False
        return True

    async def _greet(self, ctx: Context, ours: Json) -> Json:
        self.introduce(ctx)
        await self.directory.started(
            lambda upstream: upstream.link or upstream.listings.are_remembered, _DISCOVER_SECONDS
        )
        if self._wrapped:
            return greeting.as_wrapped(ctx, ours, await self._wrapped.connected(), shared=self.clients.shared)
        return greeting.as_gateway(ours, self.directory.upstreams)

    async def _answer(self, ctx: Context, client: Client, params: Mapping[str, Any]) -> Json:
        if ctx.method in methods.SPEC_CLIENT_METHODS and (fault := lookalikes.lookalike_key(params)):
            raise MCPError(INVALID_PARAMS, fault)
        if self._wrapped:
            await self.directory.started(lambda upstream: upstream.link)
        match ctx.method:
            case "prompts/get":
                return await self._by_prompt(ctx, client, params["name"])
            case "subscriptions/listen":
                return await self._listen(ctx)
            case "tools/list" if self._changes.hides:
                return await self._list(ctx, TOOLS)
            case method if self._wrapped and not await self._offers(self._wrapped, method):
                return await self._forwarder.forward(ctx, client, self._wrapped, params)
            case method if method in KINDS:
                return await self._list(ctx, KINDS[method])
            case "completion/complete" if "name" in params["ref"]:
                return await self._by_prompt(ctx, client, params["ref"]["name"])
            case "completion/complete":
                return await self._by_uri(ctx, client, params["ref"]["uri"])
            case "resources/read":
                return await self._by_uri(ctx, client, params["uri"])
            case "resources/subscribe" if params["uri"] not in client.uris:
                await self._updates.watch(params["uri"])
                client.uris.add(params["uri"])
            case "resources/unsubscribe" if params["uri"] in client.uris:
                client.uris.remove(params["uri"])
                await self._updates.unwatch(params["uri"])
            case "resources/subscribe" | "resources/unsubscribe" if self._wrapped and not self.clients.shared:
                # The request changes nothing in the gateway, but a legacy server may have its own answer to it.
                if not (await self._wrapped.connected()).modern:
                    return await self._forwarder.forward(ctx, client, self._wrapped, params)
            case "logging/setLevel":
                await self._set_log_level(client, params["level"])
        await client.flush()
        return {}

    async def _offers(self, upstream: Upstream, method: str) -> bool:
        """Whether a wrapped server has the capability for this method.

        If not, the server answers the request itself.
        """
        capability = method.partition("/")[0].replace("completion", "completions")
        return method in methods.SPEC_CLIENT_METHODS and capability in (await upstream.connected()).capabilities

    async def _list(self, ctx: Context, kind: Kind) -> Json:
        if (ctx.params or {}).get("cursor"):
            raise MCPError(INVALID_PARAMS, "Invalid cursor: the whole listing is on its first page.")
        offers = await self.directory.listing(kind)
        if kind is TOOLS and self._changes.hides:
            offers = await self._accepted_tools()
        items = [offer.item | {kind.key: name} for name, offer in offers.items()]
        extras = self._wrapped.listings[kind].extras if self._wrapped else {}
        return extras | {kind.field: [eras.tool_for_client(ctx, item) for item in items] if kind is TOOLS else items}

    async def _accepted_tools(self) -> dict[str, Offer]:
        await self._changes.catch_up()
        accepted = {}
        for name, offer in self.directory.offers[TOOLS].items():
            if self._is_withheld(name):
                self._changes.note_left_out(offer.upstream, offer.original)
            else:
                accepted[name] = offer
        return accepted

    async def _by_prompt(self, ctx: Context, client: Client, name: str) -> Json:
        params = dict(ctx.params or {})
        offer = await self.directory.find(PROMPTS, name)
        if offer is None and self._wrapped:
            return await self._forwarder.forward(ctx, client, self._wrapped, params)
        if offer is None:
            raise self.directory.unknown(PROMPTS, name)
        if ctx.method == "completion/complete":
            params["ref"] = params["ref"] | {"name": offer.original}
        else:
            params["name"] = offer.original
        return await self._forwarder.forward(ctx, client, offer.upstream, params)

    async def _by_uri(self, ctx: Context, client: Client, uri: str) -> Json:
        refusal = None
        for upstream in await self.directory.resource_owners(uri):
            try:
                return await self._forwarder.forward(ctx, client, upstream, ctx.params or {})
            except MCPError as error:
                refusal = refusal or error
        raise refusal or eras.no_such_resource(uri, modern=eras.is_modern(ctx))

    async def _listen(self, ctx: Context) -> Json:
        params = SubscriptionsListenRequestParams.model_validate(ctx.params, by_name=False)
        watched = []
        try:
            for uri in set(params.notifications.resource_subscriptions or ()):
                with suppress(MCPError):
                    await self._updates.watch(uri)
                    watched.append(uri)
            return (await self.clients.listen(ctx, params)).model_dump(by_alias=True, mode="json", exclude_none=True)
        finally:
            for uri in watched:
                self._tasks.start(self._updates.unwatch(uri))

    def _forget(self, client: Client) -> None:
        for uri in client.uris:
            self._tasks.start(self._updates.unwatch(uri))

    async def _set_log_level(self, client: Client, level: str) -> None:
        """Set a client's log level. A shared upstream sends every level, so the gateway filters for each client."""
        client.log_level = level
        for upstream in [] if self.clients.shared else self.directory.upstreams:
            upstream.log_level = level
            await upstream.set_log_level()

    async def _pass_notification(self, ctx: Context) -> None:
        hop_by_hop = ("notifications/initialized", "notifications/cancelled", "notifications/progress")
        # Many servers run a request that has no id, although they do not answer it.
        is_request = lookalikes.request_method_like(ctx.method)
        if not (self.clients.shared or is_request or ctx.method in hop_by_hop):
            for link in [upstream.link for upstream in self.directory.upstreams]:
                if link and not link.modern:
                    await link.notify(ctx.method, eras.without_envelope(ctx.params) or None)
