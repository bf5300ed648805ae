"""The formats `otlp`, `splunk` and `elasticsearch`."""

import json
import time
from types import SimpleNamespace

import pytest

from mcp_hooks.destinations import FORMATS
from mcp_hooks.destinations.base import AttemptResult
from mcp_hooks.destinations.batches import MAX_BATCH_BYTES
from mcp_hooks.destinations.receiver import Endpoint
from mcp_hooks.events.callers import OPERATOR
from mcp_hooks.events.event import Event
from mcp_hooks.events.models import ToolCall
from mcp_hooks.events.trace_context import parse_traceparent
from mcp_hooks.store.tables import queue
from tests.support import eventually
from tests.support.log_stores import POISON, STORES

pytestmark = pytest.mark.anyio
each_format = pytest.mark.parametrize("name", STORES)
TRACE, PARENT = "4bf92f3577b34da6a3ce929d0e0e4736", "00f067aa0ba902b7"
TRACEPARENT = f"00-{TRACE}-{PARENT}-01"


def subscribe(project, receivers, name, events="test.*", **more):
    store = STORES[name]()
    receiver = receivers(store)
    url = f"http://127.0.0.1:{receiver.port}{store.path}"
    entry = {"name": "logs", "url": url, "format": name, "events": events, "headers": {"Authorization": "Key k"}}
    project.configure(webhooks=[entry | more])
    return store, receiver


async def queue_up(project, values):
    async with project.hooks(deliver=False) as hooks:
        commits = [hooks.emit("test.tick", n=n, value=value) for n, value in enumerate(values)]
        await commits[-1]


def numbers(store):
    return sorted(data["n"] for data in store.stored)


def deliveries(count, kind="test.tick", text="{}"):
    return [SimpleNamespace(id=n, event=Event(f"id-{n}", kind, time.time(), text, None)) for n in range(count)]


async def judge(name, batch, *replies):
    """Send a batch, and answer with these replies. Returns each verdict in a word, and the requests."""
    requests, left = [], list(replies)

    async def post(body, headers, *, needs_reply=False, path=""):
        requests.append((path, body))
        status, reply = left.pop(0)
        raw = reply if isinstance(reply, bytes) else json.dumps(reply).encode()
        return AttemptResult(0, error=None if status < 300 else f"http-{status}", http_status=status, reply=raw)

    verdicts = await FORMATS[name].send(SimpleNamespace(id="logs", target="http://127.0.0.1"), batch, post)
    assert not left and not any(POISON in (verdict.error or "") for verdict in verdicts)
    return ["ack" if not each.error else "dead" if each.is_final else "retry" for each in verdicts], requests


@each_format
async def test_a_bad_event_is_the_only_dead_letter_of_its_batch_and_can_be_redelivered(project, receivers, name):
    store, receiver = subscribe(project, receivers, name)
    values = [1, "a\nb\u2028\ud800", {"a": [1]}, [None], 1e300] * 50
    values[7] = POISON
    await queue_up(project, values)
    async with project.hooks() as hooks:
        await eventually(lambda: len(store.stored) == 249)
        await hooks.worker.drain()
        assert numbers(store) == [n for n in range(250) if n != 7]
        assert len(receiver.posts) < 20 and receiver.posts[0].headers["authorization"] == "Key k"
        assert await hooks.deliveries.counts(OPERATOR) == (0, 1)
        assert POISON in str(await hooks.deliveries.replay(OPERATOR, "logs"))
        receiver.answer = lambda post: store(type(post)(**vars(post) | {"raw": post.raw.replace(b"poison", b"ok")}))
        await hooks.deliveries.redeliver(OPERATOR, "logs")
        await eventually(lambda: numbers(store) == list(range(250)))
        await hooks.subscriptions.test(OPERATOR, "logs")
        await hooks.worker.drain()
        assert len(store.stored) == 251 and await hooks.deliveries.counts(OPERATOR) == (0, 0)
    assert FORMATS[name].is_for_config_only


@each_format
async def test_a_batch_is_retried_after_a_503_and_halved_after_a_413(project, receivers, name):
    store, receiver = subscribe(project, receivers, name, retry_schedule=[0.01])
    receiver.answer = lambda post: 503 if len(receiver.posts) == 1 else 413 if len(post.raw) > 2000 else store(post)
    await queue_up(project, range(30))
    async with project.hooks():
        await eventually(lambda: numbers(store) == list(range(30)))


@each_format
async def test_a_request_stays_within_the_size_limit_however_its_events_are_escaped(name):
    batch = deliveries(200, text=json.dumps({"value": '"é' * 8000}, ensure_ascii=False))
    fitting = FORMATS[name].how_many_fit(batch)
    _, [(_, body)] = await judge(name, batch[:fitting], (503, {}))
    assert MAX_BATCH_BYTES / 2 < len(body) <= MAX_BATCH_BYTES


@each_format
async def test_only_a_status_that_the_service_calls_temporary_is_retried(name):
    expected = {429: "retry", 502: "retry", 503: "retry", 504: "retry", 301: "dead", 401: "dead", 404: "dead"}
    for status, verdict in (expected | {500: "dead" if name == "otlp" else "retry"}).items():
        assert (await judge(name, deliveries(2), (status, POISON)))[0] == [verdict] * 2
    assert (await judge(name, deliveries(4), (413, {}), (429, {})))[0] == ["retry"] * 4
    assert (await judge(name, deliveries(2), (400, {}), (400, {}), (413, {})))[0] == ["dead"] * 2


async def test_a_lease_for_many_batches_does_not_load_a_whole_backlog_of_large_events(project, receivers):
    subscribe(project, receivers, "splunk")
    await queue_up(project, ["word " * 1200] * 150)
    async with project.hooks(deliver=False) as hooks:
        leases = [await hooks.database.lease(lambda tx: queue.lease(tx, "w", "logs", 6400, False)) for _ in range(2)]
    assert [len(leased) for leased in leases] == [100, 50]


def items(*statuses):
    return {"items": [{"create": {"status": status}} for status in statuses]}


@each_format
async def test_a_reply_that_cannot_be_understood_is_no_success(name):
    odd = {
        "otlp": [{"partialSuccess": POISON}, {"partialSuccess": {"rejectedLogRecords": "-1"}}],
        "splunk": [b"", {}, {"code": False}, {"code": 6}, {"code": 0, "invalid-event-number": 2}],
        "elasticsearch": [b"", {"errors": False}, items(201), items(201, "201"), {"items": [1, 2]}, {"items": "ab"}],
    }
    for reply in [b"<html>poison", b"\xff", b"[" * 60_000, [], None, *odd[name]]:
        assert "ack" not in (await judge(name, deliveries(2), (200, reply)))[0], reply


async def test_each_item_of_a_bulk_reply_has_its_own_verdict():
    verdicts, _ = await judge("elasticsearch", deliveries(5), (200, items(201, 409, 400, 429, 503)))
    assert verdicts == ["ack", "ack", "dead", "retry", "retry"]


async def test_arguments_of_changing_types_do_not_break_an_index_s_mapping(project, receivers):
    store, _ = subscribe(project, receivers, "elasticsearch", "tool_call")
    async with project.hooks() as hooks:
        for value in (1, {"a": 2}):
            await hooks.record(ToolCall(tool="t", source="native", arguments={"x": value}, call_id="c"))
        await eventually(lambda: len(store.stored) == 2)
    assert {data["arguments"] for data in store.stored} == {'{"x":1}', '{"x":{"a":2}}'}


async def test_splunk_is_sent_again_only_what_came_after_the_invalid_event():
    for status in (200, 400):
        invalid = status, {"code": 6, "invalid-event-number": 1, "text": POISON}
        verdicts, requests = await judge("splunk", deliveries(3), invalid, (200, {"code": 24}))
        assert verdicts == ["ack", "dead", "ack"] and json.loads(requests[1][1])["event"]["id"] == "id-2"
    assert (await judge("splunk", deliveries(3), (400, {"code": 10})))[0] == ["dead"] * 3


async def test_a_partial_success_is_never_sent_again(caplog):
    for rejected, verdict in [("0", "ack"), ("1", "ack"), (2, "dead")]:
        reply = {"partialSuccess": {"rejectedLogRecords": rejected, "errorMessage": POISON}}
        assert (await judge("otlp", deliveries(2), (200, reply)))[0] == [verdict] * 2
    assert "rejected 1 of 2 records" in caplog.text and POISON not in caplog.text


async def test_a_call_is_delivered_only_with_its_span_and_a_retry_repeats_that_span():
    batch = [*deliveries(1, "tool_result", '{"tool":"t","duration_ms":5}'), deliveries(2)[1]]
    verdicts, first = await judge("otlp", batch, (503, {}))
    assert verdicts == ["retry", "retry"]
    verdicts, second = await judge("otlp", batch, (404, {}), (200, {}))
    assert verdicts == ["dead", "ack"] and second[0] == first[0] and second[1][0] == "/v1/logs"


async def test_each_finished_call_is_a_span_under_the_traceparent_that_came_with_it(project, receivers):
    store, _ = subscribe(project, receivers, "otlp", "tool_*")
    requests = {
        "good": {"name": "memory_list_subscriptions", "_meta": {"traceparent": TRACEPARENT}},
        "failed": {"name": "memory_unsubscribe", "_meta": {"traceparent": "not one"}},
        7: {"name": "no_such_tool", "_meta": {"traceparent": TRACEPARENT}},
    }
    async with project.start("serve") as server:
        await server.initialize()
        for request_id, params in requests.items():
            await server.send({"id": request_id, "method": "tools/call", "params": params})
        await eventually(lambda: len(store.logs) == 6)
    values = [{each.key: each.value.string_value for each in span.attributes} for span in store.spans]
    by_id = {each["jsonrpc.request.id"]: (span, each) for span, each in zip(store.spans, values, strict=True)}
    span, attributes = by_id["good"]
    assert (span.trace_id.hex(), span.parent_span_id.hex()) == (TRACE, PARENT)
    assert (span.name, span.kind, span.status.code) == ("tools/call memory_list_subscriptions", 2, 0)
    assert 0 <= span.end_time_unix_nano - span.start_time_unix_nano < 60e9
    assert (attributes["mcp.method.name"], attributes["gen_ai.tool.name"]) == tuple(span.name.split())
    span, attributes = by_id["failed"]
    assert (span.parent_span_id, span.status.code, attributes["error.type"]) == (b"", 2, "tool_error")
    span, attributes = by_id["7"]
    assert span.trace_id.hex() == TRACE
    assert attributes["error.type"] == attributes["rpc.response.status_code"] == "-32602"
    assert {record.span_id for record in store.logs} == {b"", *(span.span_id for span in store.spans)}


def test_only_a_valid_traceparent_is_kept():
    assert str(parse_traceparent(TRACEPARENT)) == str(parse_traceparent(f"01-{TRACE}-{PARENT}-01-more")) == TRACEPARENT
    zeros = [TRACEPARENT.replace(part, "0" * len(part)) for part in (TRACE, PARENT)]
    for value in [None, 7, TRACEPARENT.upper(), TRACEPARENT + "\n", TRACEPARENT + "-x", "ff" + TRACEPARENT[2:], *zeros]:
        assert parse_traceparent(value) is None


def test_a_path_or_query_that_a_format_adds_keeps_the_url_s_own_escapes():
    endpoint = Endpoint("http://127.0.0.1/%3Ca%2Fd%3E/?x=1")
    assert endpoint.below("/v1/logs").url == "http://127.0.0.1/%3Ca%2Fd%3E/v1/logs?x=1"
    assert endpoint.below("?y=2").url == "http://127.0.0.1/%3Ca%2Fd%3E/?x=1&y=2"


async def test_a_document_in_the_failure_store_is_a_dead_letter(project, receivers):
    store, _ = subscribe(project, receivers, "elasticsearch")
    store.has_failure_store = True
    await queue_up(project, [1, POISON])
    async with project.hooks() as hooks:
        await hooks.worker.drain()
    [dead] = await project.json("dlq", "list")
    assert (numbers(store), "failure store" in dead["last_error"]) == ([0], True)
