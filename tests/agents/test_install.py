"""`install` and `uninstall` edit a client's files, and keep whatever is the user's."""

import codecs
import json
import os
import shlex
import stat
import tomllib
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import jsonc
import pytest
from click.testing import CliRunner
from hypothesis import given, settings
from hypothesis import strategies as st

from mcp_hooks._util.json_document import JsonDocument
from mcp_hooks.agents import clients
from mcp_hooks.agents.install.layouts import layout_of
from mcp_hooks.cli import install, setup
from mcp_hooks.cli.group import main
from tests.support.repositories import repository, worktree

WITH_HOOKS = ["claude-code", "codex", "gemini", "cursor", "copilot", "vscode"]
CLIENTS = [*WITH_HOOKS, "claude-desktop"]
TOKEN = "Bearer 8f3a1c9d7e5b2f4a6c8e"
USERS_JSON = """// My settings
{
\t"theme": "däŕk", // not light
\t"KEY": {
\t\t"fs": {
\t\t\t"command": "npx", /* pinned */
\t\t\t"args": ["-y", "fs@1"],
\t\t\t"env": {"A": "1"}
\t\t},
\t\t"remote": {"type": "http", "url": "https://example.com/mcp", "headers": {"Authorization": "TOKEN"}},
\t\t"signs-in": {"url": "https://example.com/mcp", "oauth": {"enabled": true}} // last
\t}
}
""".replace("TOKEN", TOKEN)
USERS_TOML = """# My settings
theme = "däŕk" # not light

[mcp_servers.fs]
command = "npx" # pinned
args = ["-y", "fs@1"]

[mcp_servers.fs.env]
A = "1"

[profiles.fast]
model = "small"

[mcp_servers.remote]
url = "https://example.com/mcp"
bearer_token_env_var = "REMOTE_TOKEN"

[mcp_servers.signs-in]
url = "https://example.com/mcp" # last
"""


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    folder = tmp_path / "my home"
    (folder / "project").mkdir(parents=True)
    monkeypatch.chdir(folder / "project")
    monkeypatch.setenv("HOME", str(folder))
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    monkeypatch.setenv("XDG_CONFIG_HOME", str(folder / ".config"))
    for name in ("CLAUDE_CONFIG_DIR", "CODEX_HOME", "GEMINI_CLI_HOME", "COPILOT_HOME", "MCP_HOOKS_CONFIG"):
        monkeypatch.delenv(name, raising=False)
    return folder


def run(*arguments, code=0):
    result = CliRunner().invoke(main, arguments, catch_exceptions=False)
    assert result.exit_code == code, result.output
    return result.output


def snapshot(home):
    """Every file and folder, apart from our own config."""
    paths = [path for path in home.rglob("*") if "mcp-hooks" not in path.parts and path.name != ".config"]
    return {path: path.is_file() and path.read_bytes() for path in paths}


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode())
    return path


def read(path):
    return (tomllib if path.suffix == ".toml" else jsonc).loads(path.read_text("utf-8-sig"))


def users_servers(client):
    servers = layout_of(client, None).servers
    text = USERS_TOML if client == "codex" else USERS_JSON.replace("KEY", servers.key)
    return write(servers.file, "\ufeff" + text.replace("\n", "\r\n")), servers.key


@pytest.mark.parametrize("scope", [[], ["--project"]], ids=["user", "project"])
@pytest.mark.parametrize("client", WITH_HOOKS)
def test_install_hooks_each_event_once_and_uninstall_leaves_nothing(home, client, scope):
    before = snapshot(home)
    run("install", client, *scope)
    installed, config = snapshot(home), home / ".config/mcp-hooks/mcp.config.json"
    hooks = read(layout_of(client, Path.cwd() if scope else None).hooks.file)["hooks"]
    assert {clients.CLIENTS[client].events[event] for event in hooks} >= {"before", "after", "start"}
    for event, [item] in hooks.items():
        [entry] = item.get("hooks", [item])
        *words, seconds = shlex.split(entry.get("command") or entry["bash"])
        assert words == [*setup.own_command(), "hook", client, "--config", str(config), "--event", event, "--timeout"]
        assert entry.get("timeout", entry.get("timeoutSec")) == int(seconds) * (1000 if client == "gemini" else 1)
    assert config.with_name(".env").read_text().startswith("MCP_HOOKS_SECRET=whsec_")
    assert "Set up" not in run("install", client, *scope)
    assert snapshot(home) == installed
    run("uninstall", client, *scope)
    assert snapshot(home) == before


@pytest.mark.parametrize("client", CLIENTS)
def test_wrapping_keeps_the_text_link_and_mode_and_uninstall_gives_back_the_bytes(home, client, tmp_path):
    link, key = users_servers(client)
    link.symlink_to(link.rename(home / f"dotfile{link.suffix}"))
    link.chmod(0o640)
    before = snapshot(home)
    assert "Left 'signs-in' unwrapped" in run("install", client, "--wrap")
    content, servers = link.read_bytes(), read(link)[key]
    assert link.is_symlink() and stat.S_IMODE(link.stat().st_mode) == 0o640
    assert content.startswith(codecs.BOM_UTF8) and content.count(b"\n") == content.count(b"\r\n")
    assert all(comment in content for comment in (b"My settings", b"not light", b"pinned", b"last"))
    assert servers["fs"]["args"][3:] == ["--name", "fs", "--", "npx", "-y", "fs@1"]
    assert servers["remote"]["args"][-2:] == ["--url", "https://example.com/mcp"] and "url" not in servers["remote"]
    assert servers["remote"]["env"]["MCP_HOOKS_HEADERS"].startswith("Authorization: Bearer ")
    assert {stat.S_IMODE(path.stat().st_mode) for path in (tmp_path / "state").rglob("*.json")} == {0o600}
    run("install", client, "--wrap")
    assert link.read_bytes() == content
    run("uninstall", client)
    assert snapshot(home) == before
    assert not list((tmp_path / "state").rglob("*.json"))


@pytest.mark.parametrize("client", CLIENTS)
def test_after_an_edit_and_a_move_install_updates_and_uninstall_removes_only_ours(client, monkeypatch, home):
    path, _ = users_servers(client)
    expected = read(path) | {"theme": "blue"}
    old_program = setup.own_command()[0]
    run("install", client, "--wrap")
    path.write_bytes(path.read_bytes().replace("däŕk".encode(), b"blue"))
    monkeypatch.setattr(setup, "own_command", lambda: ["/new venv/bin/mcp-hooks"])
    run("install", client)
    assert not any(old_program.encode() in content for content in snapshot(home).values() if content)
    run("uninstall", client)
    assert read(path) == expected
    assert all(comment in path.read_text() for comment in ("My settings", "not light", "pinned", "last"))


@pytest.mark.parametrize(
    "text",
    [
        '[mcp_servers]\nfs = { command = "npx" }\n',
        'mcp_servers = { fs = { command = "npx" } }',
        'mcp_servers.fs.command = "npx"\nmodel = "small"\n',
        '[mcp_servers]\nfs.command = "npx"\n[other]\na = 1',
    ],
)
def test_each_way_to_write_a_toml_table_is_edited_correctly(home, text):
    path = write(home / ".codex/config.toml", text)
    run("install", "codex", "--wrap")
    assert read(path) | {"mcp_servers": None} == tomllib.loads(text) | {"mcp_servers": None}
    assert read(path)["mcp_servers"]["fs"]["args"][-1] == "npx" and "hooks" in read(path)["mcp_servers"]
    write(path, "# Edited\n" + path.read_text())
    run("uninstall", "codex")
    assert read(path) == tomllib.loads(text)


def test_a_toml_comment_stays_above_its_table(home):
    path = write(home / ".codex/config.toml", '[mcp_servers.fs]\ncommand = "npx"\n\n# About a\n[a]\nx = 1\n')
    run("install", "codex", "--wrap")
    assert "# About a\n[a]" in path.read_text()
    write(path, path.read_text() + "\n# About b\n[b]\nx = 2\n")
    run("uninstall", "codex")
    assert "# About a\n[a]" in path.read_text() and "# About b\n[b]" in path.read_text()
    assert read(path) == {"mcp_servers": {"fs": {"command": "npx"}}, "a": {"x": 1}, "b": {"x": 2}}


def test_the_users_own_hooks_and_hooks_server_stay(home):
    theirs = {"hooks": [{"type": "command", "command": "lint"}]}
    document = {"hooks": {"BeforeTool": [theirs], "AfterTool": []}, "mcpServers": {"hooks": {"command": "mcp-hooks"}}}
    path = write(home / ".gemini/settings.json", json.dumps(document))
    assert "Kept your own server named 'hooks'" in run("install", "gemini")
    assert read(path)["mcpServers"] == document["mcpServers"] and read(path)["hooks"]["BeforeTool"][0] == theirs
    write(path, json.dumps(read(path), indent=4))
    run("uninstall", "gemini")
    assert read(path) == document


@pytest.mark.parametrize(
    ("client", "text"),
    [("claude-code", text) for text in ('{"a": 1', "[]", '{"mcpServers": []}', "{} {}", "[" * 5000)]
    + [("codex", "a = "), ("codex", "a = 1\na = 2")],
    ids=range(7),
)
def test_one_file_that_does_not_parse_stops_every_change(home, client, text):
    path = write(layout_of(client, None).servers.file, text)
    before = snapshot(home)
    assert f"{path} cannot be edited" in run("install", client, code=1)
    assert snapshot(home) == before and not (home / ".config").exists()


def test_a_dry_run_shows_the_difference_without_secrets_and_writes_nothing(home, tmp_path):
    users_servers("cursor")
    before = sorted(tmp_path.rglob("*")), snapshot(home)
    shown = run("install", "cursor", "--wrap", "--dry-run")
    assert '"failClosed": true' in shown and TOKEN.split()[1] not in shown
    assert (sorted(tmp_path.rglob("*")), snapshot(home)) == before


def test_the_hook_before_a_tool_outlasts_an_approval_and_fails_closed(home):
    config = write(home / "own.json", '{"approvals": {"wait_seconds": 300}}')
    run("install", "claude-code", "--config", str(config))
    [entry] = read(home / ".claude/settings.json")["hooks"]["PreToolUse"][0]["hooks"]
    assert (entry["timeout"], entry["onFailure"]) == (330, "block")


@pytest.mark.parametrize(
    ("client", "variable", "files"),
    [
        ("claude-code", "CLAUDE_CONFIG_DIR", {"settings.json", ".claude.json"}),
        ("codex", "CODEX_HOME", {"hooks.json", "config.toml"}),
        ("gemini", "GEMINI_CLI_HOME", {".gemini/settings.json"}),
        ("copilot", "COPILOT_HOME", {"hooks/mcp-hooks.json", "mcp-config.json"}),
    ],
)
def test_a_clients_variable_moves_its_files(home, monkeypatch, client, variable, files):
    monkeypatch.setenv(variable, str(home / "moved"))
    run("install", client)
    assert {os.path.relpath(path, home / "moved") for path, content in snapshot(home).items() if content} == files


def test_installs_at_once_leave_one_set_of_entries_that_can_be_undone(home):
    users_servers("gemini")
    before = snapshot(home)
    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda _: install.install.callback("gemini", False, True, False, None), range(4)))
    assert len(read(home / ".gemini/settings.json")["hooks"]["BeforeTool"]) == 1
    run("uninstall", "gemini")
    assert snapshot(home) == before


WORDS = st.text('a"/*, \né', max_size=3)
VALUES = st.recursive(st.none() | WORDS, lambda inner: st.lists(inner) | st.dictionaries(WORDS, inner), max_leaves=4)


@settings(derandomize=True, max_examples=60, deadline=None, database=None)
@given(st.dictionaries(WORDS, VALUES, max_size=3), VALUES, st.sampled_from([None, 2, "\t"]))
def test_a_json_member_can_be_added_and_any_removed_without_touching_the_rest(data, value, indent):
    text = json.dumps(data, indent=indent).replace("\n", " // note\n")
    document = JsonDocument(text)
    document.set(["new"], value)
    assert jsonc.loads(document.text) == data | {"new": value}
    document.remove(["new"])
    assert document.text == text
    for key in list(data):
        document.remove([key])
        del data[key]
        assert jsonc.loads(document.text) == data


@pytest.mark.parametrize(
    ("client", "file", "text", "named"),
    [
        ("claude-code", ".claude/settings.json", '{"disableAllHooks": true}', "disableAllHooks"),
        ("claude-code", "project/.claude/settings.local.json", '\ufeff{"disableAllHooks": true}', "disableAllHooks"),
        ("codex", ".codex/config.toml", "[features]\nhooks = false\n", "features.hooks"),
        ("codex", ".codex/config.toml", "[[hooks.Stop]]\nmatcher = ''\n", "has hooks too"),
        ("gemini", ".gemini/settings.json", '{"hooksConfig": {"enabled": false}}', "hooksConfig.enabled"),
        ("gemini", ".gemini/settings.json", '{"mcp": {"allowed": ["fs"]}}', "mcp.allowed"),
        ("copilot", "project/.github/copilot/settings.json", '{"disableAllHooks": true}', "disableAllHooks"),
        ("vscode", "project/.vscode/settings.json", '{"chat.useHooks": false, // off\n}', "chat.useHooks"),
    ],
)
def test_install_names_the_setting_that_stands_in_its_way(home, client, file, text, named):
    assert "Warning" not in run("install", client)
    write(home / file, text)
    warning = run("install", client).partition("Warning")[2]
    assert named in warning and str(home / file) in warning


def test_install_in_a_project_names_the_work_trees_that_it_leaves_out(home, monkeypatch):
    shop = repository(home / "shop")
    fix = worktree(shop, home / "fix")
    for here, other in ((shop, fix), (fix, shop)):
        monkeypatch.chdir(here)
        assert f"from this install: {other}. " in run("install", "codex", "--project")
    assert "Warning" not in run("install", "codex")


def test_a_server_that_vs_code_debugs_is_not_wrapped():
    entry = {"command": "node", "args": ["s.js"], "dev": {"debug": {"type": "node"}}}
    path = write(layout_of("vscode", None).servers.file, json.dumps({"servers": {"mine": entry}}))
    assert "dev.debug" in run("install", "vscode", "--wrap")
    assert read(path)["servers"]["mine"] == entry


@pytest.mark.parametrize(
    ("client", "start"),
    [
        ("claude-code", {"command": r"C:\Ann's apps\mcp-hooks.exe"}),
        ("copilot", {"exec": r"C:\Ann's apps\mcp-hooks.exe"}),
        ("gemini", {"command": r"& 'C:\Ann''s apps\mcp-hooks.exe' hook gemini"}),
        ("codex", {"command": r""""C:\Ann's apps\mcp-hooks.exe" hook codex"""}),
    ],
)
def test_on_windows_a_hook_is_written_for_the_clients_own_shell(home, monkeypatch, client, start):
    monkeypatch.setattr("mcp_hooks.agents.install.layouts.IS_WINDOWS", True)
    monkeypatch.setattr(setup, "own_command", lambda: [r"C:\Ann's apps\mcp-hooks.exe"])
    layout = layout_of(client, None).hooks
    run("install", client)
    run("install", client)
    [entry] = read(layout.file)["hooks"][layout.before[0]]
    entry = entry["hooks"][0] if layout.is_nested else entry
    assert {key: entry[key].partition(" --config")[0] for key in start} == start
    assert ("args" in entry) == (client in ("claude-code", "copilot"))
