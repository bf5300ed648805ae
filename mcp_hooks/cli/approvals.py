"""`mcp-hooks approvals`: where a person decides."""

import getpass
import textwrap
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import click

from mcp_hooks._util import times
from mcp_hooks._util.errors import HooksError
from mcp_hooks.cli import output
from mcp_hooks.cli.common import json_option, with_operations

if TYPE_CHECKING:
    from mcp_hooks.operations.bundle import Operations

_reason_option = click.option("--reason", help="Kept on record. A denial's reason is also told to the model.")
_ids_argument = click.argument("approval_ids", metavar="ID...", nargs=-1, required=True)


def _grant_seconds(context: click.Context, option: click.Parameter, text: str | None) -> int | None:
    from mcp_hooks.approvals.requests import LONGEST_GRANT_SECONDS

    if text is None:
        return None
    seconds = times.duration(text)
    if not seconds or seconds > LONGEST_GRANT_SECONDS:
        raise click.BadParameter("Give a time such as 90s, 15m or 2h, of at most 24h.")
    return seconds


@click.group()
def approvals() -> None:
    """List, approve and deny calls that wait for a person."""


@approvals.command("list")
@json_option
@click.option("--all", "everything", is_flag=True, help="Also the last 100 that are decided or expired.")
@with_operations()
async def list_approvals(operations: "Operations", as_json: bool, everything: bool) -> None:
    """Show the calls that wait for a decision."""
    found = await (operations.approvals.recent(100) if everything else operations.approvals.pending())
    if as_json:
        return output.print_json(found)
    for approval in found:
        _show(approval)
    return output.say(
        "Decide with: mcp-hooks approvals approve|deny ID" if found else "No call is waiting for approval."
    )


@approvals.command()
@_ids_argument
@_reason_option
@click.option(
    "--for",
    "grant_seconds",
    metavar="TIME",
    callback=_grant_seconds,
    help="Also allow this tool, under this rule, in this conversation, for a time such as 15m.",
)
@with_operations()
async def approve(
    operations: "Operations", approval_ids: tuple[str, ...], reason: str | None, grant_seconds: int | None
) -> None:
    """Let each call run, once. The start of an id is enough."""
    await _decide_each(operations, approval_ids, approve=True, reason=reason, grant_seconds=grant_seconds)


@approvals.command()
@_ids_argument
@_reason_option
@with_operations()
async def deny(operations: "Operations", approval_ids: tuple[str, ...], reason: str | None) -> None:
    """Refuse calls, or withdraw unused approvals. The start of an id is enough."""
    await _decide_each(operations, approval_ids, approve=False, reason=reason)


@approvals.command()
@click.option(
    "--for",
    "grant_seconds",
    metavar="TIME",
    default="15m",
    callback=_grant_seconds,
    help="For the key g. Default: 15m.",
)
@with_operations()
async def watch(operations: "Operations", grant_seconds: int) -> None:
    """Show each request as it comes, and decide it with one key."""
    from mcp_hooks.cli.approvals_watch import ApprovalPrompt
    from mcp_hooks.cli.keyboard import single_keys

    with single_keys() as keyboard, suppress(EOFError):
        await ApprovalPrompt(operations, keyboard, by=_user(), grant_seconds=grant_seconds).run()


@approvals.command()
@json_option
@with_operations()
async def grants(operations: "Operations", as_json: bool) -> None:
    """Show the tools that are allowed for a while, by `approve --for`."""
    found = await operations.approvals.grants()
    if as_json:
        return output.print_json(found)
    fields = ("tool", "caller", "conversation_id", "granted_by", "rule")
    rows = [(each["id"][:8], output.local_time(each["expires_at"]), *(each[name] for name in fields)) for each in found]
    return output.print_table(
        ("id", "until", "tool", "caller", "conversation", "by", "rule"), rows, "No grant is in force."
    )


@approvals.command()
@click.argument("grant_id", metavar="ID")
@with_operations()
async def revoke(operations: "Operations", grant_id: str) -> None:
    """End a grant now. Its id is that of the request that was approved with --for."""
    grant = await operations.approvals.revoke(grant_id, by=_user())
    output.say(f"Revoked {grant['id'][:8]}. It no longer allows {grant['tool']}.")


async def _decide_each(operations: "Operations", approval_ids: tuple[str, ...], **decision: Any) -> None:
    """An id that cannot be decided fails the command, but only after the others have been decided."""
    problems = []
    grants_made: set[str] = set()
    for approval_id in dict.fromkeys(approval_ids):
        try:
            if grants_made and (covered := await operations.approvals.get(approval_id))["grant_id"] in grants_made:
                _show(covered)
                continue
            decided = await operations.approvals.decide(approval_id, by=_user(), **decision)
        except HooksError as error:
            problems.append(str(error))
        else:
            _show(decided)
            if decision.get("grant_seconds"):
                grants_made.add(decided["id"])
    if problems:
        raise HooksError(" ".join(problems))


def _user() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # A container's user may have no name.
        return "cli"


def _show(approval: dict[str, Any]) -> None:
    output.say(f"{approval['id']}  {approval['status']}")
    label = approval["agent_id"]
    output.print_fields(
        {
            "tool": approval["tool"],
            "caller": approval["caller"] + (f" ({label})" if label not in (None, approval["caller"]) else ""),
            "folder": approval["cwd"],
            "rule": approval["rule"],
            "ran before": output.local_time(approval["ran_before_at"]) or None,
            "grant": approval["grant_id"],
            "expires": output.local_time(approval["expires_at"])
            if approval["status"] in ("pending", "approved")
            else None,
            "decided by": f"a grant of {approval['decided_by']}" if approval["is_covered"] else approval["decided_by"],
            "reason": approval["reason"],
        }
    )
    output.say("  arguments  " + textwrap.indent(output.readable_json(approval["arguments"]), " " * 13).lstrip() + "\n")
