"""`mcp-hooks rules`: try the rules on one call, or on the calls of the past."""

import sys
from typing import TYPE_CHECKING, Any

import click

from mcp_hooks._util import times
from mcp_hooks.cli import output, progress
from mcp_hooks.cli.common import caller_options, json_object, json_option, with_survey

if TYPE_CHECKING:
    from mcp_hooks.inspection.survey import Survey
    from mcp_hooks.runtime import Runtime


def _read_arguments(_context: click.Context, _parameter: click.Parameter, text: str) -> dict[str, Any]:
    return json_object(text, "the arguments", '{"path": "/tmp/a"}')


@click.group()
def rules() -> None:
    """Try the rules, without running a tool."""


@rules.command()
@click.argument("tool")
@click.argument("arguments", metavar="[JSON]", default="{}", callback=_read_arguments)
@caller_options
@click.option("--server", metavar="NAME", help="The tool's server, if it runs under `wrap` and its name has a _.")
@click.option("--cwd", type=click.Path(file_okay=False, resolve_path=True), help="Default: the working folder.")
@json_option
@with_survey()
async def test(
    runtime: "Runtime",
    survey: "Survey",
    tool: str,
    arguments: dict[str, Any],
    caller: str | None,
    roles: tuple[str, ...],
    server: str | None,
    cwd: str | None,
    as_json: bool,
) -> None:
    """Say what would become of one call, as the first of its conversation.

    Nothing runs, is counted or is logged. Outside hooks are asked. Write a tool under `wrap` as <server>_<name>.
    A coding agent's own tool, such as Bash, is judged as its hook would judge it.
    """
    from mcp_hooks.inspection.survey import caller_named
    from mcp_hooks.inspection.trial import call_for, try_call

    config = runtime.config.current
    call = call_for(tool, server, arguments, caller_named(config, caller, roles), cwd, config, survey)
    result = await try_call(runtime, call)
    if as_json:
        return output.print_json(result)
    trial = result["would_have"] and f"{result['would_have']}, by {result['would_have_rule']}"
    return output.print_fields({name: result[name] for name in ("action", "rule", "reason")} | {"would have": trial})


@rules.command()
@click.option("--config", hidden=True, expose_value=False)  # Every config has the same packs to choose from.
@json_option
def packs(as_json: bool) -> None:
    """List each pack's rules, with a line that each one stops."""
    from mcp_hooks.config.models.rules import PACKS
    from mcp_hooks.rules.packs import load

    listed = [(name, each) for name in PACKS for each in load(name).rules]
    if as_json:
        rows = [
            {
                "pack": name,
                "name": each.rule.name,
                "reason": each.rule.reason,
                "stops": each.stops,
                "passes": each.passes,
            }
            for name, each in listed
        ]
        return output.print_json(rows)
    table = [(each.rule.name, each.stops[0], each.rule.reason) for _, each in listed]
    return output.print_table(["rule", "example", "reason"], table, "There are no packs.")


@rules.command()
@click.option("--since", metavar="TIME", help="Such as 15m, 2h, 7d or 2026-03-15. Default: the whole log.")
@json_option
@with_survey()
async def replay(runtime: "Runtime", survey: "Survey", since: str | None, as_json: bool) -> None:
    """List the logged calls that today's rules would decide otherwise, and those that cannot be judged."""
    from mcp_hooks.events.summary import counted
    from mcp_hooks.inspection.replay import Replay
    from mcp_hooks.store.tables import log

    run = Replay(runtime.config.current, runtime.database, survey)
    start = times.parse_typed_time(since, "--since") if since else 0

    async def count_calls() -> int:
        return await runtime.database.read(lambda tx: log.calls_since(tx, start))

    async def replayed() -> int:
        return run.totals.total()

    # A bar would draw over what is printed to the same terminal, so there it ends at the first output.
    shares_terminal = sys.stdout.isatty()
    async with progress.following("Replaying", count_calls, replayed) as end_bar:
        if as_json:
            if shares_terminal:
                end_bar()
            await output.print_json_array(run.findings(start))
        else:
            async for finding in run.findings(start):
                if shares_terminal:
                    end_bar()
                output.say(_line(finding))
    totals = run.totals
    click.echo(
        f"Replayed {counted(totals.total(), 'call')}: {totals['changed']:,} would be decided otherwise, "
        f"{totals['same']:,} the same, and {totals['unjudged']:,} could not be judged.",
        err=True,
    )


def _line(finding: dict[str, Any]) -> str:
    from mcp_hooks.events.summary import summarize

    change = f"{finding['was']} -> {finding['action']} ({finding['rule']})"
    call = summarize({"tool": finding["tool"], "caller": finding["caller"], "arguments": finding["arguments"]}, 120)
    verdict = f"not judged: {finding['why']}" if finding["why"] else change
    return f"{output.local_time(finding['timestamp'])}  {finding['event_id'][:8]}  {call}\n    {verdict}"
