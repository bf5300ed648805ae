"""`mcp-hooks notify`: adds or removes the subscribers that tell a person when an agent is done or stuck."""

import asyncio
import json
import os
import re
import secrets
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from mcp_hooks._util.errors import ConfigError, HooksError
from mcp_hooks._util.user_config import user_config_file
from mcp_hooks.cli import output, setup
from mcp_hooks.cli.common import yes_option

if TYPE_CHECKING:
    from mcp_hooks.agents.install.changes import Change

_PUBLIC_SERVER = "https://ntfy.sh"
_URL_NAMES, _TOKEN_NAMES = ("NTFY_URL", "PHONE_NTFY_URL"), ("NTFY_TOKEN", "PHONE_NTFY_TOKEN")
"""The variables for the topic and the token. Each second name is for a user who has the first for something else."""
_FORMAT_BY_NAME = {"phone": "ntfy", "desktop": "command"}
_WANTED = {"wait_seconds": 15, "events": ["approval_requested", "input_needed", "turn_end"]}

_config_option = click.option(
    "--config", "config_path", metavar="FILE", help="Default: MCP_HOOKS_CONFIG, or the config that install makes."
)


@click.group()
def notify() -> None:
    """Be told when an agent is done or waits for you."""


@notify.command()
@click.option("--server", metavar="URL", help=f"Your own ntfy server. Default: the one in use, or {_PUBLIC_SERVER}.")
@click.option("--token", metavar="TOKEN", help="An access token for that server. Default: the one in use.")
@yes_option
@_config_option
def phone(server: str | None, token: str | None, yes: bool, config_path: str | None) -> None:
    """Send notifications to the ntfy app, with buttons that approve and deny."""
    import segno

    from mcp_hooks.config.variables import Variables
    from mcp_hooks.destinations import ntfy

    config = _find(config_path)
    known, ours = Variables(config.parent), _variables_of_phone(config)

    def choose_variable(names: tuple[str, str]) -> tuple[str, str]:
        """The name that the phone has, with its value, or else a name that is free for it."""
        for name in names:
            if name in ours:
                return name, known.get(name) or ""
        usual, other = names
        return (usual if known.get(usual) is None else other), ""

    url_name, old_url = choose_variable(_URL_NAMES)
    token_name, old_token = choose_variable(_TOKEN_NAMES)
    old_server = old_url.rstrip("/").rpartition("/")[0]
    server = (server or old_server or _PUBLIC_SERVER).strip().rstrip("/")
    is_same_server = server == old_server
    url = old_url if is_same_server else f"{server}/{secrets.token_hex(20)}"
    token = (token or (old_token if is_same_server else "")).strip()
    try:
        ntfy.split(url)
    except HooksError:
        raise ConfigError("--server must be the server's address alone, such as https://ntfy.example.com.") from None
    if not re.fullmatch(r"[\w.=+/-]*", token, re.ASCII):
        raise ConfigError("That is not a token. ntfy's begin with tk_.")
    variables = {url_name: url, token_name: token or None}
    if overriding := [name for name, value in variables.items() if os.environ.get(name, value) not in (value, "")]:
        raise ConfigError(f"{overriding[0]} is set in this shell, and would win over the one in .env. Unset it first.")
    output.say(f"{server} will see your agents' commands, file names and last words, with secrets redacted.")
    output.say("Whoever can read the topic there can approve their calls, so keep its link to yourself.")
    if not yes:
        output.confirm("Go on?", "Nothing was changed. To go on without being asked, pass --yes.")
    headers = {"Authorization": f"Bearer ${{{token_name}}}"} if token else None
    _add(config, "phone", {"url": f"${{{url_name}}}", "approve": True, "headers": headers}, variables)
    output.say(f"\nInstall the ntfy app, and subscribe to this topic. A test waits there.\n\n  {url}\n")
    segno.make(url).terminal(compact=True, border=2)
    _say_what_follows()


@notify.command()
@_config_option
def desktop(config_path: str | None) -> None:
    """Show notifications on this computer."""
    from mcp_hooks.cli import desktop_notifications

    desktop_notifications.require_program()
    _add(_find(config_path), "desktop", {"command": [*setup.own_command(), "notify", "show"]}, {})
    output.say("A test is on your screen.")
    _say_what_follows()


@notify.command()
@_config_option
def off(config_path: str | None) -> None:
    """Remove both, and forget the phone's topic."""
    from mcp_hooks.agents.install import changes

    config = _find(config_path)
    with setup.alone():
        planned = _plan(config, dict.fromkeys(_FORMAT_BY_NAME), dict.fromkeys(_variables_of_phone(config)))
        changes.apply(planned)
    asyncio.run(_end_subscriptions(config))
    output.say("Notifications are off." if planned[-1].after != planned[-1].before else "No notifications were set up.")


@notify.command(hidden=True)
def show() -> None:
    """What the desktop's subscriber runs: shows the event on stdin."""
    from mcp_hooks.cli import desktop_notifications
    from mcp_hooks.destinations.notifications import notification_of

    envelope = json.load(sys.stdin.buffer)
    desktop_notifications.show(notification_of(envelope["event"], envelope["data"]))


def _find(config_path: str | None) -> Path:
    """As for `install`, a config in the working folder does not count: the agents' hooks do not use it."""
    from mcp_hooks.config import loader

    config = loader.find(config_path, only_if_named=True) or Path(user_config_file())
    if not config.exists():
        raise ConfigError(f"There is no {config}. First run `mcp-hooks install claude-code`, or pass --config.")
    return config


def _variables_of_phone(config: Path) -> set[str]:
    """Any others are the user's own: their topic may be easy to guess, and their token another server's."""
    from mcp_hooks.agents.install import changes, documents
    from mcp_hooks.config.variables import names_in

    with changes.explaining(config):
        webhooks = documents.section(documents.parse(config, config.read_bytes()), ["webhooks"], list)
    entries = [each for each in webhooks if documents.lookup(each, ["name"]) == "phone" and _is_ours("phone", each)]
    return names_in(entries) & {*_URL_NAMES, *_TOKEN_NAMES}


def _add(config: Path, name: str, entry: dict[str, Any], variables: dict[str, str | None]) -> None:
    """Add the subscriber and test it. If the test fails, both files are put back."""
    from mcp_hooks.agents.install import changes

    with setup.alone():
        planned = _plan(config, {name: entry}, variables)
        changes.apply(planned)
        try:
            asyncio.run(_test(config, name))
        except BaseException:
            changes.apply([changes.Change(each.path, each.after, each.before) for each in reversed(planned)])
            asyncio.run(_end_subscriptions(config))
            raise


def _plan(config: Path, entries: dict[str, dict[str, Any] | None], variables: dict[str, str | None]) -> list["Change"]:
    """The edits of `.env` and then of the config. None removes an entry, a key of one, or a variable."""
    from mcp_hooks.agents.install import changes, documents

    with changes.explaining(config):
        before = config.read_bytes()
        document = documents.parse(config, before)
        for name, entry in entries.items():
            webhooks = documents.section(document, ["webhooks"], list)
            index = next((i for i, each in enumerate(webhooks) if documents.lookup(each, ["name"]) == name), None)
            is_ours = index is not None and _is_ours(name, webhooks[index])
            if entry is None:
                if index is not None and is_ours:
                    document.remove(["webhooks", index])
            elif index is None:
                fields = {"name": name, "format": _FORMAT_BY_NAME[name], **entry, **_WANTED}
                document.set(["webhooks", len(webhooks)], {key: value for key, value in fields.items() if value})
            elif is_ours:  # What its user has changed, such as `wait_seconds`, stays.
                for key in entry.keys() - {"approve"}:
                    place = "webhooks", index, key
                    document.set(place, entry[key]) if entry[key] else document.remove(place)
            else:
                raise ConfigError(f"Another subscriber in {config} has the name '{name}'. Rename it first.")
        edit = changes.Change(config, before, documents.encode(document, before))
    still_used = json.dumps(document.data)
    wanted = {name: value for name, value in variables.items() if value or name not in still_used}
    return [_plan_variables(config.with_name(".env"), wanted), edit]


def _is_ours(name: str, entry: dict[str, Any]) -> bool:
    return entry.get("format") == "ntfy" if name == "phone" else "'notify', 'show'" in str(entry.get("command"))


def _plan_variables(path: Path, variables: dict[str, str | None]) -> "Change":
    import io

    from dotenv.parser import parse_stream

    from mcp_hooks.agents.install import changes, documents

    with changes.explaining(path):
        before = documents.read(path)
        lines = list(parse_stream(io.StringIO((before or b"").decode("utf-8-sig"), newline="")))
    if all(variables[line.key] == line.value for line in lines if line.key in variables) and all(
        value is None or name in {line.key for line in lines} for name, value in variables.items()
    ):
        return changes.Change(path, before, before)
    text = "".join(line.original.string for line in lines if line.key not in variables)
    text += "\n" if text and not text.endswith("\n") else ""
    text += "".join(f"{name}={value}\n" for name, value in variables.items() if value)
    return changes.Change(path, before, text.encode())


async def _test(config_file: Path, name: str) -> None:
    from mcp_hooks.config import loader
    from mcp_hooks.destinations import ntfy
    from mcp_hooks.events.callers import OPERATOR
    from mcp_hooks.runtime import Runtime

    config = loader.load(config_file)
    subscriber = next((each for each in config.subscribers if each.id == name), None)
    if subscriber is None:
        raise HooksError(f"'{name}' is disabled or left out in {config_file}, so nothing was changed.")
    async with Runtime(config).open(check_key=False) as runtime:
        result = await runtime.operations.subscriptions.test(OPERATOR, name)
        if result["error"]:
            advice = " It wants a token, or another one: pass --token." if result["http_status"] in (401, 403) else ""
            raise HooksError(f"The test failed ({result['error']}), so nothing was changed.{advice}")
        if subscriber.approves and (fault := await ntfy.why_buttons_fail(runtime.connections, subscriber.receiver())):
            raise HooksError(f"The buttons would not work, so nothing was changed: {fault}.")
        await runtime.operations.subscriptions.warn_of_pauses()


async def _end_subscriptions(config_file: Path) -> None:
    """End those of the two that the config no longer has, so that nothing waits for them."""
    from mcp_hooks.config import loader
    from mcp_hooks.events.callers import OPERATOR
    from mcp_hooks.runtime import Runtime

    config = loader.load(config_file)
    async with Runtime(config).open(check_key=False) as runtime:
        for name in _FORMAT_BY_NAME.keys() - {each.id for each in config.subscribers}:
            await runtime.operations.subscriptions.remove(OPERATOR, name)


def _say_what_follows() -> None:
    from mcp_hooks.inspection.status import outdated_installs

    output.say("\nYou are told when an agent has waited for you, or finishes a turn, after 15 s or more.")
    for command in outdated_installs(Path.cwd()):
        output.say(f"An agent's hooks do not report its turns yet. Run this, and restart the agent: {command}")
    output.say("To stop: mcp-hooks notify off")
