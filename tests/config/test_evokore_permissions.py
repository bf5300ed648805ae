"""An EVOKORE set-up keeps its rules, roles and rate limits."""

import pytest

from mcp_hooks import config
from mcp_hooks._util.errors import ConfigError
from mcp_hooks.calls.call import Call, Route
from mcp_hooks.events.callers import Caller
from mcp_hooks.rules.rule_set import RuleSet
from tests.support.project import call, plain, refusal, webhook

pytestmark = pytest.mark.anyio

FILE = """
roles:
  admin: {description: Everything, default_permission: allow}
  reader:
    default_permission: deny
    overrides: {p_fail: allow, "*": allow}
rules:
  p_echo: allow
  p_fail: deny
  p_mark: require_approval
"""
TOOLS = ("p_echo", "p_fail", "p_mark", "p_pid")
FLAT = ["allow", "deny", "require_approval", "allow"]
READER = ["allow", "allow", "require_approval", "deny"]


def write(project, text):
    (project.folder / "permissions.yml").write_text(text)


async def actions(project, *roles):
    rules, caller = RuleSet(config.load(project.path).settings.permissions), Caller("a", "a", roles=roles)
    fields = {"arguments": {}, "shown_arguments": {}, "conversation": "c", "route": Route(source="proxied")}
    return [(await rules.decide(Call(tool=tool, caller=caller, **fields), None)).action for tool in TOOLS]


async def test_overrides_come_before_rules_and_rules_before_the_default(project, monkeypatch):
    write(project, FILE)
    assert await actions(project) == FLAT
    monkeypatch.setenv("EVOKORE_SECURITY_DEFAULT_DENY", "true")
    assert await actions(project) == [*FLAT[:3], "deny"]
    write(project, FILE + "active_role: reader")
    assert await actions(project) == READER
    monkeypatch.setenv("EVOKORE_ROLE", "admin")
    assert await actions(project) == FLAT
    project.configure(http={"tokens": {"a": {"token": "t", "roles": "reader"}}})
    assert (await actions(project, "reader"), await actions(project)) == (READER, FLAT)


async def test_default_deny_needs_no_file_and_only_true_turns_it_on(project, monkeypatch):
    monkeypatch.setenv("EVOKORE_SECURITY_DEFAULT_DENY", "true")
    assert set(await actions(project)) == {"deny"}
    monkeypatch.setenv("EVOKORE_SECURITY_DEFAULT_DENY", "1")
    assert set(await actions(project)) == {"allow"}
    assert "denies nothing" in config.load(project.path).problems[0].message


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("# nothing", "is empty"),
        ("rules:\n  a: [", "line 2: not valid YAML"),
        ("rules: {a: denny}", "Did you mean 'deny'"),
        ("rules:\n  a: deny\n  a: allow", "line 3: 'a' appears twice"),
        ("rules: {}\nactive_rol: a", "Did you mean 'active_role'"),
        ("roles: {a: {overrides: {}}}", "roles.a.default_permission"),
        ("roles: {a: {default_permission: allow, override: {}}}", "Did you mean 'overrides'"),
        (FILE + "active_role: raeder", "Did you mean 'reader'"),
    ],
)
def test_a_mistake_stops_the_start_with_its_cause(project, text, cause):
    write(project, text)
    with pytest.raises(ConfigError, match=cause):
        config.load(project.path)


async def test_a_permissions_block_wins_with_a_warning_for_each_part(project, monkeypatch):
    write(project, FILE)
    monkeypatch.setenv("EVOKORE_ROLE", "reader")
    monkeypatch.setenv("EVOKORE_SECURITY_DEFAULT_DENY", "true")
    project.configure(permissions={})
    assert set(await actions(project)) == {"allow"}
    assert ["is ignored" in problem.message for problem in config.load(project.path).problems] == [True] * 3


async def test_over_http_the_role_and_the_limits_hold_and_only_good_edits_apply(project, receiver):
    write(project, FILE)
    limits = {"requestsPerMinute": 3, "toolLimits": {"echo": 1, "pid": 0}}
    tokens = {name: {"token": f"token-of-{name}"} for name in "ab"}
    project.configure(servers={"p": plain(rateLimit=limits)}, webhooks=[webhook(receiver)], http={"tokens": tokens})
    async with project.http(env={"EVOKORE_ROLE": "reader"}) as server, server.client("token-of-a") as client:
        await call(client, "p_echo")
        assert "At most 1 " in await refusal(client, "p_echo")
        async with server.client("token-of-b") as other:
            await call(other, "p_echo")
        write(project, "")
        await receiver.wait(1, "config_rejected")
        (project.folder / "permissions.yml").unlink()
        await receiver.wait(2, "config_rejected")
        assert "will not if repeated" in await refusal(client, "p_pid")
        write(project, FILE + "  p_pid: allow")
        await receiver.wait(1, "config_reloaded")
        await call(client, "p_pid")
        await call(client, "p_pid")
        assert "At most 3 " in await refusal(client, "p_pid")
