"""Adds our hooks to a client's settings, and removes them."""

import math
import re
import shlex
from collections.abc import Iterator
from typing import Any

from mcp_hooks._util.json_document import Keys
from mcp_hooks.agents.install.documents import Document, prune, section
from mcp_hooks.agents.install.layouts import IS_WINDOWS, HookLayout, Wanted

_SECONDS_WITHOUT_APPROVAL = 30


def add(document: Document, client: str, layout: HookLayout, wanted: Wanted) -> None:
    if layout.has_version and "version" not in document.data:
        document.set(["version"], 1)
    for event in (*layout.before, *layout.others):
        entry = _entry(client, layout, event, wanted)
        places = list(_our_places(document, client, layout, event))
        if places:
            for key, value in entry.items():
                document.set([*places[0], key], value)
            if "exec" in entry and "powershell" in document.data["hooks"][event][places[0][2]]:
                document.remove([*places[0], "powershell"])  # Copilot takes only one of the two.
        else:
            end = len(section(document, ["hooks", event], list))
            document.set(["hooks", event, end], {"hooks": [entry]} if layout.is_nested else entry)


def remove(document: Document, client: str, layout: HookLayout, original: dict[str, Any]) -> None:
    had_ours = False
    for event in (*layout.before, *layout.others):
        for place in reversed(list(_our_places(document, client, layout, event))):
            is_whole_group = layout.is_nested and len(document.data["hooks"][event][place[2]]["hooks"]) == 1
            document.remove(place[:3] if is_whole_group else place)
            prune(document, ["hooks", event], original)
            had_ours = True
    if had_ours:
        prune(document, ["hooks"], original)
        if layout.has_version and "hooks" not in document.data and "version" not in original:
            document.remove(["version"])


def is_complete(document: Document, client: str, layout: HookLayout) -> bool:
    """False for the hooks of an earlier release, which followed fewer events."""
    return all(any(_our_places(document, client, layout, event)) for event in layout.others)


def installed_words(document: Document, client: str, layout: HookLayout) -> list[str] | None:
    """The command of our hook before a tool. None if the client's settings have none."""
    for place in _our_places(document, client, layout, layout.before[0]):
        entry: Any = document.data
        for key in place:
            entry = entry[key]
        line = next(entry[key] for key in ("command", "bash", "powershell", "exec") if key in entry)
        if "args" in entry:
            return [line, *entry["args"]]
        return [word.strip("'\"") for word in shlex.split(line, posix=not IS_WINDOWS) if word != "&"]
    return None


def _entry(client: str, layout: HookLayout, event: str, wanted: Wanted) -> dict[str, Any]:
    is_before = event in layout.before
    seconds = layout.longest_seconds.get(event, _SECONDS_WITHOUT_APPROVAL)
    if is_before:
        seconds += math.ceil(wanted.approval_seconds)
    options = ["--config", str(wanted.config), "--event", event, "--timeout", str(seconds)]
    words = [*wanted.program, "hook", client, *options]
    return {**layout.entry(words, seconds), **(layout.fail_closed if is_before else layout.extras.get(event, {}))}


def _our_places(document: Document, client: str, layout: HookLayout, event: str) -> Iterator[Keys]:
    for index, item in enumerate(section(document, ["hooks", event], list)):
        if not layout.is_nested:
            if _is_ours(item, client):
                yield ["hooks", event, index]
        elif isinstance(item, dict) and isinstance(item.get("hooks"), list):
            for inner_index, entry in enumerate(item["hooks"]):
                if _is_ours(entry, client):
                    yield ["hooks", event, index, "hooks", inner_index]


def _is_ours(entry: Any, client: str) -> bool:
    """Goes by the command's form and not by its folder, which changes when a virtual environment moves."""
    if not isinstance(entry, dict):
        return False
    form = rf"""mcp[-_]hooks(\.exe)?['"]? hook {client} --config .+ --event \w+ --timeout \d+$"""
    arguments = entry["args"] if isinstance(entry.get("args"), list) else []
    lines = [" ".join(map(str, [entry.get(key), *arguments])) for key in ("command", "bash", "powershell", "exec")]
    return any(re.search(form, line, re.IGNORECASE) for line in lines)
