"""Config files as other MCP clients write them."""

import json

import pytest

from mcp_hooks._util.errors import ConfigError, suggest
from mcp_hooks.config import edits, load

RUN = {"command": "run", "args": ["-y"], "env": {"KEY": "value"}}
URL = "http://127.0.0.1:9/sse"


@pytest.fixture
def read(tmp_path, monkeypatch):
    """Reads a config that is kept apart from the working folder, which is a project in the home folder."""
    (tmp_path / "home/project").mkdir(parents=True)
    monkeypatch.chdir(tmp_path / "home/project")
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.setenv("SOME_KEY", "value")

    def read(document, folder="home/hooks"):
        path = tmp_path / folder / "mcp.json"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(document))
        return load(path)

    return read


def warnings(config):
    return " | ".join(problem.message for problem in config.problems)


@pytest.mark.parametrize(
    "document",
    [
        {"a": RUN},
        {"mcp": {"a": {"type": "local", "command": ["run", "-y"], "environment": {"KEY": "{env:SOME_KEY}"}}}},
        {"mcp": {"a": RUN | {"enabled": True}, "off": RUN | {"enabled": False}}},
        {"mcp": {"servers": {"a": RUN}, "inputs": []}},
        {"context_servers": {"a": {"command": {"path": "run", "args": ["-y"], "env": {"KEY": "value"}}}}},
        {"mcpServers": [RUN | {"name": "a"}]},
        {"mcp_servers": {"a": RUN | {"url": "", "env": {"KEY": "${NOT_SET:-${SOME_KEY}}", "GONE": None}}}},
        {"servers": {"a": RUN | {"env": {"KEY": "${input:k}"}}}, "inputs": [{"id": "k", "default": "value"}]},
    ],
)
def test_each_clients_spelling_gives_the_same_server(read, document):
    config = read(document)
    assert (config.servers, config.problems) == (read({"servers": {"a": RUN}}).servers, [])


def test_remote_servers_keep_the_transport_that_their_key_implies(read):
    config = read({"a": {"httpUrl": URL}, "b": {"serverUrl": URL}, "c": {"type": "remote", "url": URL}})
    assert [(each.url, each.type) for each in config.servers.values()] == [(URL, "http"), (URL, "sse"), (URL, "sse")]


def test_a_bare_server_may_be_named_like_a_setting(read):
    config = read({"memory": RUN, "database": RUN, "https": RUN, "permissions": {"default": "deny"}})
    assert list(config.servers) == ["memory", "database", "https"]
    assert (config.settings.memory, config.settings.permissions.default) == (True, "deny")


@pytest.mark.parametrize(
    "slip",
    [
        {"permisions": {"default": "deny"}},
        {"permisions": {"default": "deny", "command": "deny"}},
        {"htp": {"url": URL}},
        {"rules": {"a_write": "deny"}},
    ],
)
def test_bare_servers_do_not_hide_a_misspelt_guard(read, slip):
    with pytest.raises(ConfigError, match=r"unknown key|belongs inside"):
        read({"a": RUN} | slip)


def test_a_typo_in_a_bare_server_keeps_its_running_version(read):
    before = read({"a": {"command": "run"}})
    edit = edits.plan(before, read({"a": {"comand": "run"}}), [], serves_http=False)
    assert (edit.config.servers, len(edit.bad_entries)) == (before.servers, 1)


@pytest.mark.parametrize(
    ("folder", "meant"), [("home/hooks", "home/project"), ("home/.cursor", "home/project"), ("other/.vscode", "other")]
)
def test_the_workspace_folder_is_the_clients_project(read, tmp_path, folder, meant):
    variable, path = "${workspaceFolder}", str(tmp_path / meant)
    server = read({"a": {"command": "run", "args": [variable], "env": {"A": variable}, "cwd": variable}}, folder)
    assert (server.servers["a"].args, server.servers["a"].env, server.servers["a"].cwd) == ([path], {"A": path}, path)


def test_the_root_and_home_folders_are_never_the_project(read, tmp_path, monkeypatch):
    for folder, name in [("/", "root"), (tmp_path / "home", "home")]:
        monkeypatch.chdir(folder)
        config = read({"a": {"command": "run", "args": ["${workspaceFolder}"]}, "plugins_dir": "${workspaceFolder}"})
        assert (config.servers, config.plugins_dir) == ({}, tmp_path / "home/hooks")
        assert f"the {name} folder" in warnings(config)


@pytest.mark.parametrize(
    ("argument", "covers"),
    [("~", True), ("..", True), ("/", True), ("--root=../hooks", True), ("~/hooks:/data", True), (".", False)],
)
def test_arguments_that_cover_the_configs_folder_get_a_warning(read, argument, covers):
    config = read({"a": {"command": "run", "args": [argument]}})
    assert (list(config.servers), "covers the config's folder" in warnings(config)) == (["a"], covers)


def test_commands_are_found_as_their_clients_find_them(read, tmp_path):
    config = read(
        {
            "home": {"command": "~/run", "cwd": "~/project"},
            "plugin": {"command": "${CLAUDE_PLUGIN_ROOT}/run"},
            "line": {"command": "sh -c 'exit 0'"},
        }
    )
    home, plugin, line = config.servers.values()
    assert (home.command, home.cwd) == (str(tmp_path / "home/run"), str(tmp_path / "home/project"))
    assert (plugin.command, line.command, line.args) == (str(tmp_path / "home/hooks/run"), "sh", ["-c", "exit 0"])


def test_an_input_comes_from_the_variable_that_the_warning_names(read, monkeypatch):
    server = {"command": "run", "args": ["${input:my-pin}"]}
    document = {"servers": {"a": server}, "inputs": [{"id": "my-pin", "password": True}]}
    assert "INPUT_MY_PIN is not set" in warnings(read(document))
    monkeypatch.setenv("INPUT_MY_PIN", "plain-words")
    assert read(document).servers["a"].args == ["plain-words"]
    assert "plain-words" in read(document).secrets


@pytest.mark.parametrize("text", ["${process.env.KEY}", "${config:a.b}", "${{ secrets.A }}", "${A:=hunter2}", "${A"])
def test_a_reference_that_is_not_expanded_gets_a_warning_wherever_it_is(read, text):
    hook = {"url": URL, "events": "*", "headers": {"A": text}}
    config = read({"servers": {"a": RUN | {"env": {"A": text}}}, "webhooks": [hook], "redaction": {"keys": [text]}})
    assert warnings(config).count("is not expanded") == 3
    assert "hunter2" not in warnings(config)


def test_only_a_close_name_is_suggested():
    known = ["url", "fs_read_file", "memory_search", "permissions"]
    for typed, meant in [("ulr", "url"), ("fs_raed_file", "fs_read_file"), ("read_file", "fs_read_file")]:
        assert suggest(typed, known) == f" Did you mean '{meant}'?"
    assert [suggest(typed, known) for typed in ("theme", "fs_write_file", "memory_recall", "")] == [""] * 4


@pytest.mark.anyio
async def test_check_fails_an_impossible_rule_and_shows_prefixes_as_served(project):
    project.configure(
        servers={"my.fs": {"command": "sh"}, "x" * 40: {"command": "sh"}},
        max_tool_name_length=30,
        permissions={"rules": {"my_fs_read_text_file(**/.env)": "deny", "my_fs_[rw]*": "deny"}},
    )
    done = await project.run("check", "--json")
    assert [each["prefix"] for each in json.loads(done.stdout) if each["kind"] == "server"] == ["my_fs", "x" * 21]
    assert (done.returncode, done.stderr.count("can never match"), done.stderr.count("The rule")) == (1, 1, 1)
