"""Sends a client's request upstream, and carries the upstream's questions back across the eras."""

import asyncio
import secrets
import uuid
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import anyio
from mcp import MCPError
from mcp_types import INTERNAL_ERROR, INVALID_PARAMS

from mcp_hooks._util.json import Json
from mcp_hooks._util.tasks import Tasks
from mcp_hooks.gateway.clients import Client
from mcp_hooks.gateway.connection.link import Link
from mcp_hooks.gateway.in_flight import ForwardedRequest
from mcp_hooks.gateway.upstream import Upstream
from mcp_hooks.protocol.eras import (
    RESOURCE_NOT_FOUND,
    Context,
    asks_for_input,
    is_modern,
    meta_of,
    without_envelope,
    without_tasks,
)

_PARKED = "parked-"
_PARK_SECONDS = 900
# The limit is shorter over HTTP, because while one client's request is parked, the gateway cannot tell which client
# the upstream's next question is for.
_SHARED_PARK_SECONDS = 120
_MAX_ROUNDS = 100
_ROOTS_SECONDS = 5  # How long a call waits for the roots that another call is fetching.


@dataclass
class _Parked:
    """A request to a legacy upstream that stays open while its modern client answers the upstream's questions."""

    forwarded: ForwardedRequest
    owner: tuple[str, Any]
    """The method and the call id, prompt name or URI. Only a request with the same two may resume this one."""
    work: "asyncio.Task[Json | MCPError]"
    timer: asyncio.TimerHandle | None = None


class Forwarder:
    """Sends requests upstream. Where client and upstream differ in era, it translates the upstream's questions."""

    def __init__(self, tasks: Tasks, *, shared: bool, wrap: bool) -> None:
        self._tasks = tasks
        self._wrap = wrap
        self._park_seconds = _SHARED_PARK_SECONDS if shared else _PARK_SECONDS
        self._parked: dict[str, _Parked] = {}

    async def forward(
        self,
        ctx: Context,
        client: Client,
        upstream: Upstream,
        params: Mapping[str, Any],
        input_schema: Any = None,
        *,
        call_id: str | None = None,
    ) -> Json:
        """Send these params with the method of `ctx`. A tool call has one `call_id` in all its rounds."""
        params = without_envelope(params)
        owner = (ctx.method, call_id or params.get("name") or params.get("uri"))
        try:
            if str(params.get("requestState")).startswith(_PARKED):
                return await self._resume(ctx, client, params, owner)
            link, forwarded = await upstream.connected(), ForwardedRequest(ctx, client)
            if not self._wrap:
                forwarded.capabilities = without_tasks(forwarded.capabilities)
            if forwarded.progress_token is not None:
                params["_meta"] = meta_of(params) | {"progressToken": forwarded.number}
            if forwarded.modern and not link.modern and forwarded.takes_questions:
                return await self._until_question(
                    _Parked(forwarded, owner, self._tasks.start(_run_parked(upstream, link, forwarded, params)))
                )
            with upstream.in_flight.tracking(forwarded):
                return await _run(upstream, link, forwarded, params, input_schema)
        except MCPError as error:
            if (ctx.method, error.code) == ("resources/read", RESOURCE_NOT_FOUND) and is_modern(ctx):
                raise MCPError(INVALID_PARAMS, error.message, error.data) from None
            raise
        finally:
            await client.flush()

    async def _resume(self, ctx: Context, client: Client, params: Json, owner: tuple[str, Any]) -> Json:
        parked = self._parked.get(params["requestState"])
        if parked is None or parked.timer is None or parked.owner != owner:
            raise MCPError(
                INVALID_PARAMS, "This requestState has expired or was already used. The call was not repeated."
            )
        del self._parked[params["requestState"]]
        parked.timer.cancel()
        parked.forwarded.bind(ctx, client)
        for key, response in (params.get("inputResponses") or {}).items():
            if key in parked.forwarded.questions and not (answer := parked.forwarded.questions.pop(key)[1]).done():
                answer.set_result(response)
        return await self._until_question(parked)

    async def _until_question(self, parked: _Parked) -> Json:
        forwarded, work = parked.forwarded, parked.work
        work.add_done_callback(lambda _: forwarded.changed.ring())
        try:
            while not (forwarded.questions or work.done()):
                await forwarded.changed.wait(forwarded.changed.rings)
        except asyncio.CancelledError:
            _abandon(parked)
            raise
        if not forwarded.questions:
            if isinstance(outcome := work.result(), MCPError):
                raise outcome
            return outcome
        state = _PARKED + secrets.token_urlsafe(24)
        self._parked[state] = parked
        parked.timer = asyncio.get_running_loop().call_later(
            self._park_seconds, lambda: _abandon(self._parked.pop(state))
        )
        requests = {key: request for key, (request, _) in forwarded.questions.items()}
        return {"resultType": "input_required", "inputRequests": requests, "requestState": state}


def _abandon(parked: _Parked) -> None:
    parked.work.cancel()
    for _, answer in parked.forwarded.questions.values():
        if not answer.done():
            answer.set_exception(MCPError(INTERNAL_ERROR, "The client did not answer."))


async def _run(upstream: Upstream, link: Link, forwarded: ForwardedRequest, params: Json, input_schema: Any) -> Json:
    """Send a request upstream and return the final result.

    A modern upstream returns its questions as a result. For a legacy client, this function asks the client those
    questions and repeats the request with the answers.
    """
    envelope, round_params = forwarded.envelope() if link.modern else None, params
    for _ in range(_MAX_ROUNDS):
        result = await upstream.request(
            link, forwarded.method, round_params, envelope=envelope, input_schema=input_schema
        )
        if forwarded.modern or not asks_for_input(result):
            return result
        round_params = params | {key: result[key] for key in ["requestState"] if key in result}
        if requests := result.get("inputRequests"):
            round_params["inputResponses"] = {
                key: await _ask_legacy(forwarded, request) for key, request in requests.items()
            }
        else:
            await asyncio.sleep(0.1)
    raise MCPError(INTERNAL_ERROR, f"The server '{upstream.name}' still asked for input after {_MAX_ROUNDS} rounds.")


async def _ask_legacy(forwarded: ForwardedRequest, request: Json) -> Json:
    params = request.get("params")
    if params and params.get("mode") == "url":
        params = {"elicitationId": str(uuid.uuid4())} | params
    return await forwarded.ask(request["method"], params)


async def _run_parked(upstream: Upstream, link: Link, forwarded: ForwardedRequest, params: Json) -> Json | MCPError:
    with anyio.move_on_after(_ROOTS_SECONDS):
        await upstream.in_flight.roots_settled.wait()
    with upstream.in_flight.tracking(forwarded):
        try:
            if upstream.in_flight.missed_roots:
                await _offer_roots(upstream, link, forwarded)
            return await upstream.request(link, forwarded.method, params)
        except MCPError as error:
            return error


async def _offer_roots(upstream: Upstream, link: Link, forwarded: ForwardedRequest) -> None:
    """Have the upstream ask for the roots again, now that there is a call to carry the question."""
    upstream.in_flight.missed_roots = False
    upstream.in_flight.roots_settled.clear()
    try:
        heard = forwarded.changed.rings
        await link.notify("notifications/roots/list_changed")
        await forwarded.changed.wait(heard, 1)
        if answers := [answer for _, answer in forwarded.questions.values()]:
            await asyncio.wait(answers)
            await anyio.sleep(0.2)  # The protocol has no signal for when the upstream has processed the answer.
    finally:
        upstream.in_flight.roots_settled.set()
