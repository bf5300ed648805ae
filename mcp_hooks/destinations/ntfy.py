"""ntfy, which puts messages on a phone. A button posts its code to a second topic, which we read."""

import asyncio
import json
import re
from collections.abc import AsyncGenerator, Mapping, Sequence
from dataclasses import replace
from http import HTTPStatus

from mcp_hooks._util.errors import HooksError
from mcp_hooks._util.json import Json, to_json
from mcp_hooks.destinations.base import AttemptResult, DeliveryDefaults, Destination
from mcp_hooks.destinations.notifications import notification_of
from mcp_hooks.destinations.receiver import Endpoint, Receiver
from mcp_hooks.destinations.web import post
from mcp_hooks.events.event import Event
from mcp_hooks.events.models import OWN_FILES_RULE, QUESTIONS
from mcp_hooks.net.connections import Connections
from mcp_hooks.net.guard import parse_url
from mcp_hooks.net.network_faults import NetworkFault
from mcp_hooks.store.tables.deliveries import Delivery

REFILL_SECONDS = 5
"""After a burst, ntfy takes one request in this time. Its 429 has no Retry-After."""
_TOPIC = re.compile(r"[A-Za-z0-9_-]{1,64}")
_ANSWERS = "-answers"
_STREAM_SECONDS = 1800
_SILENCE_SECONDS = 100  # ntfy sends a keepalive every 45 s.
_REFUSED = (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN)
_HIGH_PRIORITY = 4
_SUBSCRIBING_TOOLS = ("memory_subscribe", "memory_subscription_update")


class Ntfy(Destination):
    """One message for each event. The URL is the server's, with the topic at its end."""

    # A question is of use only while it is open, so the early retries are close together.
    defaults = DeliveryDefaults(
        schedule=(1, 2, 5, 10, 15, 30, 30, 30, 60, 60, 120, 300, 300, 600, 1800, 3600, 7200, 18000, 36000),
        backs_off_at_once=True,
        approvals_first=True,
    )
    is_for_config_only = True
    shows_questions = True
    body_note = "It is sent with its topic and any buttons, which are secrets."

    async def deliver(
        self, receiver: Receiver, batch: Sequence[Delivery], connections: Connections
    ) -> list[AttemptResult]:
        [delivery] = batch
        server, topic = split(receiver.endpoint.url)
        message = {"topic": topic, **_message(delivery.event)}
        if delivery.codes:
            headers = await _headers_for_buttons(connections, receiver)
            button: Json = {"action": "http", "url": _answers_url(receiver), "method": "POST", "clear": True}
            button |= {"headers": headers} if headers else {}
            offered = {"Approve": delivery.codes.approve} if _may_approve(delivery.event) else {}
            offered["Deny"] = delivery.codes.deny
            message["actions"] = [button | {"label": label, "body": code} for label, code in offered.items()]
            if "Approve" not in offered:
                message["message"] += "\nTo approve it, read it at your computer: mcp-hooks approvals watch"
        outcome = await post(connections, _at(receiver, f"{server}/"), to_json(message).encode(), {})
        if outcome.http_status == HTTPStatus.TOO_MANY_REQUESTS:
            outcome.retry_after = outcome.retry_after or REFILL_SECONDS
        outcome.is_final |= outcome.http_status == HTTPStatus.BAD_REQUEST
        return [outcome]

    def body(self, delivery: Delivery) -> str:
        return to_json(_message(delivery.event))


def split(url: str) -> tuple[str, str]:
    """The server's URL and the topic. Raises HooksError if the URL is not a topic's."""
    parsed, (server, _, topic) = parse_url(url), url.rstrip("/").rpartition("/")
    if parsed.userinfo or not parsed.path.strip("/") or not _TOPIC.fullmatch(topic):
        raise HooksError(
            "an ntfy url is the server and the topic, as in https://ntfy.example.com/TOPIC, and a token goes in "
            "headers. A topic has up to 64 letters, digits, - and _."
        )
    return server, topic


async def clear(connections: Connections, receiver: Receiver, event: Event) -> AttemptResult:
    """Take the event's notification off the phone."""
    return await post(connections, receiver, b"", {}, path=f"/{event.id}/clear", method="PUT")


async def answers(connections: Connections, receiver: Receiver, seconds_back: float) -> AsyncGenerator[str]:
    """What anyone has posted to the buttons' topic lately, and then posts. Raises NetworkFault or TimeoutError."""
    url, loop = parse_url(f"{_answers_url(receiver)}/json"), asyncio.get_running_loop()
    # A duration, because ntfy's clock may differ from ours.
    headers = {**receiver.endpoint.headers, "X-Since": f"{seconds_back:.0f}s"}
    request = connections.post(url, headers, b"", trusted=True, timeout=_STREAM_SECONDS, method="GET")
    ends_at = loop.time() + _STREAM_SECONDS
    async with asyncio.timeout(receiver.timeout) as limit, request as response:
        if response.status != HTTPStatus.OK:
            raise NetworkFault(f"http-{response.status}")
        limit.reschedule(None)
        while loop.time() < ends_at and (line := await asyncio.wait_for(response.content.readline(), _SILENCE_SECONDS)):
            try:
                item = json.loads(line)
            except ValueError:
                raise NetworkFault("its answer is not ntfy's") from None
            match item:
                case {"event": "message", "message": str(text)}:
                    yield text


async def why_buttons_fail(connections: Connections, receiver: Receiver) -> str | None:
    """Post as a button would, and ask whether we may read that. Returns what the server's owner must change."""
    url = _answers_url(receiver)
    if await _is_refused(connections, receiver, "POST", url, await _headers_for_buttons(connections, receiver)):
        return (
            f"the server refuses a button's post to TOPIC{_ANSWERS}. Let everyone write to *{_ANSWERS}; or let your "
            "token do so, and nobody read the topics without one"
        )
    if await _is_refused(connections, receiver, "GET", f"{url}/auth", receiver.endpoint.headers):
        return f"the server does not let mcp-hooks read TOPIC{_ANSWERS}. Give it a token that may"
    return None


def _message(event: Event) -> Json:
    shown = notification_of(event.type, event.data)
    message: Json = {"title": shown.title, "message": shown.text, "sequence_id": event.id}
    if event.type in QUESTIONS:
        message["priority"] = _HIGH_PRIORITY
    if event.type == "approval_requested" and "approval_url" in event.data:
        message["click"] = event.data["approval_url"]
    return message


def _may_approve(event: Event) -> bool:
    """Whoever reads the topic can press a button, and so must neither change the gate nor send events anywhere."""
    data = event.data
    # Of a subscription's URL, an event shows only the host.
    sends_events = data["tool"].endswith(_SUBSCRIBING_TOOLS) and "://" in to_json(data["arguments"])
    return notification_of(event.type, data).is_whole_call and data.get("rule") != OWN_FILES_RULE and not sends_events


def _answers_url(receiver: Receiver) -> str:
    server, topic = split(receiver.endpoint.url)
    return f"{server}/{topic[: 64 - len(_ANSWERS)]}{_ANSWERS}"


def _at(receiver: Receiver, url: str) -> Receiver:
    return replace(receiver, endpoint=replace(receiver.endpoint, url=url))


async def _headers_for_buttons(connections: Connections, receiver: Receiver) -> dict[str, str]:
    """The topic's readers see a button's headers. So it gets the token only if it needs one, and they need one too."""
    token = {name: value for name, value in receiver.endpoint.headers.items() if name.lower() == "authorization"}
    if not token:
        return {}
    for method, url in [("GET", f"{receiver.endpoint.url.rstrip('/')}/auth"), ("POST", _answers_url(receiver))]:
        if not await _is_refused(connections, receiver, method, url, {}):
            return {}
    return token


async def _is_refused(
    connections: Connections, receiver: Receiver, method: str, url: str, headers: Mapping[str, str]
) -> bool:
    """Whether the server turns away someone who has only these headers."""
    someone = replace(receiver, endpoint=Endpoint(url))
    return (await post(connections, someone, b"", {**headers, "X-Cache": "no"}, method=method)).http_status in _REFUSED
