"""`mcp-hooks check`: what the config resolves to, and what is wrong with it."""

import json
import shlex
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from mcp_hooks.cli import output
from mcp_hooks.cli.common import config_option, json_option, load_config, report_subscribers

if TYPE_CHECKING:
    from mcp_hooks.config import Config
    from mcp_hooks.config.models.rules import Rule
    from mcp_hooks.config.settings import Problem
    from mcp_hooks.inspection.logins import Standing


@click.command()
@config_option
@json_option
def check(config_path: str | None, as_json: bool) -> None:
    """Validate the config, and say what each entry resolves to. Sends nothing and starts nothing.

    Exits 1 if an entry or a name would be dropped or a rule can never match, and 2 if the server would not start.
    """
    from mcp_hooks._util.logs import log
    from mcp_hooks.config.settings import Problem
    from mcp_hooks.inspection.name_faults import doubtful_rules, impossible_rules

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
    problems = [*config.problems, *map(Problem, _cannot_start(config)), *map(Problem, impossible_rules(config))]
    problems += [Problem(message, drops=False) for message in doubtful_rules(config)]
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
    from mcp_hooks.config.models.rules import rule_name
    from mcp_hooks.inspection.name_faults import served_prefix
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
        prefix, naming = served_prefix(server.prefix_for(name), config.settings.max_tool_name_length)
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


def _cannot_start(config: "Config") -> Iterator[str]:
    for name, server in config.servers.items():
        command = server.command or ""
        program = str(Path(server.cwd or "", command).absolute()) if Path(command).name != command else command
        if server.cwd and not Path(server.cwd).is_dir():
            yield f"Server '{name}' would not start: its cwd {server.cwd} is not a folder."
        elif server.type == "stdio" and not shutil.which(program, path=server.env.get("PATH")):
            yield f"Server '{name}' would not start: the command '{command}' was not found."
