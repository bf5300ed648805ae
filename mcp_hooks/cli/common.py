"""What the commands share: their options, and reading the config."""

import functools
import json
import os
from collections.abc import Callable, Coroutine
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import click

from mcp_hooks._util.user_config import user_config_file

if TYPE_CHECKING:
    from mcp_hooks.config import Config
    from mcp_hooks.runtime import Runtime

F = TypeVar("F", bound=Callable[..., Any])

config_option = click.option(
    "--config",
    "config_path",
    metavar="FILE",
    help="The config. Default: MCP_HOOKS_CONFIG, ./mcp.config.json, or the one that install makes.",
)


def address_options(command: F) -> F:
    host = click.option("--host", help="The address to listen on. Default: http.host, or 127.0.0.1.")
    port = click.option(
        "--port", type=click.IntRange(0, 65535), help="Default: http.port, or 3100. 0 takes a free one."
    )
    return host(port(command))


def json_object(text: str | bytes, what: str, example: str) -> dict[str, Any]:
    try:
        parsed = json.loads(text)
    except (ValueError, RecursionError):
        parsed = None
    if not isinstance(parsed, dict):
        raise click.BadParameter(f"give {what} as one JSON object, such as '{example}'.")
    return parsed


def find_config(path: str | None) -> Path | None:
    """The config that is named, or else the working folder's, or else the user's own if that exists."""
    from mcp_hooks.config.loader import find

    users_own = Path(user_config_file())
    return find(path, only_if_named=False) or (users_own if os.path.lexists(users_own) else None)


def find_configs(path: str | None) -> list[Path]:
    """The config that is named, or else both the user's own and the working folder's, as far as they exist.

    A folder may have a config of its own, as a clone of this project has, while its agents use the user's.
    """
    found, users_own = find_config(path), Path(user_config_file())
    has_second = not (path or os.environ.get("MCP_HOOKS_CONFIG")) and users_own != found and users_own.exists()
    return [*([users_own] if has_second else []), *([found] if found else [])]


def load_config(path: str | None, *, warn: bool = True, **command_line: Any) -> "Config":
    """Read the config, and say on stderr what is in use and what is wrong with it."""
    from mcp_hooks import config as configuration
    from mcp_hooks._util.logs import log, log_to_stderr
    from mcp_hooks.config.settings import CommandLine

    given = CommandLine(**command_line)
    config = configuration.load(path if given.wrap else find_config(path), given)
    log_to_stderr(config.redactor.text)
    log.info("Config: %s. Database: %s.", config.path or "none, so the defaults", config.database_label)
    for problem in config.problems if warn else ():
        log.warning(problem.message)
    return config


def load_operators_config(path: str | None, host: str | None = None, port: int | None = None) -> "Config":
    """Load the config for a command that works on a server's database.

    Warns if there is no config, because a command run in the wrong folder would find an empty database.
    """
    from mcp_hooks._util.logs import log

    config = load_config(path, host=host, port=port)
    if config.path is None and not os.environ.get("MCP_HOOKS_DB"):
        log.warning("This folder has no mcp.config.json. If your server has a config, name it with --config.")
    return config


def long_lived_runtime(config: "Config", relays_session: str | None = None) -> "Runtime":
    """Build the runtime for a long-running command, whose stderr follows edits of the redaction rules."""
    from mcp_hooks._util.logs import log_to_stderr
    from mcp_hooks.runtime import Runtime

    report_subscribers(config)
    runtime = Runtime(config, relays_session=relays_session)
    log_to_stderr(runtime.config.redact)
    return runtime


def report_subscribers(config: "Config") -> None:
    from mcp_hooks._util.logs import log
    from mcp_hooks.events.summary import counted

    log.info("Loaded %s from the config.", counted(len(config.subscribers), "subscriber"))
    if not config.enabled:
        log.warning("Events and deliveries are turned off, by MCP_HOOKS_ENABLED or EVOKORE_WEBHOOKS_ENABLED.")


json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")


_AsyncFunction = Callable[..., Coroutine[Any, Any, None]]
_CommandMaker = Callable[[_AsyncFunction], Callable[..., None]]


def with_operations(*, check_key: bool = True) -> _CommandMaker:
    """Makes a command of an async function that takes the `Operations`. It works whether or not a server runs."""

    async def run(function: _AsyncFunction, config_path: str | None, arguments: dict[str, Any]) -> None:
        from mcp_hooks.runtime import Runtime

        config = load_operators_config(config_path)
        # A shell often lacks the key that a server was given, and most commands do not need it.
        async with Runtime(config).open(check_key=check_key and config.secret_key is not None) as runtime:
            await function(runtime.operations, **arguments)

    return functools.partial(_as_command, run)


def with_survey(*, record_changes: bool = False) -> _CommandMaker:
    """Makes a command of an async function that takes the `Runtime` and a `Survey` of the config's tools."""

    async def run(function: _AsyncFunction, config_path: str | None, arguments: dict[str, Any]) -> None:
        from mcp_hooks.inspection.survey import surveyed

        async with surveyed(load_operators_config(config_path), record_changes=record_changes) as (runtime, survey):
            await function(runtime, survey, **arguments)

    return functools.partial(_as_command, run)


def _as_command(run: _AsyncFunction, function: _AsyncFunction) -> Callable[..., None]:
    """A command with `function`'s options and `--config`. `run` opens what the function needs, and calls it."""

    @config_option
    @functools.wraps(function)
    def command(config_path: str | None, **arguments: Any) -> None:
        import asyncio

        asyncio.run(run(function, config_path, arguments))

    return command


def caller_options(command: F) -> F:
    caller = click.option("--caller", metavar="NAME", help="A token's or an agent's name. Default: the stdio caller.")
    role = click.option("--role", "roles", metavar="ROLE", multiple=True, help="Instead of its roles. May be repeated.")
    return caller(role(command))


yes_option = click.option("--yes", "-y", is_flag=True, help="Do not ask.")
force_option = click.option("--force", is_flag=True, help="Replace FILE if it exists.")


def page_options(command: F) -> F:
    limit = click.option(
        "--limit", "-n", type=click.IntRange(1, 1000), default=100, show_default=True, help="Page size."
    )
    return limit(click.option("--cursor", help="Go on from an earlier page.")(command))


def report_next_page(cursor: str | None) -> None:
    if cursor:
        click.echo(f"There may be more: repeat with --cursor {cursor}", err=True)
