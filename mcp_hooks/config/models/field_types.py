"""The kinds of value that several parts of the config file use, each with its check."""

import re
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field

from mcp_hooks._util.errors import HooksError, suggest
from mcp_hooks.net.guard import parse_url

LEVELS = ("allow", "require_approval", "deny")
"""From the most lenient to the strictest."""


def _level(value: Any) -> str:
    level = str(value).strip().lower()
    if level not in LEVELS:
        raise ValueError(f"'{value}' is not a level; use allow, deny or require_approval.{suggest(level, LEVELS)}")
    return level


def _url(text: str) -> str:
    try:
        parse_url(text)
    except HooksError as error:
        raise ValueError(str(error)) from None
    return text.strip()


def _proxy_url(text: str) -> str:
    """An empty text means no proxy, so that `${HTTPS_PROXY:-}` works on machines with and without one."""
    if not text.strip():
        return ""
    advice = "Write it as http://user:password@host:port, and percent-encode the user and the password."
    try:
        url = parse_url(text)
    except HooksError as error:
        raise ValueError(f"{error} {advice}") from None
    if url.raw_path != b"/" or url.fragment:
        raise ValueError(f"A proxy's URL has no path. {advice}")
    return text.strip()


def check_regex(text: str) -> str:
    if "\b" in text:
        raise ValueError("has a backspace; in JSON, write each backslash twice")
    try:
        re.compile(text)
    except (re.error, OverflowError) as error:
        raise ValueError(f"not a regular expression ({error})") from None
    return text


def filled_in(secret: str) -> str:
    """A variable in a form that is not expanded would itself become the secret, and one that anyone can guess."""
    if re.fullmatch(r"\$[A-Z_][A-Z0-9_]*|%\w+%|\$\{.*\}", secret):
        raise ValueError("is a variable in a form that is not expanded; write ${NAME}")
    return secret


def _headers(headers: dict[str, str]) -> dict[str, str]:
    for name, value in headers.items():
        if not re.fullmatch(r"[\w!#$%&'*+.^`|~-]+", name, re.ASCII) or not re.fullmatch(r"[\t -~]*", value.strip()):
            raise ValueError(f"'{name}' is not a valid HTTP header: use one line of ASCII")
        if name.lower() in ("content-length", "transfer-encoding"):
            raise ValueError(f"'{name}' cannot be set")
    return {name: value.strip() for name, value in headers.items()}


def _as_text(value: Any) -> Any:
    return str(value).lower() if isinstance(value, bool | int | float) else value


def _path(text: str) -> str:
    if re.match(r"[A-Za-z]:[\b\f\n\r\t]", text) or "\0" in text:
        raise ValueError("has a control character; in a Windows path, write each backslash twice")
    return text


Level = Annotated[Literal["allow", "require_approval", "deny"], BeforeValidator(_level)]
Url = Annotated[str, AfterValidator(_url)]
ProxyUrl = Annotated[str, AfterValidator(_proxy_url)]
Text = Annotated[str, BeforeValidator(_as_text), AfterValidator(_path)]
Word = Annotated[str, Field(min_length=1)]
Trimmed = Annotated[Word, BeforeValidator(lambda value: value.strip() if isinstance(value, str) else value)]
Headers = Annotated[dict[str, Text], AfterValidator(_headers)]


class Block(BaseModel):
    """A part of the config file."""

    model_config = ConfigDict(defer_build=True)
