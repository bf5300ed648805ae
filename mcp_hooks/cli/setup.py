"""`mcp-hooks init` and `mcp-hooks check`."""

import json
import os
import re
import shlex
import shutil
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from mcp_hooks import tool_names
from mcp_hooks.cli import output
from mcp_hooks.cli.common import config_option, json_option, load_config, report_subscribers
from mcp_hooks.errors import HooksError
from mcp_hooks.signatures import new_secret

if TYPE_CHECKING:
    from mcp_hooks.config import Config
    from mcp_hooks.config.rule_models import Rule
    from mcp_hooks.config.settings import Problem
    from mcp_hooks.inspection.logins import Standing

_STARTER = {
    "servers": {},
    "webhooks": [{"name": "local", "url": "http://127.0.0.1:8787/", "events": ["*"], "secret": "${MCP_HOOKS_SECRET}"}],
    "permissions": {"default": "allow", "rules": {}},
}


@click.command()
@config_option
def init(config_path: str | None) -> None:
    """Write a starting config and a .env with a fresh secret. Overwrites nothing."""
    from mcp_hooks.config.loader import DEFAULT_NAME, find

    path = find(config_path, wrap=False) or Path(DEFAULT_NAME).absolute()
    write_starter(path)
    click.echo("Keep .env out of version control. Add this to your MCP client's config:\n", err=True)
    command = own_command()
    entry = {"command": command[0], "args": [*command[1:], "serve", "--config", str(path)]}
    output.print_json({"mcpServers": {"hooks": entry}})
    click.echo("\nThen list your servers under `servers`, and watch the events with `mcp-hooks listen`.", err=True)


def write_starter(path: Path) -> None:
    from mcp_hooks.config.variables import Variables

    _create(path, json.dumps(_STARTER, indent=2) + "\n", 0o644)
    _create(path.with_name(".env"), f"MCP_HOOKS_SECRET={new_secret()}\n", 0o600)
    if not Variables(path.parent).get("MCP_HOOKS_SECRET"):
        click.echo(f"It has no secret yet. Add this line to it: MCP_HOOKS_SECRET={new_secret()}", err=True)


def own_command() -> list[str]:
    """The words that start this installation of mcp-hooks from any folder."""
    script = shutil.which("mcp-hooks", path=Path(sys.executable).parent)
    return [script] if script else [sys.executable, "-m", "mcp_hooks"]


def _create(path: Path, text: str, mode: int) -> None:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with os.fdopen(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode), "w") as file:
            file.write(text)
    except OSError as error:
        if not path.is_file():
            raise HooksError(f"{path} cannot be written: {error.strerror}.") from None
        click.echo(f"Kept {path}, which exists.", err=True)
    else:
        click.echo(f"Wrote {path}", err=True)


@click.command()
@config_option
@json_option
def check(config_path: str | None, as_json: bool) -> None:
    """Validate the config, and say what each entry resolves to. Sends nothing and starts nothing.

    Exits 1 if an entry or a name would be dropped or a rule can never match, and 2 if the server would not start.
    """
    from mcp_hooks.config.settings import Problem
    from mcp_hooks.logs import log

    config = load_config(config_path, warn=False)
    config.settings.http.refuse_if_open()
    report_subscribers(config)
    logins = _logins(config)
    entries = list(_entries(config, logins))
    if as_json:
        output.print_json(entries)
    else:
        rows = [(entry["kind"], entry["id"], entry["summary"]) for entry in entries]
        output.print_table(["kind", "name", "resolves to"], rows, "It has no servers and no subscribers.")
    problems = [*config.problems, *map(Problem, _cannot_start(config)), *map(Problem, _impossible_rules(config))]
    problems += [Problem(message, drops=False) for message in _doubtful_rules(config)]
    problems += _faults_of_listed_rules(config)
    problems += [Problem(login.warning, drops=False) for login in logins.values() if login.warning]
    for problem in problems:
        log.warning(problem.message)
    if any(problem.drops for problem in problems):
        raise click.exceptions.Exit(1)


def _logins(config: "Config") -> dict[str, "Standing"]:
    if not any(server.may_log_in for server in config.servers.values()):
        return {}
    import asyncio

    from mcp_hooks.inspection.logins import standings

    return asyncio.run(standings(config))


def _entries(config: "Config", logins: dict[str, "Standing"]) -> Iterator[dict[str, Any]]:
    from mcp_hooks.config.rule_models import rule_name
    from mcp_hooks.redaction.redactor import origin

    redaction = config.redactor.begin()
    for each in config.subscribers:
        options, keys = each.options, len(each.endpoint.keys) if each.endpoint else 0
        how = "held" if each.held else f"{each.format_name}, {'signed' if keys else 'unsigned'}"
        filters = options.model_dump(
            include={"match", "namespace_filter", "agent_filter", "ordered"}, exclude_defaults=True
        )
        summary = f"{each.target} ({how}): {', '.join(options.events)}{f' {json.dumps(filters)}' if filters else ''}"
        facts = {"url": each.target, "format": each.format_name, "events": options.events, "signed": bool(keys)}
        yield {"id": each.id, "kind": "subscriber", **facts, "summary": summary}
    for name, server in config.servers.items():
        where = origin(server.url) if server.url else shlex.join(redaction.value([server.command, *server.args]))
        prefix, naming = _served_prefix(server.prefix_for(name), config.settings.max_tool_name_length)
        login = {"login": logins[name].label} if name in logins else {}
        summary = f"{where} ({', '.join([str(server.type), *login.values()])}): tools {naming}"
        yield {"id": name, "kind": "server", "type": server.type, "prefix": prefix, **login, "summary": summary}
    permissions = config.settings.permissions
    for rules in (config.server_limits, permissions.rules):
        if isinstance(rules, dict):
            yield from ({"id": name, "kind": "rule", "summary": level} for name, level in rules.items())
        else:
            for place, rule in enumerate(rules):
                yield {"id": rule_name(place, rule.name), "kind": "rule", "summary": redaction.text(_summary(rule))}
    if permissions.default != "allow":
        yield {"id": "(any other tool)", "kind": "rule", "summary": permissions.default}


def _summary(rule: "Rule") -> str:
    """A rule of the list form in one line. A hook's path and headers may be secret, and are left out."""
    from mcp_hooks.redaction.redactor import origin

    effect = f"ask {origin(rule.hook.url)}" if rule.hook else rule.action or f"limit to {rule.limit}"
    words = [f"{effect}: {', '.join(rule.tool or ['every tool'])}"]
    if rule.match:
        words.append(f"if {json.dumps(rule.match, ensure_ascii=False)}")
    if rule.after:
        words.append(f"after {', '.join(rule.after.tool)}")
    if not rule.enforce:
        words.append("(not enforced)")
    return " ".join(words)


def _faults_of_listed_rules(config: "Config") -> list["Problem"]:
    if isinstance(config.settings.permissions.rules, dict):
        return []
    import asyncio

    from mcp_hooks.config.settings import Problem
    from mcp_hooks.inspection import rule_faults
    from mcp_hooks.inspection.survey import remembered_survey

    rules = rule_faults.listed_rules(config)
    problems = [Problem(message) for message in rule_faults.unreachable_rules(rules)]
    if any(map(rule_faults.argument_fields, rules)):
        survey = asyncio.run(remembered_survey(config))
        # A tool may take an argument that its schema does not list, so these are only warnings.
        problems += [Problem(message, drops=False) for message in rule_faults.unknown_arguments(config, survey)]
    return problems


def _tool_patterns(config: "Config") -> Iterator[tuple[str, str]]:
    """Each name or glob of tools in the rules, after the words that a warning about it starts with."""
    from mcp_hooks.config.rule_models import rule_name

    rules = config.settings.permissions.rules
    if isinstance(rules, dict):
        yield from ((f"The rule '{pattern}'", pattern) for pattern in rules)
        return
    for place, rule in enumerate(rules):
        for pattern in [*(rule.tool or ()), *(rule.after.tool if rule.after else ())]:
            yield f"In the rule '{rule_name(place, rule.name)}', '{pattern}'", pattern


def _served_prefix(wanted: str, longest: int) -> tuple[str, str]:
    """The prefix that clients see, and a phrase that says how the tools are named."""
    prefix = tool_names.with_allowed_characters(wanted)
    if not prefix:
        return "", "under their own names"
    cut = tool_names.with_hash(f"{prefix}_", "", longest).rpartition("_")[0]
    room = longest - len(f"{prefix}_")
    if cut == f"{prefix}_":
        return prefix, f"as {prefix}_<tool>"
    if room < 1:
        return cut, f"as {cut}_<hash>"
    return prefix, f"as {prefix}_<tool>, or as {cut}_<hash> if <tool> has over {room} characters"


def _cannot_start(config: "Config") -> Iterator[str]:
    for name, server in config.servers.items():
        command = server.command or ""
        program = str(Path(server.cwd or "", command).absolute()) if Path(command).name != command else command
        if server.cwd and not Path(server.cwd).is_dir():
            yield f"Server '{name}' would not start: its cwd {server.cwd} is not a folder."
        elif server.type == "stdio" and not shutil.which(program, path=server.env.get("PATH")):
            yield f"Server '{name}' would not start: the command '{command}' was not found."


def _impossible_rules(config: "Config") -> Iterator[str]:
    """Rules in another product's syntax, such as `tool(argument)` or a regular expression."""
    is_list = isinstance(config.settings.permissions.rules, list)
    advice = "Arguments go under `match`." if is_list else "It does not see arguments."
    for subject, tool in _tool_patterns(config):
        for name in config.servers:  # A rule may use a server's name as it is written, whatever its characters.
            tool = tool.removeprefix(f"{name}_")
        if foreign := re.search(r"[(){}|,^$\\]", re.sub(r"\[.+?\]", "", tool)):
            yield (
                f"{subject} can never match, because of its '{foreign[0]}'. "
                f"A rule {'takes' if is_list else 'is'} one tool's name, or a glob of names with * and ?. {advice}"
            )


def _doubtful_rules(config: "Config") -> Iterator[str]:
    """Warn of rules that match no server's prefix, which are usually typos. Only a running server knows the tools."""
    prefixes = [each for name, server in config.servers.items() for each in (name, server.prefix) if each is not None]
    if not prefixes or "" in prefixes:
        return
    served = [tool_names.with_allowed_characters(prefix) for prefix in prefixes]
    longest = config.settings.max_tool_name_length
    starts = [f"{_served_prefix(server.prefix_for(name), longest)[0]}_" for name, server in config.servers.items()]
    starts += [f"{prefix}_" for prefix in [*served, *prefixes]]
    starts += [tool_names.with_hash(f"{prefix}_", "", longest).rpartition("_")[0] for prefix in served]
    for subject, rule in _tool_patterns(config):
        fixed = re.split(r"[*?[]", rule)[0]
        if not any(fixed.startswith(each) or each.startswith(fixed) for each in [*starts, "memory_", "reload_plugins"]):
            yield f"{subject} can match no server's tool, whose names start with a prefix such as {starts[0]}"
        elif "(" not in rule and re.search(r"_\.[*+]|[:/]\*|\*/", rule):
            yield f"{subject} is unlikely to match: a rule is one tool's name, or a glob such as {starts[0]}*"
