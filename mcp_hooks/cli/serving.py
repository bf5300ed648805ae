"""The commands that serve MCP."""

import os
import re
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import PurePath
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

import click

from mcp_hooks._util import startup
from mcp_hooks.cli.common import address_options, config_option, load_config, long_lived_runtime
from mcp_hooks.cli.login import oauth_option
from mcp_hooks.daemon.messages import RESUMED_SESSION

if TYPE_CHECKING:
    from mcp_hooks.config import Config
    from mcp_hooks.config.models.config_file import ServerEntry

_http_option = click.option("--http", is_flag=True, help="Serve Streamable HTTP at /mcp, instead of stdio.")
_LAUNCHER = re.compile(r"npx|npm|pnpm|bunx?|deno|node|uvx?|pipx|python[\d.]*|env|run|exec|dlx|tool|-.*|\w+=.*")


@click.command()
@config_option
@_http_option
@address_options
def serve(config_path: str | None, http: bool, host: str | None, port: int | None) -> None:
    """Serve MCP in front of the config's servers."""
    with startup.without_garbage_collection():
        config = load_config(config_path, host=host, port=port)
    _run(config, config.servers, http=http, wrap=False)


@click.command(context_settings={"allow_interspersed_args": False})
@click.option(
    "--config", "config_path", metavar="FILE", help="Gives subscribers and permissions. Its servers are not started."
)
@_http_option
@address_options
@click.option("--name", help="The server's name in events and rules. Default: taken from the command or the URL.")
@click.option("--webhook", metavar="URL", help="Send every event here, signed with MCP_HOOKS_SECRET.")
@click.option(
    "--protocol", type=click.Choice(["auto", "legacy", "modern"]), default="auto", help="The era to speak to it."
)
@click.option("--url", metavar="URL", help="Wrap the remote server at this URL, instead of a command.")
@click.option(
    "--header",
    "headers",
    metavar="'NAME: VALUE'",
    multiple=True,
    help="Sent to --url, with ${VAR} expanded. May be repeated. Default: the lines of MCP_HOOKS_HEADERS.",
)
@oauth_option
@click.argument("command", nargs=-1, type=click.UNPROCESSED)
def wrap(
    config_path: str | None,
    http: bool,
    host: str | None,
    port: int | None,
    name: str | None,
    webhook: str | None,
    protocol: Any,
    url: str | None,
    headers: tuple[str, ...],
    oauth: dict[str, Any] | None,
    command: tuple[str, ...],
) -> None:
    """Put the hooks around one server, with its own names and no tools added.

    Example: mcp-hooks wrap --webhook http://127.0.0.1:8787 -- npx -y some-server
    """
    if bool(command) == bool(url):
        raise click.UsageError("Give either a COMMAND after --, or --url.")
    if headers and not url:
        raise click.UsageError("--header needs --url.")
    if oauth is not None and not url:
        raise click.UsageError("--oauth needs --url.")
    remote = {"url": url, "headers": _read_headers(headers), "oauth": oauth, "protocol": protocol} if url else None
    with startup.without_garbage_collection():
        from mcp_hooks.config.loader import REMOTE
        from mcp_hooks.config.models.config_file import ServerEntry

        config = load_config(config_path, host=host, port=port, wrap=True, webhook=webhook, remote=remote)
    if remote:
        entry = config.servers[REMOTE]
        name = name or urlsplit(entry.url or "").hostname or "server"
    else:
        entry = ServerEntry.model_construct(command=command[0], args=list(command[1:]), type="stdio", protocol=protocol)
    _run(config, {name or server_name(command): entry}, http=http, wrap=True)


def _read_headers(given: Sequence[str]) -> dict[str, str]:
    headers = {}
    for line in given or filter(str.strip, os.environ.get("MCP_HOOKS_HEADERS", "").splitlines()):
        name, colon, value = line.partition(":")
        if not colon or not re.fullmatch(r"[\w.-]+", name.strip()):
            # The line is not shown, because it may be a bare secret.
            raise click.UsageError("Write each header as 'NAME: VALUE'.")
        headers[name.strip()] = value.strip()
    return headers


def server_name(command: Sequence[str]) -> str:
    """The program that a launcher such as npx runs, without its folder, version or ending."""
    program = next(
        (word for word in command if not _LAUNCHER.fullmatch(word if word[:1] == "-" else PurePath(word).name)),
        command[0],
    )
    program = re.sub(r"(/(dist|build|src|lib))*/(index|main|__main__)\.\w+$", "", program)
    return re.sub(r"(@[^@]*|==.*|\.\w{1,4})$", "", PurePath(program).name) or "server"


def _warn_if_unnamed_on_shared_database(config: "Config") -> None:
    from mcp_hooks._util.logs import log

    if isinstance(config.database, str) and not config.agent_id:
        log.warning(
            "This caller is 'local', like every unnamed caller of this PostgreSQL database, so they can read each "
            "other's events. Set MCP_HOOKS_AGENT_ID to a different name for each, or use serve --http with tokens.",
            extra={"action": "unnamed_caller"},
        )


def _run(config: "Config", servers: Mapping[str, "ServerEntry"], *, http: bool, wrap: bool) -> None:
    with startup.without_garbage_collection():
        startup.import_sdk()
        from mcp_hooks._util import process
        from mcp_hooks.server.proxy_server import ProxyServer

        resumed_session = os.environ.pop(RESUMED_SESSION, None)
        runtime = long_lived_runtime(config, resumed_session)
        server = ProxyServer(runtime, servers, http=http, wrap=wrap)
        server.hooked.is_resumed = resumed_session is not None
    if http:
        from mcp_hooks.console import Console
        from mcp_hooks.server.http import serving as transport

        console = partial(Console, runtime.config, runtime.operations, runtime.vault, always_link=False)
        process.run(
            transport.serve(server, runtime, lambda site: console(site).routes()), runtime.journal.raise_if_lost
        )
    else:
        from mcp_hooks.server import stdio

        _warn_if_unnamed_on_shared_database(config)
        process.run(stdio.serve(server, runtime.config), runtime.journal.raise_if_lost)
