"""The two kinds of handler that an area of the console has: pages, and the actions behind their buttons."""

from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from datetime import tzinfo
from typing import Any, NamedTuple
from urllib.parse import unquote
from zoneinfo import ZoneInfo

from starlette.requests import Request

from mcp_hooks.operations.bundle import Operations

PAGE_SIZE = 50


class Done(NamedTuple):
    """The outcome of a console action, in one form for a person and another for a script."""

    notice: tuple[str, str]
    """The message shown to a person: `good` or `bad`, and a sentence."""
    result: Mapping[str, Any]
    """The JSON body returned to a script."""


View = tuple[str, dict[str, Any]]
"""A template's name, and the values for it."""
Page = Callable[[Operations, Request], Awaitable[View]]
Fields = Mapping[str, Any]
Action = Callable[[Operations, Fields, str], Awaitable[Done]]
"""Takes the form's and the path's fields, and the name of who is logged in. Only a page's form has the field `csrf`."""


def zone_of(request: Request) -> tzinfo | None:
    """The reader's time zone, which the pages' script puts in a cookie. None stands for the server's."""
    with suppress(LookupError, ValueError, OSError):
        return ZoneInfo(unquote(request.cookies["zone"]))
    return None
