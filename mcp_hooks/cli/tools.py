"""`mcp-hooks tools`: what is offered, what the rules make of it, and what has changed."""

import textwrap
from typing import TYPE_CHECKING, Any

import click

from mcp_hooks.cli import output
from mcp_hooks.cli.common import caller_options, json_option, with_survey

if TYPE_CHECKING:
    from mcp_hooks.inspection.survey import Survey
    from mcp_hooks.runtime import Runtime


@click.group()
def tools() -> None:
    """List the tools with their decisions, and accept changed ones."""


@tools.command("list")
@caller_options
@json_option
@with_survey(record_changes=True)
async def list_tools(
    runtime: "Runtime", survey: "Survey", caller: str | None, roles: tuple[str, ...], as_json: bool
) -> None:
    """Show every tool with its decision, and what has changed in it.

    Each server is started, asked for its tools, and stopped.
    """
    from mcp_hooks._util.logs import log
    from mcp_hooks.inspection.rule_faults import listed_rules, unknown_arguments, unreachable_rules
    from mcp_hooks.inspection.survey import caller_named
    from mcp_hooks.inspection.tool_list import tool_views

    config = runtime.config.current
    views = await tool_views(runtime, survey, caller_named(config, caller, roles))
    output.print_json(views) if as_json else _print_tools(views)
    for fault in [*unreachable_rules(listed_rules(config)), *unknown_arguments(config, survey)]:
        log.warning("%s", fault)


@tools.command()
@click.argument("names", metavar="[NAME]...", nargs=-1)
@click.option("--all", "everything", is_flag=True, help="Every tool that has changed.")
@json_option
@with_survey()
async def accept(runtime: "Runtime", survey: "Survey", names: tuple[str, ...], everything: bool, as_json: bool) -> None:
    """Accept changed or added tools, so that hidden ones are offered again.

    Only a change that `tools list` or a running server has seen is accepted.
    """
    from mcp_hooks.inspection.tool_list import accept_changes

    if bool(names) == everything:
        raise click.UsageError("Give the names of tools or --all: exactly one of them.")
    accepted = await accept_changes(runtime, survey, names or None)
    if as_json:
        return output.print_json(accepted)
    for change in accepted:
        _print_change(f"Accepted {change['id']}:", change)
    return None if accepted else output.say("No change is waiting. `mcp-hooks tools list` looks for new ones.")


def _print_tools(views: list[dict[str, Any]]) -> None:
    rows = [
        (
            view["id"],
            view["source"],
            view["decision"],
            view["rule"],
            "yes" if view["changed"] else "",
            _dependencies(view),
        )
        for view in views
    ]
    output.print_table(["tool", "source", "decision", "rule", "changed", "depends on"], rows, "There are no tools.")
    changed = [view for view in views if view["changed"]]
    for view in changed:
        output.say()
        _print_change(f"{view['id']} {'has changed' if view['change']['before'] else 'is new'}:", view["change"])
    if changed:
        output.say("\nOnce you have read them: mcp-hooks tools accept NAME... | --all")


def _dependencies(view: dict[str, Any]) -> str:
    return "; ".join(f"{' and '.join(each['depends_on'])} ({each['rule']})" for each in view["exceptions"])


def _print_change(heading: str, change: dict[str, Any]) -> None:
    """A server wrote these values. As JSON, none of their lines can pass for a line of ours."""
    output.say(" ".join(heading.splitlines()))
    before, after = change["before"] or {}, change["after"] or {}
    for field in dict.fromkeys([*before, *after]):
        for sign, definition in (("-", before), ("+", after)):
            if field in definition and before.get(field) != after.get(field):
                text = f"{output.readable_json(field)}: {output.readable_json(definition[field])}"
                output.say(textwrap.indent(text, f"  {sign} "))
