import os
import random
from pathlib import Path

import pytest

from mcp_hooks import config
from mcp_hooks.calls.call import Call, Route
from mcp_hooks.events.callers import Caller
from mcp_hooks.rules.conditions.hosts import HostGlob, read_host
from mcp_hooks.rules.conditions.paths import PathGlob, read_path
from mcp_hooks.rules.conditions.values import Unjudgeable
from mcp_hooks.rules.protect_config.own_files import OwnFilesGuard
from tests.support.project import call, node_module, refusal

pytestmark = pytest.mark.anyio

ENV, SCRATCH = "**/.env*", "/nowhere/scratch/**"


def path_verdict(pattern, value, base=None, is_named=True):
    return PathGlob(pattern).judge(read_path(value, base=base, is_named=is_named)).value


@pytest.mark.parametrize(
    ("pattern", "value", "named", "unnamed"),
    [
        (SCRATCH, "/nowhere/scratch", "yes", "yes"),
        (SCRATCH, "//nowhere/./scratch/.a/b c%20d", "yes", "yes"),
        (SCRATCH, "file:///nowhere/scr%61tch/a", "doubt", "doubt"),
        (SCRATCH, "file://localhost/nowhere/scratch/a", "yes", "yes"),
        (SCRATCH, "/nowhere/scratch-old/a", "no", "no"),
        (SCRATCH, "/nowhere/scratch/../a", "no", "no"),
        (SCRATCH, "/nowhere/scratch/%252e%252e/a", "doubt", "doubt"),
        (SCRATCH, "/nowhere/scratch/..\\a", "doubt", "doubt"),
        (SCRATCH, "/nowhere/SCRATCH/a", "doubt", "doubt"),
        (SCRATCH, "/nowhere/scratch/a\nb", "yes", "yes"),
        (SCRATCH, "scratch/a", "doubt", "no"),
        (SCRATCH, "", "doubt", "no"),
        (SCRATCH, Unjudgeable(), "doubt", "doubt"),
        ("/nowhere/*", "/nowhere/a/b", "no", "no"),
        ("/nowhere/caf\u00e9/**", "/nowhere/cafe\u0301/a", "doubt", "doubt"),
        ("~/.nowhere/**", "~/a/../.nowhere/key", "yes", "yes"),
        ("C:\\work\\**", "c:\\work\\a", "yes", "yes"),
        ("**/key.pem", "C:\\work\\KEY.pem. ", "doubt", "doubt"),
        (ENV, "my project/.env", "yes", "yes"),
        (ENV, ' "/nowhere/.env" ', "yes", "doubt"),
        (ENV, "/nowhere/.env\0/../a", "doubt", "doubt"),
        (ENV, "/nowhere/a\nb/../.env", "yes", "yes"),
        (ENV, "https://example.com/.env", "yes", "no"),
        (ENV, ".env\nnode_modules\n", "yes", "no"),
        (ENV, "# Setup\nCopy config/.env", "yes", "no"),
        (ENV, ".env is now ignored", "yes", "no"),
        pytest.param(ENV, "/nowhere/" + "./" * 5000 + ".env", "yes", "yes", id="padded"),
        pytest.param(ENV, "/nowhere/" + "./" * 50_000 + ".env", "doubt", "doubt", id="hugely padded"),
        pytest.param(ENV, "// see ../config/.env\n" * 50_000, "doubt", "no", id="long contents"),
    ],
)
def test_a_path_matches_if_all_its_readings_do_and_is_in_doubt_if_some_do(pattern, value, named, unnamed):
    assert (path_verdict(pattern, value), path_verdict(pattern, value, is_named=False)) == (named, unnamed)


def test_a_glob_may_start_with_a_link_but_a_later_link_allows_nothing_new(tmp_path):
    (tmp_path / "early").symlink_to("real")
    assert path_verdict(f"{tmp_path}/early/**", f"{tmp_path}/real/new") == "yes"
    late = PathGlob(f"{tmp_path}/late/**")
    (tmp_path / "late").symlink_to("real")
    assert late.judge(read_path(f"{tmp_path}/late/new", base=None, is_named=True)).value == "doubt"


@pytest.mark.parametrize("seed", range(5))
def test_a_verdict_never_contradicts_where_the_file_system_puts_a_write(tmp_path, seed):
    chance = random.Random(seed)
    root = tmp_path.joinpath(*"dddddddddddd")  # Deep enough that no path below can climb out of tmp_path.
    folders = [root / name for name in ("in", "in/sub", "in-not", "out", "out/sub")]
    for folder in folders:
        folder.mkdir(parents=True)
    for folder in [root, *folders]:
        for name in ("a", "b"):
            target = chance.choice(folders) / chance.choice(["", "", "new", "a"])
            (folder / name).symlink_to(chance.choice([target, os.path.relpath(target, folder)]))
    inside, seen = PathGlob(f"{root}/in/**"), set()
    for _ in range(500):
        steps = chance.choices(["in", "in-not", "out", "sub", "a", "b", "..", "."], k=chance.randint(1, 4))
        relative = "/".join([*steps, chance.choice(["new", "a", "b"])])
        value = chance.choice([relative, f"{root}/{relative}", f"file://{root}/{relative}"])
        verdict = inside.judge(read_path(value, base=str(root), is_named=True)).value
        for opened in (f"{root}/{relative}", os.path.normpath(f"{root}/{relative}")):
            try:
                Path(opened).write_text("")
            except OSError:
                continue
            landed_inside = [file for folder in folders[:2] if (file := folder / "new").is_file()]
            Path(opened).resolve().unlink()
            assert verdict != ("no" if landed_inside else "yes"), value
            seen.add(verdict)
    assert {"yes", "no"} <= seen


@pytest.mark.parametrize(
    ("pattern", "value", "named", "unnamed"),
    [
        ("good.example", "HTTPS://user:pw@Good.Example.:8443/a@b?c#d", "yes", "yes"),
        ("good.example", "https://good.example@bad.example/", "no", "no"),
        ("good.example", "https://good.example.bad.example/", "no", "no"),
        ("good.example", "https://good.example\\@bad.example/", "doubt", "doubt"),
        ("good.example", "https://bad.example#@good.example/", "doubt", "doubt"),
        ("good.example", " ht\ntp:\\good%2Eexample/", "yes", "yes"),
        ("good.example", "https://\uff47ood\u3002example/", "yes", "yes"),
        ("good.example", "good.example:8080/a", "yes", "yes"),
        ("good.example", "git@good.example:team/repo.git", "yes", "yes"),
        ("good.example", "see good.example for more", "doubt", "no"),
        ("good.example", "/a/path", "doubt", "no"),
        ("good.example", 7, "doubt", "doubt"),
        ("*.b\u00fccher.example", "http://a.b.xn--bcher-kva.example", "yes", "yes"),
        ("fass.example", "http://fa\u00df.example", "doubt", "doubt"),
        ("127.0.0.1", "http://0x7f.1/", "yes", "yes"),
        ("127.*", "http://2130706433/", "yes", "yes"),
        ("127.*", "http://[::ffff:7f00:1]:80/", "yes", "yes"),
        ("127.*", "http://127.bad.example/", "no", "no"),
        ("::1", "http://[0:0::1]/", "yes", "yes"),
        pytest.param("bad.example", "http://" + "a" * 9000 + "@bad.example/", "doubt", "doubt", id="padded"),
    ],
)
def test_a_host_matches_if_every_parser_finds_it_and_is_in_doubt_if_some_do(pattern, value, named, unnamed):
    verdicts = [HostGlob(pattern).judge(read_host(value, is_named=is_named)).value for is_named in (True, False)]
    assert verdicts == [named, unnamed]


async def is_guarded(project, source="agent", cwd=None, paths=(), **arguments):
    guard = OwnFilesGuard(config.LiveConfig(config.load(project.path)))
    fields = {"tool": "t", "arguments": arguments, "shown_arguments": {}, "conversation": "c", "paths": paths}
    made = Call(caller=Caller("ann", "ann"), route=Route(source=source), cwd=str(cwd or project.folder), **fields)
    return await guard(made) is not None


async def test_own_files_are_guarded_by_default_only_for_listed_rules_and_an_agent_s_tools(project):
    for permissions, for_agent, for_server in [
        ({}, True, False),
        ({"rules": []}, True, True),
        ({"protect_config": True}, True, True),
        ({"rules": [], "protect_config": False}, False, False),
    ]:
        project.configure(permissions=permissions)
        assert await is_guarded(project, paths=(".env",)) == for_agent
        assert await is_guarded(project, "upstream", path=".env") == for_server
    project.configure()
    assert not await is_guarded(project, cwd=project.folder / "other", path=".env")


async def test_a_word_of_a_shell_line_can_name_an_own_file(project):
    for line in ["cat .e''nv", "echo {} >mcp.config.json", "dd of=plugins/a.py", "rm -r .mcp-hooks"]:
        assert await is_guarded(project, command=line), line
    assert await is_guarded(project, cwd="/", command=f"cd {project.folder} && cat .env")
    assert not await is_guarded(project, command="git commit -m 'Ignore .env files' && cat other/.env")


async def test_rules_on_paths_and_the_guard_hold_against_server_filesystem(project):
    root = project.folder
    for name in ("app", "scratch", "scratch-old"):
        (root / name).mkdir()
    (root / "app/.env").write_text("KEY=1")
    links = {"notes": "app/.env", "caf\u00e9": "app/.env", "scratch/out": "../app", "scratch/dangling": "../app/new"}
    for name, target in (links | {"settings": "mcp.config.json"}).items():
        (root / name).symlink_to(target)
    rules = [
        {"match": {"arguments.*": {"path": ENV}}, "action": "deny", "reason": "Ask for the value."},
        {"tool": "fs_write_file", "match": {"arguments.path": {"path": f"{root}/scratch/**"}}, "action": "allow"},
        {"tool": "fs_write_file", "action": "require_approval"},
    ]
    entry = {"command": "node", "args": [node_module("@modelcontextprotocol/server-filesystem/dist/index.js"), "."]}
    settings = {"permissions": {"rules": rules}, "approvals": {"wait_seconds": 0}, "startup_seconds": 40}
    project.configure(servers={"fs": entry}, **settings)
    async with project.client(env={"HOME": str(root)}) as client:
        padded = f"{root}/app/{'./' * 3000}.env"
        for path in [
            "app/.env",
            "notes",
            "~/app/.env",
            "~/notes",
            "~/cafe\u0301",
            "~/a\nb/../app/.env",
            "app/.env/.",
            padded,
        ]:
            assert "Ask for the value." in await refusal(client, "fs_read_text_file", path=path), path
        assert "Ask for" in await refusal(client, "fs_read_multiple_files", paths=["a", f"{root}/scratch/out/.env"])
        assert "Ask for" in await refusal(client, "fs_move_file", source="app/.env", destination="plain")

        await call(client, "fs_write_file", path=f"{root}/scratch/README", content="# Setup\nCopy app/.env")
        assert "Copy app/.env" in str(await call(client, "fs_read_text_file", path="scratch/README"))
        for path in ["app/new", "scratch/../app/new", "scratch-old/new", "scratch/out/new", "scratch/dangling"]:
            assert "approv" in await refusal(client, "fs_write_file", path=f"{root}/{path}", content="x"), path
        assert not list(root.glob("*/new"))

        database = ".mcp-hooks/mcp.config.db"
        for path in [str(project.path), "app/../mcp.config.json", "settings", "permissions.yml", f"{database}.key"]:
            assert "approv" in await refusal(client, "fs_read_text_file", path=path), path
        assert "approv" in await refusal(client, "fs_create_directory", path="plugins")
        await call(client, "fs_create_directory", path="app/plugins")
        await call(client, "fs_list_directory", path=".")
