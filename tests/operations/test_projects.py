"""A local agent reads only its own project's events, and a private memory is its caller's alone."""

import json
import os
import tempfile
from pathlib import Path

import anyio
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mcp_hooks._util.projects import project_of
from mcp_hooks._util.user_config import user_config_file
from mcp_hooks.events.callers import OPERATOR, Caller
from mcp_hooks.events.catalogue import custom_type
from mcp_hooks.events.filters import Filter
from mcp_hooks.signatures import STANDARD
from mcp_hooks.subscriptions.options import Options
from tests.support import agent_payloads, eventually
from tests.support.agent_reports import fire, mcp, shell
from tests.support.daemons import Daemons
from tests.support.project import SECRET, Project, call, refusal, webhook
from tests.support.receiver import Receiver
from tests.support.repositories import git, repository, worktree

pytestmark = pytest.mark.anyio


def test_a_project_is_the_main_work_tree_or_else_the_folder(tmp_path, monkeypatch):
    home = repository(tmp_path / "home")
    monkeypatch.setenv("HOME", str(home))
    shop, notes = repository(home / "shop"), home / "notes"
    for folder in (shop / "src/deep", notes):
        folder.mkdir(parents=True)
    (home / "link").symlink_to(shop / "src")
    inside = [shop, shop / "src/deep", home / "link", worktree(shop, tmp_path / "fix"), shop / "deleted/folder"]
    assert {project_of(str(folder)) for folder in inside} == {str(shop)}
    apart = [notes, home, repository(shop / "vendored"), worktree(home, tmp_path / "dotfiles"), Path("/")]
    assert [project_of(str(folder)) for folder in apart] == list(map(str, apart))

    git(tmp_path, "clone", "--bare", str(shop), "bare.git")
    siblings = [worktree(tmp_path / "bare.git", tmp_path / name) for name in ("one", "two")]
    assert {project_of(str(folder)) for folder in siblings} == {str(tmp_path / "bare.git")}


def test_a_git_file_that_its_repository_does_not_point_back_to_joins_no_project(tmp_path):
    real, forged = worktree(repository(tmp_path / "shop"), tmp_path / "fix"), tmp_path / "forged"
    forged.mkdir()
    (forged / ".git").write_bytes((real / ".git").read_bytes())
    assert project_of(str(forged)) == str(forged)
    (forged / ".git").unlink()
    os.mkfifo(forged / ".git")
    assert project_of(str(forged)) == str(forged)


@pytest.mark.slow
async def test_after_a_fresh_install_two_repositories_agents_see_nothing_of_each_other(project, receivers, monkeypatch):
    monkeypatch.setenv("HOME", str(project.folder / "home"))
    assert (await project.run("install", "claude-code")).returncode == 0
    shop, blog = repository(project.folder / "shop"), repository(project.folder / "blog")
    folders = {"shop": shop, "blog": blog, "fix": worktree(shop, project.folder / "fix")}
    serve, endpoint = ("serve", "--config", user_config_file()), receivers()

    async def run(name, command):
        fields = {"cwd": str(folders[name]), "session_id": name, "use": command}
        stdin = json.dumps(agent_payloads.shell("claude-code", "before", command, **fields))
        return (await project.run("hook", "claude-code", stdin=stdin, env=daemons.env)).stdout

    async def commands_seen_by(client):
        polled = await call(client, "memory_events_poll", events="tool_call", since="1h", match={"tool": "Bash"})
        return [each["data"]["arguments"]["command"] for each in polled["events"]]

    with Daemons() as daemons:
        async with project.client(*serve, cwd=blog) as in_blog, project.client(*serve, cwd=folders["fix"]) as in_fix:
            made = await call(in_blog, "memory_subscribe", url=endpoint.url, match={"tool": "Bash"})
            for name in ("shop", "fix", "blog"):
                assert await run(name, f"echo {name}") == ""
            assert await commands_seen_by(in_fix) == ["echo shop", "echo fix"]
            assert await commands_seen_by(in_blog) == ["echo blog"]
            [post] = await endpoint.wait()
            assert (post.data["arguments"], post.data["project"]) == ({"command": "echo blog"}, str(blog))

            assert (await call(in_fix, "memory_list_subscriptions"))["count"] == 0
            assert (await call(in_fix, "memory_subscription_replay", subscription_id=made["id"]))["count"] == 0
            assert (await call(in_fix, "memory_unsubscribe", id=made["id"]))["removed"] is False
            assert "no subscription" in await refusal(in_fix, "memory_subscription_update", id=made["id"], paused=True)
            assert (await call(in_blog, "memory_list_subscriptions"))["subscriptions"][0]["project"] == str(blog)


async def test_a_conversation_stays_in_the_project_where_it_began_in_every_process(project_on_each_engine):
    project = project_on_each_engine
    shop, blog = (str(repository(project.folder / name)) for name in ("shop", "blog"))
    async with project.hooks(deliver=False) as one, project.hooks(deliver=False) as other:
        await fire(one, shell(stage="start", cwd=shop))
        await fire(other, shell("moved", cwd=blog))
        for cwd in (shop, blog, "relative"):
            await fire(other, shell("no session", cwd=cwd, session_id=None))
        events, _ = await one.history.events()
    assert [each["data"]["project"] for each in reversed(events)] == [shop, shop, shop, blog, "(unknown)"]


async def test_a_server_that_runs_in_a_wider_folder_gives_an_adopted_calls_outcome_to_the_hooks_project(project):
    shop = str(repository(project.folder / "shop"))
    async with project.client() as client, project.hooks(deliver=False) as hooks:
        await fire(hooks, mcp(project, "memory_list", cwd=shop))
        await call(client, "memory_list")
        events, _ = await hooks.history.events(tool="*memory_list")
    assert [(each["event"], each["data"]["project"]) for each in events] == [("tool_result", shop), ("tool_call", shop)]


@pytest.mark.parametrize(("scope", "seen"), [("project", 0), ("all", 1)])
@pytest.mark.slow
async def test_a_caller_over_http_without_a_token_reads_projects_only_if_the_scope_is_all(project, scope, seen):
    project.configure(subscriptions={"scope": scope})
    async with project.http() as server, server.client() as client, project.hooks(deliver=False) as hooks:
        await fire(hooks, shell())
        polled = await call(client, "memory_events_poll", events="tool_call", since="1h", match={"tool": "Bash"})
    assert len(polled["events"]) == seen


CALLERS = [Caller(name, project=place) for name in ("local", "ann") for place in ("/shop", "/shop/blog", None)]
WAYS = ["poll", "webhook", "replay", "dead letters", "the config's", "events from a cursor"]


async def read_in_every_way(project, emitters, costly):
    """For each caller and way of reading, the numbers of the events that it got."""
    receiver = Receiver(lambda post: (200, {"challenge": post.body["challenge"]}) if "challenge" in post.body else 500)
    once = {"events": "test.tick", "retry_schedule": []}
    # Filters that cost too much for the commit are matched later, by other code.
    match = {"n": ["*", *(f"*{number}*x*" for number in range(300))]} if costly else {}
    project.configure(webhooks=[webhook(receiver, "test.tick", retry_schedule=[])])
    try:
        async with project.hooks() as hooks:
            hooks.catalogue.add(custom_type("test.tick"))
            start, made = (await hooks.feed.read(OPERATOR, Filter(["*"]), None, limit=1)).cursor, {}
            for place, caller in enumerate(CALLERS):
                url, options = f"{receiver.url}/{place}", Options(**once, match=match)
                made[caller] = (await hooks.subscriptions.create(caller, url, None, options))["id"]
            for n, caller in enumerate(emitters):
                await hooks.emitter.add(hooks.factory.custom("test.tick", {"n": n}, caller))
            later = {
                caller: await hooks.event_webhooks.subscribe(
                    caller,
                    receiver.url,
                    STANDARD.key(SECRET),
                    Options(**once),
                    cursor=start,
                    since=None,
                    expires_at=None,
                )
                for caller in CALLERS
            }
            await hooks.late_matcher.drain()

            async def has_settled():
                return (await hooks.deliveries.counts(OPERATOR))[0] == 0

            await eventually(has_settled)

            async def numbers(page):
                return {json.loads(each["payload"])["data"]["n"] for each in (await page)[0]}

            seen = {}
            for place, caller in enumerate(CALLERS):
                polled = await hooks.feed.read(caller, Filter(["test.tick"]), start, limit=100)
                others = [hooks.deliveries.replay(caller, made[other]) for other in CALLERS if other != caller]
                assert [await numbers(page) for page in others] == [set()] * len(others)
                seen[caller] = {
                    "poll": {event.data["n"] for event in polled.events},
                    "webhook": {post.data["n"] for post in receiver.posts if post.path == f"/hook/{place}"},
                    "replay": await numbers(hooks.deliveries.replay(caller, made[caller])),
                    "dead letters": await numbers(hooks.deliveries.dead_letters(caller)),
                    "the config's": await numbers(hooks.deliveries.replay(caller, "audit")),
                    "events from a cursor": await numbers(hooks.deliveries.replay(caller, later[caller].id)),
                }
            return seen
    finally:
        receiver.stop()


@settings(max_examples=12)
@given(emitters=st.lists(st.sampled_from([*CALLERS, None]), min_size=3, max_size=8), costly=st.booleans())
@pytest.mark.slow
def test_whichever_way_a_caller_reads_it_gets_its_own_projects_events_and_no_others(emitters, costly):
    with tempfile.TemporaryDirectory() as folder:
        seen = anyio.run(read_in_every_way, Project(Path(folder)), emitters, costly)
    check_what_was_seen(seen, emitters)


async def test_postgres_keeps_callers_to_their_projects_too(project_on_postgres):
    emitters = [*CALLERS, None]
    check_what_was_seen(await read_in_every_way(project_on_postgres, emitters, costly=False), emitters)


def check_what_was_seen(seen, emitters):
    for caller in CALLERS:
        own = {n for n, by in enumerate(emitters) if by in (None, caller, Caller(caller.name))}
        expected = dict.fromkeys(WAYS, own) | ({} if caller.name == "local" else {"the config's": set()})
        assert seen[caller] == expected, caller


async def test_a_private_memory_and_its_events_stay_with_its_caller_in_its_project(project_on_each_engine):
    project = project_on_each_engine
    serve, elsewhere = ("serve", "--config", str(project.path)), repository(project.folder / "elsewhere")
    async with (
        project.client() as owner,
        project.client(*serve, cwd=elsewhere) as other_project,
        project.client(env={"MCP_HOOKS_AGENT_ID": "bob"}) as other_caller,
    ):

        async def store(client, title, content="a quiet word", **more):
            return (await call(client, "memory_store", title=title, content=content, namespace="a/b", **more))["id"]

        shared = await store(owner, "Shared", "a loud word", scope="team")
        private = await store(owner, "Plan", scope="private")
        assert await store(owner, "Plan") == private
        await call(owner, "memory_link", source_id=shared, target_id=private)
        clone = (await call(owner, "memory_promote", id=private, to_namespace="a"))["clone_id"]
        parts = [await store(owner, "Part", metadata={"scope": "private"}), await store(owner, "Open", "open")]
        merged = (await call(owner, "memory_consolidate", ids=parts, title="Both", summary="a quiet word"))["id"]
        hidden = [private, clone, merged, parts[0]]

        for stranger in (other_project, other_caller):
            assert [each["id"] for each in (await call(stranger, "memory_list"))["memories"]] == [shared]
            assert (await call(stranger, "memory_search", query="quiet"))["count"] == 0
            assert (await call(stranger, "memory_get", id=shared))["links"] == []
            for tool in ("memory_get", "memory_delete", "memory_promote"):
                assert "not found" in await refusal(stranger, tool, id=private)
            events = json.dumps(await call(stranger, "memory_events_poll", events="memory_*", since="1h"))
            assert shared in events and not any(each in events for each in hidden)
        assert await store(other_caller, "Plan", "another plan", on_conflict="error") != private

        assert (await call(owner, "memory_get", id=private))["content"] == "a quiet word"
        assert (await call(owner, "memory_search", query="quiet"))["count"] == 3
        events = json.dumps(await call(owner, "memory_events_poll", events="memory_*", since="1h"))
        assert all(each in events for each in hidden)
