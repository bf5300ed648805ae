"""The packs ask before an accident, and at no other time. Every line here is only text for the rules to judge."""

from contextlib import asynccontextmanager
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mcp_hooks.agents.clients import CLIENTS
from mcp_hooks.agents.hooks.routes import route_of
from mcp_hooks.calls.call import Call, Route
from mcp_hooks.config.models.rules import EFFECT_FIELDS, PACKS
from mcp_hooks.events.callers import Caller
from mcp_hooks.rules import packs
from mcp_hooks.rules.effects import losses
from mcp_hooks.rules.effects.of_call import Effects
from tests.support.agent_reports import fire, shell
from tests.support.repositories import git, with_work_to_lose

pytestmark = pytest.mark.anyio


@pytest.fixture
def shop(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    return with_work_to_lose(tmp_path / "home/shop")


def call_in(folder, arguments, route=None, tool="Bash", **more):
    route, caller = route or Route(source="agent", kind="shell"), Caller("local", project=str(folder))
    given = {"tool": tool, "arguments": arguments, "shown_arguments": arguments, "cwd": str(folder)} | more
    return Call(**given, caller=caller, conversation="c", route=route)


@asynccontextmanager
async def judge(project, folder, **permissions):
    """Yields a function that decides a line, an agent's tool, or with `route` a proxied one."""
    project.configure(permissions={"packs": "*"} | permissions)

    async def decide(line=None, *, tool="Bash", client="claude-code", route=None, is_local=True, **arguments):
        arguments = {"command": line} if line else arguments
        report = CLIENTS[client].read({"tool_name": tool, "tool_input": arguments})
        route = route or route_of(report, hooks.config.current)
        return await hooks.gate.decide(call_in(folder, arguments, route, tool, paths=report.paths, is_local=is_local))

    async with project.hooks(deliver=False) as hooks:
        yield decide


@pytest.mark.parametrize("name", PACKS)
async def test_each_rule_stops_and_passes_its_own_examples(project, shop, name):
    async with judge(project, shop) as decide:
        for each in packs.load(name).rules:
            assert each.stops and each.passes and each.rule.reason
            assert {line: (await decide(line)).rule for line in each.stops} == dict.fromkeys(each.stops, each.rule.name)
            assert {line: (await decide(line)).action for line in each.passes} == dict.fromkeys(each.passes, "allow")


async def test_the_question_names_what_would_be_lost_and_is_not_asked_once_that_is_committed(project, shop):
    (shop / "src/tax.py").write_text("changed")
    (shop / "README.md").write_text("changed")
    lines = ["git reset --hard", "rm -rf src", "git checkout .", "git clean -fd", "rm -rf *"]
    async with judge(project, shop) as decide:
        assert (await decide(lines[0])).reason.startswith("It would discard changes to README.md and 2 more. ")
        assert (await decide(lines[1])).reason.startswith("It would delete src/cart.py and 1 more. ")
        git(shop, "add", "--all")
        git(shop, "commit", "-m", "Keep")
        assert [line for line in lines if (await decide(line)).action != "allow"] == []
        (shop / "data").mkdir()
        (shop / "data/shop.sqlite3").write_text("rows")
        assert "data/shop.sqlite3" in (await decide("rm -r data")).reason


async def test_a_worktree_a_plain_folder_and_a_path_with_blanks_are_looked_at_too(project, shop):
    fix, plain = shop.parent / "my fix", shop.parent / "plain"
    git(shop, "worktree", "add", "--detach", str(fix))
    (plain / "dist").mkdir(parents=True)
    for file in (fix / "new work.py", plain / "essay.txt", plain / "dist/a.js"):
        file.write_text("words")
    async with judge(project, fix) as decide:
        assert "new work.py" in (await decide('rm "$PWD"/*.py')).reason
        assert (await decide("rm README.md")).action == "allow"
    async with judge(project, plain) as decide:
        assert [(await decide(line)).action for line in ("rm essay.txt", "rm -r dist")] == ["require_approval", "allow"]


async def test_looking_runs_none_of_the_repositorys_programs(project, shop):
    ran, program = project.folder / "ran", project.folder / "program"
    program.write_text(f"#!/bin/sh\ntouch {ran}\ncat\n")
    program.chmod(0o755)
    (shop / ".git/hooks/post-index-change").symlink_to(program)
    (shop / ".git/info/attributes").write_text("*.py filter=a=b.c\n*.md filter=other\n")
    for key in ("core.fsmonitor", "filter.a=b.c.clean", "filter.other.process"):
        git(shop, "config", key, str(program))
    git(shop, "config", "filter.other.required", "true")
    for name in ("README.md", "src/tax.py"):
        (shop / name).write_text("other\n")  # Of the same size, so that git must read the file to compare it.
    async with judge(project, shop) as decide:
        assert "README.md and 2 more" in (await decide("git reset --hard")).reason
    assert not ran.exists()


async def test_a_look_that_fails_or_cannot_be_made_asks(project, shop, monkeypatch):
    async with judge(project, shop) as decide:
        assert "on another machine" in (await decide("rm README.md", is_local=False)).reason
        with monkeypatch.context() as patch:
            patch.setattr(losses, "SECONDS", 0)
            assert "looking took over" in (await decide("rm README.md")).reason
        (shop / ".git/index").write_text("damaged")
        assert "git status failed" in (await decide("rm README.md")).reason


async def test_an_agent_clears_away_its_own_scratch_file_unasked_but_not_another_conversations(project, shop):
    project.configure(permissions={"packs": "*"}, approvals={"ask_in_client": True})
    here = {"cwd": str(shop), "can_ask": True}
    async with project.hooks(deliver=False) as hooks:
        assert (await fire(hooks, shell("echo 1 > try.py", **here))).action == "none"
        (shop / "try.py").write_text("1")
        assert (await fire(hooks, shell("echo 2 > try.py; rm try.py", **here))).action == "none"
        assert (await fire(hooks, shell("rm try.py", session_id="other", **here))).action == "ask"


@pytest.mark.parametrize("change", ["echo A=1 >> .env", "sed -i s/a/b/ .env", "cp .env.example .env"])
async def test_an_edit_or_a_question_that_was_not_answered_leaves_a_file_protected(project, shop, change):
    project.configure(permissions={"packs": "*"}, approvals={"ask_in_client": True})
    async with project.hooks(deliver=False) as hooks:
        await fire(hooks, shell(change, cwd=str(shop), can_ask=True))
        assert (await fire(hooks, shell(": > .env", cwd=str(shop), can_ask=True))).action == "ask"


async def test_a_name_with_brackets_or_control_characters_and_a_link_are_taken_for_what_they_are(project, shop):
    (shop / "app/[id]").mkdir(parents=True)
    (shop / "app/[id]/pa\x1b\nge.tsx").write_text("work")
    (shop / "settings").symlink_to(".env")
    async with judge(project, shop) as decide:
        for line in ("rm -r 'app/[id]'", r"rm app/\[id\]/*", "git clean -f 'app/[id]'"):
            assert r"app/[id]/pa\x1b\nge.tsx" in (await decide(line)).reason
        assert (await decide(tool="Read", file_path="settings")).rule == "secrets.show-file"


async def test_work_that_the_line_saves_first_is_not_lost(project, shop):
    async with judge(project, shop) as decide:
        for saving in ("git add -A && git commit -m a", "git diff > /tmp/a.patch", "git stash"):
            assert (await decide(f"{saving} && git checkout -- src")).action == "allow"
        assert (await decide("git diff && git checkout -- src")).action == "require_approval"


async def test_the_users_rules_come_first_and_a_pack_loosens_no_default(project, shop):
    rules = [{"match": {"arguments.command": {"command": "npm publish *"}}, "action": "allow"}]
    async with judge(project, shop, rules=rules, packs=["publishing"]) as decide:
        lines = "npm publish", "npm publish && cargo publish", "rm -rf ~"
        assert [(await decide(line)).action for line in lines] == ["allow", "require_approval", "allow"]
    async with judge(project, shop, default="deny") as decide:
        assert (await decide("rm -rf ~")).action == "deny"


async def test_a_users_rule_can_use_what_the_packs_use(project, shop):
    rules = [{"match": {"deletes": {"path": "**/README.md"}}, "action": "deny"}]
    rules += [{"match": {"runs": {"words": "make deploy !-n"}}, "action": "deny"}]
    async with judge(project, shop, rules=rules, packs=[]) as decide:
        lines = "cd src && rm ../README.md", "uv run make -j 4 deploy", "make -n deploy", "cat README.md"
        assert [(await decide(line)).action for line in lines] == ["deny", "deny", "allow", "allow"]


async def test_file_tools_and_mcp_tools_are_judged_too(project, shop):
    proxied = {"route": Route(source="proxied", server="s")}
    asked = {
        "secrets.show-file": [
            {"tool": "Read", "file_path": ".env"},
            {"tool": "Grep", "pattern": "KEY", "glob": ".env*"},
            {"tool": "Grep", "pattern": "KEY", "glob": "*.{env,ts}", "output_mode": "content"},
            {"tool": "read_file", "client": "gemini", "file_path": "@.env.local"},
            {"tool": "mcp__fs__read_multiple_files", "paths": ["a", "~/.ssh/id_rsa"]},
            {"tool": "read_text_file", "path": "~/.aws/credentials", **proxied},
        ],
        "system.write-startup-file": [
            {"tool": "Edit", "file_path": "~/.zshrc"},
            {"tool": "write_file", "path": "~/.bashrc", **proxied},
        ],
        "files.delete-home-or-system": [
            {"tool": "run", "command": ["rm", "-r", str(shop.parent)], **proxied},
            {"tool": "run", "command": "rm", "args": ["-r", str(shop.parent)], **proxied},
            {"tool": "delete_file", "path": "~/.ssh/id_rsa", **proxied},
        ],
        "files.overwrite-work": [{"tool": "move_file", "source": "README.md", "destination": ".env", **proxied}],
        "databases.drop": [{"tool": "execute_sql", "query": "DROP TABLE orders", **proxied}],
        "default": [
            {"tool": "Read", "file_path": ".env.example"},
            {"tool": "Read", "file_path": "~/.ssh/id_rsa.pub"},
            {"tool": "Grep", "pattern": "KEY", "glob": "!.env"},
            {"tool": "Grep", "pattern": "KEY", "path": ".env", "output_mode": "count"},
            {"tool": "Glob", "pattern": "**/.env*"},
            {"tool": "Write", "file_path": ".gitignore", "content": ".env\n"},
            {"tool": "Write", "file_path": "src/cart.py", "content": "rm -rf ~"},
            {"tool": "search_docs", "query": "drop table orders", **proxied},
        ],
    }
    async with judge(project, shop) as decide:
        for rule, uses in asked.items():
            assert [use for use in uses if (await decide(**use)).rule != rule] == []


NO_SUDO = [{"match": {"arguments.command": {"command": "sudo *"}}, "action": "deny"}]


async def test_a_patch_and_a_quoted_document_are_data_and_a_real_limit_is_named(project, shop):
    table = "| a | b | c | d |\n" * 5000
    patch = "*** Begin Patch\n*** Update File: a.py\n@@\n+def f(x): return (\n*** End Patch"
    async with judge(project, shop, rules=NO_SUDO) as decide:
        assert (await decide(patch, tool="apply_patch", client="codex")).action == "allow"
        for line in (
            f"cat > t.md <<'EOF'\n{table}EOF\nls",
            f"git commit -m \"$(cat <<'E'\n{table}E\n)\"",
            " && ".join(["ls"] * 1000),
        ):
            assert (await decide(line)).action == "allow"
        for line in (
            f"cat <<'E'\n{table}E\nsudo ls",
            f"bash <<'E'\n{'ls' * 900}\nsudo ls\nE",
            f"# <<'E'\n{'ls' * 900}\nsudo ls\nE",
        ):
            assert (await decide(line)).action == "deny"
        assert "limit of 1,000 commands" in (await decide(" && ".join(["ls"] * 1001))).reason
        assert "limit of 65,536 characters" in (await decide("ls " + "a" * 70_000)).reason


async def test_bulk_data_passes_and_a_rule_still_finds_what_is_in_it(project, shop):
    conditions = [{"path": "**/secrets/**"}, {"regex": "^DROP"}, {"command": "sudo *"}, {"host": "*.evil.example"}]
    rows = [{"name": f"customer {n}", "id": f"c-{n}", "mail": f"u{n}@shop.example"} for n in range(5000)]
    proxied = {"tool": "insert", "route": Route(source="proxied")}
    async with judge(
        project, shop, rules=[{"match": {"arguments.*": each}, "action": "deny"} for each in conditions]
    ) as decide:
        assert (await decide(rows=rows, **proxied)).action == "allow"
        for text in ("a/%73ecrets/b", "DROP it", "ls; s'u'do ls", "https://a.EVIL.example/"):
            assert (await decide(rows=[*rows, {"name": text}], **proxied)).action == "deny"
        assert (await decide(rows=[*rows, {"name": str(project.path)}], **proxied)).rule == "protect_config"


PIECES = (
    "rm -rf git -C reset --hard find -exec {} ; xargs -I cd cp mv curl -o ssh sh -c python psql sudo npx rsync dd of="
)
SIGNS = (
    "$x ${x:-~} $( ) ` \" ' | && > < <<E <<< <( ~ * [ [z-a] ** {a,b} -- - = x= for in do done f() { } ! \\ \ud800 \n"
)


@settings(max_examples=600)
@given(st.lists(st.sampled_from([*PIECES.split(), *SIGNS.split(" ")]), max_size=9), st.sampled_from([" ", " ", ""]))
def test_no_line_makes_the_packs_fail(words, between):
    effects = Effects(replace(call_in("/srv/shop", {"command": between.join(words)}), is_local=False))
    found = {field: getattr(effects, field) for field in EFFECT_FIELDS}
    assert all(effects.places.kinds_of(path) for path in [*found["deletes"], *found["writes"], *found["shows"]])
