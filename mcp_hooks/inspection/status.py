"""Finds out whether mcp-hooks works, and what needs a person. Each problem comes with a command that mends it."""

import shlex
import shutil
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from mcp_hooks._util.errors import StoreError
from mcp_hooks._util.json import Json
from mcp_hooks.agents.clients import CLIENTS
from mcp_hooks.agents.install import documents, hook_entries, switches
from mcp_hooks.agents.install.layouts import layout_of
from mcp_hooks.config import Config
from mcp_hooks.events.callers import OPERATOR
from mcp_hooks.events.summary import counted, summarize
from mcp_hooks.operations.views import SubscriptionView
from mcp_hooks.runtime import Runtime
from mcp_hooks.store.engine import schema


async def status_of(config: Config, folder: Path) -> Json:
    """`folder` is where an agent would work, since a project's settings can add hooks or turn them off."""
    permissions, clients = config.settings.permissions, list(_hooked_clients(folder))
    problems = [problem for client in clients for problem in client.pop("problems")]
    status: Json = {
        "config": str(config.path) if config.path else None,
        "clients": clients,
        "packs": permissions.packs,
        "rules": len(permissions.rules),
        "last_event": None,
        "waiting": [],
        "subscriptions": [],
        "database": {"label": config.database_label, "bytes": None},
    }
    try:
        if isinstance(config.database, str) or config.database.exists():  # Asking must not make a database.
            problems += await _read_database(config, status)
    except StoreError as error:
        problems.append(_problem(str(error), config.command("check")))
    if not (clients or config.servers or status["last_event"]):
        problems.append(_problem("No coding agent is hooked, and no event has come.", "mcp-hooks install claude-code"))
    problems += [_problem(each.message, config.command("check")) for each in config.problems]
    return status | {"problems": problems}


def outdated_installs(folder: Path) -> list[str]:
    """The commands that give hooked clients the hooks that they lack."""
    return [client["update_with"] for client in _hooked_clients(folder) if client["update_with"]]


def _problem(sentence: str, command: str) -> Json:
    return {"problem": sentence, "command": command}


def _hooked_clients(folder: Path) -> Iterator[Json]:
    for client in CLIENTS:
        layouts = {"user": layout_of(client, None).hooks, "project": layout_of(client, folder).hooks}
        for scope, layout in layouts.items():
            if layout is None or (scope == "project" and layout.file == getattr(layouts["user"], "file", None)):
                continue
            again = f"install {client}{' --project' if scope == 'project' else ''}"
            words = None
            with suppress(OSError, ValueError):  # The client cannot read such a file either.
                document = documents.parse(layout.file, documents.read(layout.file))
                words = hook_entries.installed_words(document, client, layout)
                is_complete = hook_entries.is_complete(document, client, layout)
            if words:
                its_config = words[words.index("--config") + 1]
                reinstall = f"mcp-hooks {again} --config {shlex.quote(its_config)}"
                problems = list(_faults_of_hook(client, words[0], its_config, reinstall, folder))
                facts = {"client": client, "scope": scope, "file": str(layout.file), "config": its_config}
                facts["update_with"] = "" if is_complete else reinstall
                yield facts | {"can_fire": not problems, "problems": problems}


def _faults_of_hook(client: str, program: str, config_file: str, reinstall: str, folder: Path) -> Iterator[Json]:
    if not shutil.which(program):
        yield _problem(f"The hooks of {client} run {program}, which is gone.", reinstall)
    if not Path(config_file).is_file():
        yield _problem(f"The hooks of {client} deny every tool, because {config_file} is gone.", reinstall)
    for file, sentence in switches.in_the_way(client, folder):
        yield _problem(sentence, f"${{EDITOR:-vi}} {shlex.quote(str(file))}")


async def _read_database(config: Config, status: Json) -> list[Json]:
    """Fill in what the database knows, and return the problems in it."""
    async with Runtime(config).open(check_key=False) as runtime:
        operations = runtime.operations
        for event in (await operations.history.events(limit=1))[0]:
            status["last_event"] = {"event": event["event"], "timestamp": event["timestamp"]}
        waiting, subscriptions = await operations.approvals.pending(), await operations.subscriptions.list(OPERATOR)
        status["database"]["bytes"] = await runtime.database.read(schema.size_in_bytes, needs_log=False)
    status["waiting"] = [{name: each[name] for name in ("id", "tool", "arguments", "requested_at")} for each in waiting]
    fields = ("id", "status", "failing_since", "pending_count", "dlq_count")
    status["subscriptions"] = [{name: dict(each)[name] for name in fields} for each in subscriptions]
    problems = [
        _problem(
            f"{each['tool']} waits for approval: {summarize(each['arguments'], 100)}",
            config.command(f"approvals approve {each['id'][:8]}"),
        )
        for each in waiting
    ]
    return problems + [problem for each in subscriptions for problem in _faults_of_subscription(each, config)]


def _faults_of_subscription(view: SubscriptionView, config: Config) -> Iterator[Json]:
    name, quoted = view["id"], shlex.quote(view["id"])
    if view["awaits_operator"]:
        sentence = f"{view['created_by']} asks to have events sent to {view['url']}."
        yield _problem(sentence, config.command(f"subscriptions allow {quoted}"))
    elif view["status"] == "paused":
        yield _problem(f"{name} is paused: {view['status_reason']}", config.command(f"subscriptions resume {quoted}"))
    elif view["failing_since"]:
        sentence = f"{name} has been failing since {view['failing_since']}: {view['last_error']}"
        yield _problem(sentence, config.command(f"subscriptions test {quoted}"))
    if view["dlq_count"]:
        sentence = f"{name} has {counted(view['dlq_count'], 'dead letter')}."
        yield _problem(sentence, config.command(f"dlq retry --subscription {quoted}"))
