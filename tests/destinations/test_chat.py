"""The chat formats and rate limits, against stand-ins that are as strict as the services."""

import json
import re
import time
from itertools import pairwise
from types import SimpleNamespace

import pytest

from mcp_hooks.destinations import FORMATS
from mcp_hooks.events.callers import OPERATOR
from mcp_hooks.events.event import Event
from mcp_hooks.events.models import ApprovalRequested
from mcp_hooks.store.tables import queue, request_turns
from tests.support import eventually
from tests.support.project import webhook

pytestmark = pytest.mark.anyio

LINK = "https://hooks.example.com/console/approvals/a_b_c"
REQUEST = ApprovalRequested(
    tool="deploy", tokenPrefix="a...", approval_id="a", arguments={}, expires_at="soon", approval_url=LINK
)


class StrictSlack:
    """Takes one message a second, with a burst of two, of at most 4,000 characters."""

    def __init__(self):
        self.lines = []
        self.refused = 0
        self._next_turn = 0

    def __call__(self, post):
        if list(post.body) != ["text"] or not 0 < len(post.body["text"]) <= 4000:
            self.refused += 1
            return 400
        if post.at < self._next_turn - 1:
            self.refused += 1
            return 429, None, {"Retry-After": "1"}
        self._next_turn = max(self._next_turn, post.at) + 1
        self.lines += post.body["text"].splitlines()
        return 200


def strict_discord(post):
    is_quiet = post.body["allowed_mentions"] == {"parse": []} and post.body["flags"] == 4
    fits = 0 < len(post.body["content"].encode("utf-16-le")) // 2 <= 2000
    if not (is_quiet and fits and post.path == "/hook?thread_id=7&wait=true") or "blocked" in post.body["content"]:
        return 400, {"code": 50035}
    return 200, {"id": "1"}


def discord(receiver, **more):
    more = {"url": f"{receiver.url}?thread_id=7", "secret": None, "rate_limit": "100/second", **more}
    return webhook(receiver, "test.*", format="discord", **more)


def message(format_name, **data):
    event = Event("id", "test.tick", 0, json.dumps(data), None)
    return json.loads(FORMATS[format_name].body(SimpleNamespace(event=event)))


async def queue_up(project, count, *payloads, **data):
    async with project.hooks(deliver=False) as hooks:
        for n in range(count):
            hooks.emit("test.tick", n=n, **data)
        for payload in payloads:
            hooks.record(payload)
        await hooks.journal


def numbers(lines):
    return [int(number) for number in re.findall(r"\bn=(\d+)", "\n".join(lines))]


async def test_a_backlog_makes_few_slack_posts_and_an_approval_request_goes_first(project_on_each_engine, receivers):
    project, slack = project_on_each_engine, StrictSlack()
    receiver = receivers(slack)
    project.configure(webhooks=[webhook(receiver, "test.*,approval_requested", format="slack", secret=None)])
    await queue_up(project, 62, REQUEST, padding="x" * 70)
    async with project.hooks() as hooks:
        await hooks.worker.drain()
        assert slack.lines[0] == f'approval_requested: deploy approval_id="a" Decide: {LINK}'
        assert numbers(slack.lines) == list(range(62))
    assert (len(receiver.posts), slack.refused) == (3, 0)


@pytest.mark.parametrize(("format_name", "key"), [("slack", "text"), ("discord", "content"), ("ntfy", "message")])
@pytest.mark.parametrize("paths", [{"paths": ["src/cart.txt"], "kind": "write"}, {}], ids=["agent's tool", "MCP tool"])
def test_a_message_leads_with_the_project_the_agent_and_the_file(format_name, key, paths):
    arguments = {"content": "x" * 5000, "path": "src/cart.txt"}
    sent = message(format_name, tool="Write", arguments=arguments, project="/code/shop", agent_id="codex", **paths)
    assert f"{sent.get('title', '')}: {sent[key]}".removeprefix(": ").startswith(
        "shop · codex · test.tick: Write src/cart.txt arguments="
    )


async def test_an_ordered_chat_neither_joins_nor_reorders(project, receiver):
    entry = webhook(receiver, "test.*,approval_requested", format="slack", ordered=True, rate_limit="100/second")
    project.configure(webhooks=[entry])
    await queue_up(project, 2, REQUEST)
    async with project.hooks():
        texts = [post.body["text"] for post in await receiver.wait(3)]
    assert texts[:2] == ["test.tick: n=0", "test.tick: n=1"]
    assert texts[2].startswith("approval_requested")


async def test_workers_that_share_a_database_share_the_rate_limit(project_on_each_engine, receiver):
    project = project_on_each_engine
    project.configure(webhooks=[webhook(receiver, "test.*", rate_limit="20/second")])
    await queue_up(project, 10)
    started_at = time.time()
    async with project.hooks(), project.hooks(), project.hooks():
        posts = await receiver.wait(10)
    assert sorted(post.data["n"] for post in posts) == list(range(10))
    assert all(post.at - started_at >= index * 0.05 for index, post in enumerate(posts))


async def test_a_turn_goes_to_one_taker_and_follows_an_edited_limit(project_on_each_engine, receiver):
    project_on_each_engine.configure(webhooks=[webhook(receiver)])

    def take(tx, gap):
        if is_taken := request_turns.take(tx, "audit", gap):
            request_turns.use(tx, "audit", 1)
        return is_taken

    async with project_on_each_engine.hooks(deliver=False) as hooks:
        taken = await hooks.database.lease(lambda tx: [take(tx, gap) for gap in (3600, 3600, 0)])
    assert taken == [True, False, True]


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("plain snake_case_name 2*3 ~/a.txt 1.5 12:30:00", "plain snake_case_name 2*3 ~/a.txt 1.5 12:30:00"),
        ("https://evil.example/x www.a.io mailto:x", "https:|//evil.|example/x www.|a.|io mailto:|x"),
        ("*a* _b_ `c` :ok: ~town", "\u2217a* \u02cdb_ \u02cbc` :|ok: ~|town"),
        ("<!channel> @all [a](b)", "&lt;!channel&gt; @|all [a]|(b)"),
    ],
)
def test_slack_changes_only_what_would_be_a_link_or_markup(text, shown):
    assert message("slack", text=text) == {"text": f'test.tick: text="{shown}"'.replace("|", "\u200b")}


def test_discord_shows_event_data_as_text():
    content = message("discord", text="**a** ||b|| [c](http://d.io) <@1> @everyone `e`")["content"]
    expected = r'test.tick: text="\*\*a\*\* \|\|b\|\| \[c\](http:!//d.!io) \<@!1\> @!everyone \`e\`"'
    assert content == expected.replace("!", "\u200b")


async def test_discord_messages_fit_and_a_refused_event_alone_becomes_a_dead_letter(project, receivers):
    receiver = receivers(strict_discord)
    project.configure(webhooks=[discord(receiver, retry_schedule=[0, 0])])
    await queue_up(project, 8, text="😀*" * 100)
    async with project.hooks() as hooks:
        await hooks.worker.drain()
        assert sorted(numbers(post.body["content"] for post in receiver.posts)) == list(range(8))
        assert [strict_discord(post)[0] for post in receiver.posts] == [200] * 2
        assert (await hooks.subscriptions.test(OPERATOR, "audit"))["ok"]
        hooks.emit("test.tick", text="fine")
        await hooks.emit("test.tick", text="blocked")

        async def is_settled():
            return await hooks.deliveries.counts(OPERATOR) == (0, 1)

        await eventually(is_settled, seconds=queue.LEASE_SECONDS - 1)  # A retry must not wait for a lease to end.
    contents = [post.body["content"] for post in receiver.posts]
    assert contents.count('test.tick: text="fine"') == contents.count('test.tick: text="blocked"') == 1


async def test_discord_is_given_the_wait_in_its_reply_and_a_deleted_webhook_is_not_retried(project, receivers):
    answers = iter([(429, {"retry_after": 0.3}), (404, {"code": 10015})])
    receiver = receivers(lambda post: next(answers))
    project.configure(webhooks=[discord(receiver, retry_schedule=[0, 0, 0])])
    async with project.hooks() as hooks:
        await hooks.emit("test.tick")
        await receiver.wait(2)
        await hooks.worker.drain()
        assert await hooks.deliveries.counts(OPERATOR) == (0, 1)
    [(first, second)] = pairwise(receiver.posts)
    assert second.at - first.at >= 0.3
