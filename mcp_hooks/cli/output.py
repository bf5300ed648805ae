"""Prints tables for people and JSON for scripts. Whatever came from an event is text, never markup or an escape."""

import json
from collections.abc import AsyncIterable, Iterable, Mapping, Sequence
from datetime import datetime
from typing import Any

import click

from mcp_hooks._util.errors import HooksError
from mcp_hooks._util.logs import printable

_COLOURS = {"ack": "green", "active": "green", "pending": "yellow", "paused": "yellow", "held": "yellow"}
_COLOURS |= dict.fromkeys(["failed", "failing", "denied"], "red")


def say(text: str = "") -> None:
    click.echo(printable(text))


def print_json(value: Any) -> None:
    click.echo(json.dumps(value, indent=2))


async def print_json_array(items: AsyncIterable[Any]) -> None:
    """Print each item as it comes, so that a long listing is never held in memory."""
    click.echo("[", nl=False)
    separator = ""
    async for item in items:
        click.echo(f"{separator}\n  {json.dumps(item)}", nl=False)
        separator = ","
    click.echo("\n]" if separator else "]")


def readable_json(value: Any) -> str:
    return printable(json.dumps(value, indent=2, ensure_ascii=False))


def local_time(text: str | None) -> str:
    return f"{datetime.fromisoformat(text).astimezone():%Y-%m-%d %H:%M:%S}" if text else ""


def print_table(columns: Sequence[str], rows: Iterable[Sequence[object]], empty: str) -> None:
    """Print a table. Only the last column wraps, so that ids can be copied."""
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    cells = [["" if cell is None else printable(" ".join(str(cell).splitlines())) for cell in row] for row in rows]
    if not cells:
        return say(empty)
    table = Table(box=None, pad_edge=False, header_style="bold")
    for name in columns:
        table.add_column(name.upper(), no_wrap=name != columns[-1], overflow="fold")
    for row in cells:
        table.add_row(
            *(
                Text(cell, _COLOURS.get(cell, "") if name == "status" else "")
                for name, cell in zip(columns, row, strict=True)
            )
        )
    console = Console()
    fixed = sum(max(len(row[index]) for row in [columns, *cells]) + 2 for index in range(len(columns) - 1))
    console.width = max(console.width, fixed + 30) if console.is_terminal else 10_000
    with console.capture() as captured:
        console.print(table)
    return click.echo("\n".join(line.rstrip() for line in captured.get().splitlines()))


def print_fields(fields: Mapping[str, object]) -> None:
    for name, value in fields.items():
        if value is not None:
            say(f"  {name:<10} {' '.join(str(value).splitlines())}")


def confirm(question: str, otherwise: str = "Nothing was deleted. To delete without being asked, pass --yes.") -> None:
    try:
        agreed = click.confirm(printable(question), err=True)
    except click.Abort:
        agreed = False
    if not agreed:
        raise HooksError(otherwise)
