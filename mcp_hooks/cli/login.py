"""`mcp-hooks login` and `mcp-hooks logout`."""

import json
import os
import sys
import threading
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from functools import partial
from typing import TYPE_CHECKING, Any

import click

from mcp_hooks._util.errors import ConfigError, suggest
from mcp_hooks.cli import output
from mcp_hooks.cli.common import config_option, load_config, load_operators_config

if TYPE_CHECKING:
    from mcp_hooks.config import Config
    from mcp_hooks.config.models.config_file import ServerEntry
    from mcp_hooks.gateway.oauth.callback import Callback
    from mcp_hooks.operations.logins import Logins


def _read_oauth(_context: object, _option: object, text: str | None) -> dict[str, Any] | None:
    with suppress(ValueError, RecursionError):
        if text is None or isinstance(block := json.loads(text), dict):
            return None if text is None else block
    # The text is not shown, because it may hold a secret.
    raise click.BadParameter("""write a JSON object, such as '{"clientId": "abc"}'.""")


oauth_option = click.option(
    "--oauth",
    metavar="JSON",
    callback=_read_oauth,
    help="With a URL: what a config's entry would have under `oauth`, with ${VAR} expanded.",
)


@click.command()
@click.argument("server")
@click.option("--no-browser", is_flag=True, help="Only print the link.")
@oauth_option
@config_option
def login(server: str, no_browser: bool, oauth: dict[str, Any] | None, config_path: str | None) -> None:
    """Log in to a remote server with OAuth. Running servers pick the login up, and all their callers share it.

    SERVER is a name in the config, the name of a wrapped server that has asked for a login, or a URL.
    """
    import asyncio

    asyncio.run(_log_in(server, oauth, config_path, use_browser=not no_browser and _has_browser()))


@click.command()
@click.argument("server")
@oauth_option
@config_option
def logout(server: str, oauth: dict[str, Any] | None, config_path: str | None) -> None:
    """Delete a remote server's login, and ask its provider to revoke it. SERVER is a name or a URL."""
    import asyncio

    asyncio.run(_log_out(server, oauth, config_path))


async def _log_in(server: str, oauth: dict[str, Any] | None, config_path: str | None, *, use_browser: bool) -> None:
    from mcp_hooks.gateway.oauth import signing_in

    async with _found(server, oauth, config_path, check_key=True) as (name, entry, logins):
        if obstacle := entry.login_obstacle:
            raise ConfigError(f"'{name}' would not use a login: {obstacle}.")
        tokens = await signing_in.log_in(name, entry, logins, partial(_invite, name, use_browser))
    scopes = f", with the scopes: {' '.join(tokens.scopes)}" if tokens.scopes else "."
    output.say(f"Logged in to '{name}' at {tokens.authorization_server.issuer}{scopes}")
    if entry.has_client_credentials:
        output.say("Its client credentials work. Servers get such tokens by themselves, and need no login.")
    elif not tokens.refresh_token and tokens.expires_at:
        minutes = (tokens.expires_at - tokens.issued_at) / 60
        output.say(
            f"The provider gave no refresh token, so this login ends in {minutes:.0f} min. "
            "Some providers give one for the scope offline_access, which you can add to oauth.scopes."
        )


async def _log_out(server: str, oauth: dict[str, Any] | None, config_path: str | None) -> None:
    from mcp_hooks.gateway.oauth import signing_in

    async with _found(server, oauth, config_path, check_key=False) as (name, entry, logins):
        state = await logins.state(entry.url or "")
        is_revoked = await signing_in.log_out(name, entry, logins)
    if entry.has_client_credentials and not state.has_tokens:
        output.say(f"Deleted the tokens of '{name}'. A server gets new ones while its config has client credentials.")
    elif is_revoked:
        output.say(f"Logged out of '{name}', and the provider has revoked the login.")
    elif state.has_tokens or state.has_foreign_tokens:
        output.say(f"Logged out of '{name}'. The provider did not revoke the login, so end it there if you need to.")
    else:
        output.say(f"There was no login to '{name}'.")


@asynccontextmanager
async def _found(
    server: str, oauth: dict[str, Any] | None, config_path: str | None, *, check_key: bool
) -> AsyncIterator[tuple[str, "ServerEntry", "Logins"]]:
    """Open the database, and give the server's name for messages, its entry, and the logins."""
    from mcp_hooks.config.loader import REMOTE
    from mcp_hooks.runtime import Runtime

    is_url = "://" in server
    if oauth is not None and not is_url:
        raise click.UsageError("--oauth goes with a URL. A server in the config has its own `oauth`.")
    if is_url:
        config = load_config(config_path, remote={"url": server, "oauth": oauth})
    else:
        config = load_operators_config(config_path)
    async with Runtime(config).open(check_key=check_key and config.secret_key is not None) as runtime:
        logins = runtime.operations.logins
        if is_url:
            name, entry = _at_url(config, config.servers[REMOTE])
        else:
            name, entry = server, await _named(config, logins, server)
        yield name, entry, logins


def _at_url(config: "Config", given: "ServerEntry") -> tuple[str, "ServerEntry"]:
    """The config's entry with that URL, unless --oauth was given. A URL's path may be secret, so it is no name."""
    from mcp_hooks.redaction.redactor import origin

    for name, entry in config.servers.items():
        if entry is not given and entry.url == given.url and entry.may_log_in and given.oauth is None:
            return name, entry
    return origin(given.url or ""), given


async def _named(config: "Config", logins: "Logins", name: str) -> "ServerEntry":
    from mcp_hooks.config.models.config_file import ServerEntry

    wrapped = await logins.wrapped()
    entry = config.servers.get(name)
    if entry and entry.url:
        return entry
    namesakes = [each for each in wrapped if each.name == name]
    if len(namesakes) > 1:
        raise ConfigError(f"Several wrapped servers are named '{name}'. Give the URL of the one that you mean.")
    if namesakes:
        return ServerEntry.model_validate({"url": namesakes[0].url, "oauth": namesakes[0].oauth})
    if entry:
        raise ConfigError(f"'{name}' is started by a command, and only a server with a url has a login.")
    hint = suggest(name, [*config.servers, *(each.name for each in wrapped)])
    raise ConfigError(f"There is no server '{name}' in the config.{hint} For a wrapped server, give its URL.")


def _has_browser() -> bool:
    """Without a display, Python would start a text browser, which takes over the terminal."""
    if os.environ.get("BROWSER") or os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY"):
        return True
    return sys.platform in ("darwin", "win32") and not os.environ.get("SSH_CONNECTION")


def _invite(name: str, use_browser: bool, link: str, callback: "Callback") -> None:
    import asyncio
    import webbrowser

    output.say(f"To log in to '{name}', open this link in a browser:\n\n{link}\n")
    if callback.is_listening:
        output.say("If the browser is on another machine, it ends on a page that does not load.")
    output.say("Copy the address of the browser's last page, and paste it here. Waiting…")
    loop = asyncio.get_running_loop()

    def take(line: str) -> None:
        if line.strip() and not callback.offer(line):
            output.say("That is not the address that this login ended on. Paste all of it, with its code and state.")

    # These threads may block for ever, so they must not keep the process alive.
    threading.Thread(target=_read_lines, args=[lambda line: loop.call_soon_threadsafe(take, line)], daemon=True).start()
    if use_browser:
        threading.Thread(target=webbrowser.open, args=[link], daemon=True).start()


def _read_lines(take: Callable[[str], object]) -> None:
    """Reads without `sys.stdin`, whose lock would hold up the interpreter's exit."""
    with suppress(OSError, RuntimeError), open(0, "rb", buffering=0, closefd=False) as stdin:
        for line in stdin:
            take(line.decode(errors="replace"))
