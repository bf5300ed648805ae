import json

import pytest

from mcp_hooks._util.errors import ConfigError
from mcp_hooks.config import load
from mcp_hooks.config.settings import CommandLine
from tests.support.project import ROOT, SECRET

HOOK = {"name": "audit", "url": "http://127.0.0.1:9/hook", "events": ["tool_call", "session_*"], "secret": SECRET}
CLEAN = json.dumps({"webhooks": [HOOK]}, indent=2)


def read(project, text=None, **settings):
    project.path.write_bytes((json.dumps(settings) if text is None else text).encode())
    return load(project.path)


def warnings(config):
    return " | ".join(problem.message for problem in config.problems)


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + CLEAN,
        CLEAN.replace("\n", "\r\n"),
        "// mine\n" + CLEAN.replace('"name"', '/* a\nb */ "name"') + " // end",
        CLEAN.replace('"session_*"', '"session_*",').replace("  ]\n}", "  ],\n}"),
        json.dumps({"$schema": "x", "webhooks": [HOOK | {"events": " Tool_Call ,SESSION_*, ", "_note": "mine"}]}),
    ],
    ids=["byte-order mark", "CRLF", "comments", "trailing commas", "typed events"],
)
def test_a_file_as_people_save_it_reads_like_a_clean_one(project, text):
    config = read(project, text)
    assert (config.subscribers, config.problems) == (read(project, CLEAN).subscribers, [])
    assert config.subscribers[0].options.events == ["tool_call", "session_*"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('/* one\ntwo\nthree */\n{\n  "memory": true\n  "http": {}\n}', "line 6: not valid JSON: Expecting ','"),
        ('{\n"database": "C:\\Users\\me"}', "line 2.*write it twice"),
        ('{"database": "C:\\temp\\new"}', "database: .*write each backslash twice"),
        ("{\u201cmemory\u201d: true}", "straight double quotes"),
        ("", "empty"),
        ("```json\n{}\n```", "remove the ``` lines"),
        ("[]", "one JSON object"),
        ('{"permissions": {"default": "deny"}, "permissions": {}}', "'permissions' appears twice"),
        ('{"permisions": {}}', "Did you mean 'permissions'"),
        ('{"HTTP": {}}', "Did you mean 'http'"),
        ('{"permissions": {"rule": {}}}', "permissions: unknown key 'rule'. Did you mean 'rules'"),
        ('{"permissions": {"rules": {"x": "denny"}}}', "permissions.rules.x: .*Did you mean 'deny'"),
        ('{"permissions": []}', "permissions: Input should be an object"),
        ('{"approvals": {"ttl_seconds": 0}}', "approvals.ttl_seconds"),
        ('{"redaction": {"patterns": ["("]}}', "not a regular expression"),
        ('{"subscriptions": {"hmac_secret": "not hex"}}', "must be hex"),
        ('{"http": {"tokens": {"a": {"token": "${NOT_SET}"}}}}', "http: the variable NOT_SET is not set"),
        ('{"http": {"tokens": {"a": {"token": "t", "admn": true}}}}', "Did you mean 'admin'"),
        ('{"http": {"tokens": {"a": {"token": "t"}, "b": {"token": "t"}}}}', "same token"),
        ('{"http": {"tokens": {"a": {"token": "$OPS_TOKEN"}}}}', r"write \${NAME}"),
        ('{"http": {"tokens": {"a": {"token": "${OPS_TOKEN:?needed}"}}}}', r"write \${NAME}"),
        ('{"rules": {"*": "deny"}}', "'rules' belongs inside 'permissions'"),
        ('{"redaction": {"patterns": ["\\bword"]}}', "write each backslash twice"),
        ('{"redaction": {"patterns": ["a{99999999999999}"]}}', "not a regular expression"),
        ('{"subscriptions": {"allowed_hosts": ["https://a.example/"]}}', "must be a host name"),
        ('{"database": "mysql://x"}', "postgresql://"),
    ],
)
def test_what_would_leave_the_server_open_stops_the_start(project, text, message):
    with pytest.raises(ConfigError, match=message):
        read(project, text)


def test_a_file_that_is_not_utf8_says_so(project):
    project.path.write_text(CLEAN, "utf-16")
    with pytest.raises(ConfigError, match="Save it as UTF-8"):
        load(project.path)


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ({"secret": 7, "format": "standard"}, "whsec_"),
        ({"url": "ftp://127.0.0.1/"}, "must start with http"),
        ({"url": "http://169.254.1.1/"}, "link-local"),
        ({"events": ["tool_cal"]}, "no known event. Unknown event 'tool_cal'. Did you mean 'tool_call'"),
        ({"events": "tool.call"}, "Did you mean 'tool_call'"),
        ({"secret": "$HOOK_SECRET"}, "write ${NAME}"),
        ({"events": "${NOT_SET}"}, "NOT_SET is not set"),
        ({"format": "slack", "require_ack": True}, "no id to acknowledge"),
        ({"events": None}, "events: Field required"),
        ({"format": "standard", "secret": "plain"}, "whsec_"),
        ({"match": {"tol": "x"}}, "Did you mean 'tool'"),
        ({"headers": {"X": "a\r\nb"}}, "not a valid HTTP header"),
    ],
)
def test_a_bad_subscriber_is_left_out_by_name_and_the_rest_run(project, entry, message):
    config = read(project, webhooks=[HOOK | {"name": "bad"} | entry, HOOK])
    assert [subscriber.id for subscriber in config.subscribers] == ["audit"]
    assert "Subscriber 'bad' is left out" in warnings(config)
    assert message in warnings(config)


def test_unknown_names_get_the_nearest_known_one(project):
    config = read(project, webhook=[], webhooks=[HOOK | {"events": "tool_call, sesion_end", "orderd": True}])
    assert config.subscribers[0].options.events == ["tool_call"]
    assert all(f"Did you mean '{name}'" in warnings(config) for name in ("webhooks", "session_end", "ordered"))


def test_the_format_follows_the_secret(project):
    config = read(project, webhooks=[HOOK | {"name": None, "secret": secret} for secret in (SECRET, "plain", None)])
    assert [subscriber.format_name for subscriber in config.subscribers] == ["standard", "evokore", "evokore"]
    assert len({subscriber.id for subscriber in config.subscribers}) == 3
    assert "unsigned" in warnings(config)


def test_slips_that_have_one_meaning_are_read_that_way(project):
    webhooks = [HOOK | {"secret": f" {SECRET}\n"}, HOOK | {"name": "off", "disabled": True}]
    config = read(project, webhooks=webhooks, permissions={"rules": {"//": "mine"}}, database="~data/x.db")
    assert [(each.id, each.format_name) for each in config.subscribers] == [("audit", "standard")]
    assert (config.problems, config.database) == ([], project.folder / "~data/x.db")


def test_unnamed_entries_with_one_url_do_not_take_each_others_ids(project):
    a, b, c = (HOOK | {"name": None, "headers": {"X-Team": team}} for team in "abc")
    before, after = ([each.id for each in read(project, webhooks=hooks).subscribers] for hooks in ([a, b, c], [b, c]))
    assert after == before[1:]


def test_every_secret_that_the_config_holds_is_redacted_even_where_nothing_names_it(project, monkeypatch):
    monkeypatch.setenv("GH_PAT", "hidden-0")
    servers = {
        "keycloak": {"command": "ordinary", "args": ["--api-key", "hidden-1", "postgres://u:hidden-2@db", "${GH_PAT}"]},
        "off": {"command": "x", "disabled": True, "env": {"API_KEY": "hidden-3"}},
    }
    webhooks = [
        HOOK | {"url": "${NOT_SET}", "secret": "hidden-4"},
        HOOK | {"name": "b", "url": "http://u:hidden-5@127.0.0.1/hidden-6-in-a-path"},
    ]
    text = "ordinary " + " ".join(f"hidden-{n}" for n in range(6)) + " hidden-6-in-a-path"
    assert read(project, servers=servers, webhooks=webhooks).redactor.text(text) == "ordinary" + " [REDACTED]" * 7


def test_variables_come_from_the_environment_and_then_dotenv(project, monkeypatch):
    (project.folder / ".env").write_bytes(b"\xef\xbb\xbfA=file\r\nexport B='from file'\r\nMCP_HOOKS_AGENT_ID=bot\r\n")
    monkeypatch.setenv("A", "env")
    config = read(
        project, servers={"s": {"command": "x", "args": ["${A}", "${env:B}", "${C:-default}", "$A", "./rel"]}}
    )
    assert config.servers["s"].args == ["env", "from file", "default", "$A", "./rel"]
    assert config.agent_id == "bot"


@pytest.mark.parametrize("dotenv", ["", "HOOK_SECRET="])
def test_a_subscriber_whose_variable_is_unset_or_empty_is_held(project, dotenv):
    (project.folder / ".env").write_text(dotenv)
    config = read(project, webhooks=[HOOK | {"secret": "${HOOK_SECRET}"}])
    assert "HOOK_SECRET is not set" in config.subscribers[0].held


def test_entries_pasted_from_other_clients_work(project, monkeypatch):
    monkeypatch.chdir(project.folder)
    (project.folder / "child.env").write_text("FROM_FILE=1")
    servers = {
        "claude": {"type": "stdio", "command": "a", "args": [8080], "env": {"DEBUG": True}, "cwd": "sub"},
        "vscode": {"command": "a", "args": ["${workspaceFolder}"], "envFile": "${workspaceFolder}/child.env"},
        "cursor": {"url": "http://127.0.0.1:9/sse", "headers": {"A": "b"}},
        "evokore": {"transport": "streamable-http", "url": "http://127.0.0.1:9/mcp", "rateLimit": {"n": 1}},
        "off": {"command": "${NOT_SET}", "disabled": True},
        "asks": {"command": "a", "env": {"K": "${input:key}"}},
    }
    config = read(project, mcpServers=servers)
    types = {name: entry.type for name, entry in config.servers.items()}
    assert types == {"claude": "stdio", "vscode": "stdio", "cursor": "sse", "evokore": "http"}
    claude, vscode = config.servers["claude"], config.servers["vscode"]
    assert (claude.args, claude.env, claude.cwd) == (["8080"], {"DEBUG": "true"}, str(project.folder / "sub"))
    assert (vscode.args, vscode.env) == ([str(project.folder)], {"FROM_FILE": "1"})
    assert "'rateLimit.n' is not enforced" in warnings(config)
    assert "'asks' is left out: the variable INPUT_KEY is not set" in warnings(config)


def test_an_evokore_set_up_without_its_counterpart_stops_the_start(project, monkeypatch):
    monkeypatch.setenv("EVOKORE_AUTH_REQUIRED", "true")
    with pytest.raises(ConfigError, match=r"http\.tokens"):
        read(project, permissions={})
    assert read(project, permissions={}, http={"tokens": {"a": {"token": "t"}}}).enabled


@pytest.mark.parametrize(
    ("name", "value", "enabled"),
    [
        ("MCP_HOOKS_ENABLED", "false", False),
        ("EVOKORE_WEBHOOKS_ENABLED", "1", False),
        ("EVOKORE_WEBHOOKS_ENABLED", "true", True),
    ],
)
def test_the_environment_can_turn_everything_off(project, monkeypatch, name, value, enabled):
    monkeypatch.setenv(name, value)
    assert read(project).enabled is enabled


def test_where_the_database_is(project, monkeypatch):
    assert read(project).database == project.database
    assert read(project, database="data/x.db").database == project.folder / "data/x.db"
    monkeypatch.chdir(project.folder)
    assert load().path == project.path
    wrapped = load(None, CommandLine(wrap=True))
    assert (wrapped.path, wrapped.plugins_dir) == (None, None)
    monkeypatch.setenv("MCP_HOOKS_DB", str(project.folder / "other.db"))
    assert load().database == project.folder / "other.db"


def test_the_shipped_config_drops_nothing_and_stays_on_loopback():
    config = load(ROOT / "mcp.config.json")
    assert [problem for problem in config.problems if problem.drops] == []
    assert all(subscriber.target.startswith("http://127.0.0.1:") for subscriber in config.subscribers)
    assert config.servers == {}
