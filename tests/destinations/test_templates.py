"""The `template` format, and the manual's recipes for it."""

import json
import re
from datetime import datetime

import pytest
from cloudevents.core.bindings.http import HTTPMessage, from_http_event
from pydantic import TypeAdapter, ValidationError

from mcp_hooks import verify
from mcp_hooks.config import load
from mcp_hooks.destinations.templates import Template
from mcp_hooks.events.callers import OPERATOR
from mcp_hooks.events.event import Event
from mcp_hooks.events.models import ToolError
from mcp_hooks.subscriptions.options import CallersFormatName
from tests.support.project import ROOT, SECRET, webhook

pytestmark = pytest.mark.anyio

ROUTING_KEY = "abcdefgh" * 4


def render(template, **data):
    event = Event("the-id", "test.tick", 0, json.dumps(data), None)
    return json.loads(Template.parse(template, lambda text: text.replace("${VAR}", "{{id}}")).render(event))


def recipe(heading, receiver):
    page = (ROOT / "docs/destinations.md").read_text("utf-8")
    [entry] = json.loads(re.search(rf"### {heading}\n.*?```json\n(.*?)```", page, re.DOTALL)[1])["webhooks"]
    return entry | {"url": receiver.url}


def strict_teams(post):
    [attachment] = post.body["attachments"]
    card = attachment["content"]
    [block] = card["body"]
    assert len(post.raw) < 20_000
    assert (post.body["type"], attachment["contentType"]) == ("message", "application/vnd.microsoft.card.adaptive")
    assert (card["type"], card["version"], block["type"]) == ("AdaptiveCard", "1.4", "RichTextBlock")
    assert all(run["type"] == "TextRun" and run["text"].strip() for run in block["inlines"])
    return 202


def strict_pagerduty(post):
    body, payload = post.body, post.body["payload"]
    assert set(body) == {"routing_key", "event_action", "dedup_key", "payload"}
    assert (body["routing_key"], body["event_action"]) == (ROUTING_KEY, "trigger")
    assert 0 < len(body["dedup_key"]) <= 255
    assert 0 < len(payload["summary"]) <= 1024
    assert payload["severity"] in ("critical", "error", "warning", "info")
    assert payload["source"]
    assert datetime.fromisoformat(payload["timestamp"]).tzinfo
    assert isinstance(payload["custom_details"], dict)
    return 202, {"status": "success"}


def test_a_lone_placeholder_keeps_its_type_and_a_missing_field_is_null_or_empty():
    template = ["{{data.n}}", "{{ data.a }}", "{{data.a.b}}!", "{{data.no}}", "({{data.n.no}})", "{{summary}}", 1, None]
    assert render(template, n=2, a={"b": True}) == [2, {"b": True}, "true!", None, "()", 'n=2 a={"b":true}', 1, None]


@pytest.mark.parametrize("text", ['","admin":true,"x":"', "{{id}}", "${VAR}", "\\1 \\g<0> \\", "a\nb", "ann@a.io"])
def test_event_data_stays_one_value_and_is_not_expanded(text):
    assert render({"a": "{{data.text}}", "b": "({{data.text}})"}, text=text) == {"a": text, "b": f"({text})"}


def test_a_variable_s_value_is_not_expanded():
    assert render("${VAR} {{id}}") == "{{id}} the-id"


@pytest.mark.parametrize("mention", ["@ann", "@everyone", "<!channel>", "<@U1>", "<at>Ann</at>", "<users/all>"])
def test_only_the_template_itself_can_mention_anyone(mention):
    template = [f"{mention} {{{{summary}}}}", "{{data}}", "{{data.head}}{{data.tail}}"]
    rendered = render(template, nested={mention: [mention]}, head=mention[0], tail=mention[1:])
    assert rendered[0].startswith(mention)
    assert json.dumps(rendered).count(mention) == 1


@pytest.mark.parametrize(
    ("entry", "complaint"),
    [
        ({"template": "{{sumary}}"}, "'sumary' is not a placeholder"),
        ({"template": ["{{data.}}"]}, "not a placeholder"),
        ({"template": {"a": "{{id}"}}, "not closed"),
        ({"template": {"{{id}}": 1}}, "a key cannot"),
        ({"format": "template"}, "needs a template"),
        ({"format": "slack", "template": {}}, "takes no template"),
        ({"rate_limit": "often"}, "30/minute"),
    ],
)
def test_a_bad_template_or_rate_is_a_mistake_in_the_config(project, entry, complaint):
    project.configure(webhooks=[{"url": "http://127.0.0.1/hook", "events": "*", **entry}])
    config = load(project.path)
    assert not config.subscribers
    assert complaint in config.problems[0].message


@pytest.mark.parametrize("name", ["discord", "template"])
def test_an_agent_cannot_choose_a_format_of_the_config(name):
    with pytest.raises(ValidationError, match="only a subscriber in the config"):
        TypeAdapter(CallersFormatName).validate_python(name)


async def test_a_template_s_variable_is_a_secret_that_holds_the_subscriber_until_set(project, receivers, monkeypatch):
    standard, evokore, template = receivers(), receivers(), {"route": "${ROUTE}", "said": "{{data.said}}"}
    project.configure(
        webhooks=[
            webhook(standard, "test.*", format="template", template=template),
            webhook(evokore, "test.*", name="other", secret="plain", template=template),
        ]
    )
    monkeypatch.setenv("ROUTE", "")
    assert all("ROUTE is not set" in each.held for each in load(project.path).subscribers)
    monkeypatch.delenv("ROUTE")
    await project.emit(said="early")
    assert not standard.posts
    monkeypatch.setenv("ROUTE", "ordinary-words")
    async with project.hooks() as hooks:
        await standard.wait()
        await hooks.emit("test.tick", said="ordinary-words")
        await hooks.worker.drain()
        replayed, _ = await hooks.deliveries.replay(OPERATOR, "audit")
    for receiver, secret in [(standard, SECRET), (evokore, "plain")]:
        bodies = [verify(post.raw, post.headers, secret) for post in receiver.posts]
        assert {body["route"] for body in bodies} == {"ordinary-words"}
        assert {body["said"] for body in bodies} == {"early", "[REDACTED]"}
    assert [list(json.loads(each["payload"])) for each in replayed] == [["id", "timestamp", "event", "data"]] * 2
    assert b"ordinary-words" not in project.stored_bytes()


async def test_the_manual_s_recipes_are_accepted_after_a_retry_and_by_a_test(project, receivers, monkeypatch):
    monkeypatch.setenv("PAGERDUTY_ROUTING_KEY", ROUTING_KEY)
    teams, pagerduty = receivers(strict_teams), receivers(strict_pagerduty)
    broker = receivers(lambda post: 503 if len(broker.posts) == 1 else 202)
    entries = [recipe("Microsoft Teams", teams), recipe("PagerDuty", pagerduty), recipe("CloudEvents", broker)]
    project.configure(webhooks=entries)
    assert not load(project.path).problems
    async with project.hooks() as hooks:
        await hooks.record(ToolError(tool="ls", arguments={"é": '" ' * 9000}, error="no", call_id="c", duration_ms=1))
        await broker.wait(2)
        await hooks.worker.drain()
        assert await hooks.deliveries.counts(OPERATOR) == (0, 0)
        for entry in entries:
            assert (await hooks.subscriptions.test(OPERATOR, entry["name"]))["ok"]
    assert len(teams.posts) == len(pagerduty.posts) == 2
    assert broker.posts[1].headers["content-type"] == "application/cloudevents+json"
    event = from_http_event(HTTPMessage(broker.posts[1].headers, broker.posts[1].raw))
    assert (event.get_type(), event.get_id()) == ("mcp-hooks.tool_error", pagerduty.posts[0].body["dedup_key"])
    assert event.get_data()["tool"] == "ls"
