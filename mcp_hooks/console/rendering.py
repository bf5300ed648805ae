"""The templates and their filters. Every value is escaped, and its control characters are spelt out."""

import json
import math
from collections.abc import Mapping
from datetime import UTC, datetime, tzinfo
from functools import cache
from typing import TYPE_CHECKING, Any
from urllib.parse import quote, urlencode

from starlette.requests import Request

from mcp_hooks._util import times
from mcp_hooks._util.json import to_json
from mcp_hooks._util.logs import printable
from mcp_hooks._util.tool_names import with_server
from mcp_hooks.events.headlines import project_name, subject_of, tool_name
from mcp_hooks.events.summary import counted, summarize
from mcp_hooks.operations.calls import state_of
from mcp_hooks.operations.views import health

if TYPE_CHECKING:
    from jinja2 import Environment

_ADVICE = {
    ("http-401", "http-403"): "The receiver refused it. Check that both sides have the same secret and format.",
    ("http-404", "http-405", "http-3"): "Something answers at that host, but not at that path. Check the URL.",
    ("http-429", "http-5"): "The receiver is overloaded or has a fault. Its own log should say which.",
    ("network: TLS",): "The receiver's certificate is not trusted, or is not for that host name.",
    ("network:",): "Nothing answered. Check the URL's host and port, and that the receiver is running.",
    ("command:",): "The program failed. Run it by hand, with an event's JSON on its input.",
    ("timeout after",): "The receiver took too long. Have it answer first and do its work afterwards.",
}


def advice(error: str | None) -> str:
    return next((text for starts, text in _ADVICE.items() if error and error.startswith(starts)), "")


def span(seconds: float) -> str:
    unit, size = next(
        ((unit, size) for unit, size in (("d", 86400), ("h", 3600), ("min", 60)) if seconds >= size), ("s", 1)
    )
    return f"{int(seconds // size)} {unit}"


def ago(moment: str) -> str:
    seconds = times.now() - times.parse_time(moment)
    return "just now" if abs(seconds) < 5 else f"{span(seconds)} ago" if seconds > 0 else f"in {span(-seconds)}"


def axis_top(bars: list[Mapping[str, int]], keys: list[str]) -> int:
    """A round, even number at or above the tallest bar. A bar stacks its numbers under `keys`."""
    tallest = max(4, *(sum(bar[key] for key in keys) for bar in bars))
    power = 10 ** int(math.log10(tallest))
    return next(int(step * power) for step in (1, 2, 4, 6, 8, 10) if step * power >= tallest)


def in_one_line(arguments: Mapping[str, Any], width: int = 160) -> str:
    """The start of a call's arguments, for a row of a list: its command or file, and then the others, quoted."""
    subject, others = subject_of({"arguments": arguments})
    line = " ".join([subject, *(f"{name}={to_json(value)}" for name, value in others.items())]).strip()
    return line if len(line) <= width else line[:width] + "…"


def relative(path: str, project: str | None) -> str:
    return path.removeprefix(f"{project}/") if project else path


def in_zone(moment: float, zone: tzinfo | None) -> str:
    return f"{datetime.fromtimestamp(moment, UTC).astimezone(zone):%a %d %b, %H:%M %Z}"


def segment(name: str) -> str:
    """Spell a name as one part of a path. Browsers resolve "." and ".." even when escaped, so those gain a slash."""
    return quote(f"{name}/" if name in (".", "..") else name, safe="")


def unsegment(name: str) -> str:
    """The name that a decoded part of a path stands for."""
    return name.removesuffix("/") if name in ("./", "../") else name


def with_query(request: Request, **changes: str | None) -> str:
    """The address of the request's page, with these parameters changed."""
    query = urlencode({name: value for name, value in (dict(request.query_params) | changes).items() if value})
    # `request.url` is parsed from the decoded path, so it would cut a name at a "#" or a "?".
    path, name = request.scope["path"], str(request.path_params.get("id", ""))
    address = quote(path.removesuffix(name)) + segment(name) if path.endswith(name) else quote(path)
    return address + (f"?{query}" if query else "")


@cache
def _environment() -> "Environment":
    from jinja2 import Environment, PackageLoader  # Jinja is imported late, because most servers never render a page.

    from mcp_hooks.console import blocks

    environment = Environment(
        loader=PackageLoader(__package__),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=lambda value: "" if value is None else printable(value) if type(value) is str else value,
    )
    environment.filters |= {
        **{function.__name__: function for function in (advice, ago, axis_top, counted, health, span, summarize)},
        "pretty": lambda value: json.dumps(value, indent=2, ensure_ascii=False),
        "parsed": json.loads,
        **{function.__name__: function for function in (in_zone, project_name, relative, subject_of)},
        **{function.__name__: function for function in (tool_name, with_server)},
        "call_state": state_of,
        "in_one_line": in_one_line,
        "seconds": times.parse_time,
        "shown": blocks.shown,
        "number": "{:,}".format,
        "segment": segment,
        "zulu": times.zulu,
    }
    environment.globals["with_query"] = with_query
    return environment


def render(template: str, **values: Any) -> str:
    return _environment().get_template(template).render(values)
