"""Adds the `hooks` MCP server to a client's settings, wraps the client's other servers, and undoes both."""

import re
from collections.abc import Iterator
from typing import Any

from mcp_hooks._util.json_document import Keys
from mcp_hooks.agents.install import remote_entries
from mcp_hooks.agents.install.documents import Document, lookup, prune, section
from mcp_hooks.agents.install.layouts import ServerLayout, Wanted

_NAME = "hooks"
_MARK = "MCP_HOOKS_INSTALLED"
"""The variable in an entry's `env` that tells our entries from similar ones that the user wrote."""


def add(document: Document, layout: ServerLayout, wanted: Wanted) -> Iterator[str]:
    """Yields a sentence for each entry that is wrapped, or is left against the user's wish."""
    servers = section(document, [layout.key], dict)
    serve = _launch(wanted, "serve")
    if _NAME not in servers:
        document.set([layout.key, _NAME], {**layout.extras, **serve, "env": {_MARK: "serve"}})
    elif _mark_of(servers[_NAME]) != "serve":
        yield f"Kept your own server named '{_NAME}'. To get the one that install adds, rename yours and run it again."
    for name, entry in servers.items():
        place = [layout.key, name]
        if _mark_of(entry) == "serve":
            _change(document, place, entry, entry | serve)
        elif target := _wrapped_target(entry):
            _change(document, place, entry, entry | _launch(wanted, "wrap", "--name", name, *target))
        elif wanted.wrap and (obstacle := _obstacle(entry, wanted)):
            yield f"Left '{name}' unwrapped: {obstacle}."
        elif wanted.wrap:
            _change(document, place, entry, _wrapped(name, entry, wanted))
            yield f"Wrapped '{name}'."


def remove(document: Document, layout: ServerLayout, original: dict[str, Any]) -> None:
    for name, entry in section(document, [layout.key], dict).items():
        place = [layout.key, name]
        if _mark_of(entry) == "serve":
            document.remove(place)
            prune(document, [layout.key], original)
        elif target := _wrapped_target(entry):
            earlier = lookup(original, place)
            _change(document, place, entry, _unwrapped(entry, target, layout, earlier or {}))


def _launch(wanted: Wanted, command: str, *arguments: str) -> dict[str, Any]:
    program, *words = wanted.program
    return {"command": program, "args": [*words, command, "--config", str(wanted.config), *arguments]}


def _mark_of(entry: Any) -> Any:
    return lookup(entry, ["env", _MARK])


def _wrapped_target(entry: Any) -> list[str] | None:
    """If we wrapped the entry, its arguments from `--` or `--url` on."""
    if _mark_of(entry) == "wrap" and isinstance(entry.get("args"), list):
        for index, word in enumerate(entry["args"][:-1]):
            if word in ("--", "--url"):
                return list(entry["args"][index:])
    return None


def _obstacle(entry: Any, wanted: Wanted) -> str | None:
    if not isinstance(entry, dict) or not isinstance(entry.get("env", {}), dict):
        return "its entry is not in a known form"
    if lookup(entry, ["dev", "debug"]):
        return "VS Code debugs only a server whose command is node or python, and this one has `dev.debug`"
    if "command" not in entry:
        return remote_entries.obstacle(entry, wanted)
    if not isinstance(entry["command"], str) or not isinstance(entry.get("args", []), list):
        return "its command is not in a known form"
    if re.search(r"(^|[/\\])mcp-hooks(\.exe)?$", entry["command"]) or "mcp_hooks" in entry.get("args", []):
        return "it already runs mcp-hooks"
    if " " in entry["command"] and not entry.get("args") and not re.match(r"[/~$]|\w:", entry["command"]):
        return "its command has its arguments in it. Move them to `args`"
    return None


def _wrapped(name: str, entry: dict[str, Any], wanted: Wanted) -> dict[str, Any]:
    if "command" in entry:
        target = ["--", entry["command"], *entry.get("args", [])]
    else:
        target = ["--url", remote_entries.url_of(entry)]
        entry = remote_entries.as_local(entry)
    env = {**entry.get("env", {}), _MARK: "wrap"}
    return entry | _launch(wanted, "wrap", "--name", name, *target) | {"env": env}


def _unwrapped(entry: dict[str, Any], target: list[str], layout: ServerLayout, earlier: Any) -> dict[str, Any]:
    entry = entry | {"env": {name: value for name, value in entry["env"].items() if name != _MARK}}
    if target[0] == "--":
        entry |= {"command": target[1], "args": target[2:]}
    else:
        entry = remote_entries.as_remote(entry, target[1], layout, earlier)
    for key in ("args", "env", "env_vars"):
        if not entry.get(key) and key not in earlier:
            entry.pop(key, None)
    return entry


def _change(document: Document, place: Keys, old: dict[str, Any], new: dict[str, Any]) -> None:
    """Edit key by key, so that the comments inside an entry stay."""
    for key, value in new.items():
        if isinstance(value, dict) and isinstance(old.get(key), dict):
            _change(document, [*place, key], old[key], value)
        elif key not in old or old[key] != value:
            document.set([*place, key], value)
    for key in old:
        if key not in new:
            document.remove([*place, key])
