"""`mcp-hooks calls`: what did the agent do?"""

import os
import textwrap
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from mcp_hooks._util import times
from mcp_hooks._util.projects import project_of
from mcp_hooks.cli import output
from mcp_hooks.cli.common import json_option, page_options, report_next_page, with_operations
from mcp_hooks.events.headlines import project_name
from mcp_hooks.events.summary import summarize

if TYPE_CHECKING:
    from mcp_hooks.operations.bundle import Operations

_COLUMNS = ["time", "id", "project", "caller", "conversation", "tool", "decision", "rule", "outcome", "ms", "arguments"]


def _as_project(_context: click.Context, _option: click.Parameter, typed: str | None) -> str | None:
    is_folder = typed and (typed.startswith((".", "~")) or os.sep in typed)
    return project_of(str(Path(typed).expanduser().absolute())) if typed and is_folder else typed


@click.command()
@click.argument("call_id", metavar="[ID]", required=False)
@click.option(
    "--project", metavar="FOLDER", callback=_as_project, help="A project's folder, such as ., or its last name."
)
@click.option("--agent", metavar="NAME", help="A client, such as claude-code, or a named agent.")
@click.option("--caller", metavar="NAME", help="A token's name, a named agent, or local.")
@click.option("--conversation", metavar="ID", help="A conversation's id, or its start.")
@click.option("--tool", metavar="NAME", help="A tool's name or a glob.")
@click.option("--decision", type=click.Choice(["allowed", "approved", "denied", "waiting"]))
@click.option("--failed", is_flag=True, help="Only calls that ended in an error. A denial is not one.")
@click.option("--since", metavar="TIME", help="Such as 15m, 2h, 7d, 2026-03-15 or 2026-03-15T14:30:00Z.")
@click.option("--until", metavar="TIME", help="In the same forms. A date includes that day.")
@click.option("--search", metavar="TEXT", help="Text in the call's request or outcome, in any letter case.")
@page_options
@json_option
@with_operations()
async def calls(
    operations: "Operations", call_id: str | None, since: str | None, until: str | None, as_json: bool, **options: Any
) -> None:
    """List the latest calls, or open one to see its request, decision, approval and outcome.

    The start of a call's id is enough.
    """
    older = None
    if call_id:
        view = await operations.calls.get(call_id)
        if as_json:
            output.print_json(view)
        else:
            _print_call(view)
    else:
        page, older = await operations.calls.list(
            since=times.parse_typed_time(since, "--since") if since else None,
            until=times.parse_typed_end(until, "--until") if until else None,
            **options,
        )
        if as_json:
            output.print_json(page[::-1])
        else:
            output.print_table(_COLUMNS, map(_cells, page[::-1]), "No calls found.")
    if operations.calls.lag_notice:
        click.echo(operations.calls.lag_notice, err=True)
    report_next_page(older)


def _cells(view: Mapping[str, Any]) -> list[object]:
    return [
        output.local_time(view["started_at"]),
        view["id"][:8],
        project_name(view["project"] or ""),
        view["caller"],
        view["short_conversation_id"],
        view["tool"][:64],
        view["decision"],
        view["rule"],
        _outcome(view),
        view["duration_ms"],
        "{field}: {before}{text}{after}".format(**view["match"])
        if view.get("match")
        else summarize({"arguments": view["arguments"]}, 120).removeprefix("arguments="),
    ]


def _outcome(view: Mapping[str, Any]) -> str:
    return f"{view['outcome']} ({view['progress']})" if view["progress"] else view["outcome"]


def _print_call(view: Mapping[str, Any]) -> None:
    output.say(f"Call {view['id']}  {output.local_time(view['started_at'])}\n\nRequest")
    output.print_fields({name: view[name] for name in ("tool", "server", "project", "agent", "caller")})
    output.print_fields({"conversation": view["conversation_id"]})
    output.say(textwrap.indent(output.readable_json(view["arguments"]), "  "))
    if view["is_cut"]:
        output.say("  The arguments were too large for the log, so they are cut here.")
    output.say("\nDecision")
    would_have = view["would_have"] and f"{view['would_have']}, by the rule {view['would_have_rule']}"
    output.print_fields({"decision": view["decision"] or "none", "rule": view["rule"], "would have": would_have})
    if view["approval_id"]:
        output.say("\nApproval")
        output.print_fields({"id": view["approval_id"], "waited": _milliseconds(view["waited_ms"])})
        for event in view["events"]:
            if event["event"].startswith("approval_"):
                output.print_fields({event["event"].removeprefix("approval_"): _approval_step(event)})
    output.say("\nOutcome")
    output.print_fields({"outcome": _outcome(view), "took": _milliseconds(view["duration_ms"]), "error": view["error"]})
    for event in view["events"]:
        if "result" in event["data"]:
            output.say(textwrap.indent(output.readable_json(event["data"]["result"]), "  "))


def _approval_step(event: Mapping[str, Any]) -> str:
    person, reason = event["data"].get("decided_by"), event["data"].get("reason")
    if event["event"] == "approval_granted" and event["data"].get("grant_id") not in (
        None,
        event["data"]["approval_id"],
    ):
        person = f"a grant of {person}"
    return (
        output.local_time(event["timestamp"]) + (f" by {person}" if person else "") + (f": {reason}" if reason else "")
    )


def _milliseconds(count: int | None) -> str | None:
    return None if count is None else f"{count:,} ms"
