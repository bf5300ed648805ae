"""Events as a person needs them at a glance: the project, the agent, and the command or the file."""

import re
from collections.abc import Mapping
from typing import Any

from mcp_hooks._util.event_size import CUT
from mcp_hooks._util.json import to_json
from mcp_hooks._util.logs import printable
from mcp_hooks._util.tool_names import listed_name, with_server
from mcp_hooks.events.summary import summarize

_SUBJECT_ARGUMENTS = ("command", "cmd", "file_path", "notebook_path", "path", "url")
_NAME_WIDTH = 60
_LINE_BREAK = " \u23ce "


def one_line(text: str, width: int) -> str:
    """Line breaks are shown as a sign, so that text can neither pose as another line nor push its end out of sight."""
    line = printable(_LINE_BREAK.join(text[: width + 1].splitlines()))
    return line if max(len(text), len(line)) <= width else line[: width - len(CUT)] + CUT


def project_name(project: str) -> str:
    return re.split(r"[/\\]", project.rstrip("/\\"))[-1] or project


def who(data: Mapping[str, Any]) -> str:
    """As in `shop · claude-code`. It is empty for an event that has neither a project nor an agent."""
    project, agent = data.get("project"), data.get("agent_id")
    names = [project_name(project) if isinstance(project, str) else None, agent if isinstance(agent, str) else None]
    return " · ".join(one_line(name, _NAME_WIDTH) for name in names if name)


def subject_of(data: Mapping[str, Any]) -> tuple[str, dict[str, Any]]:
    """A call's command or files, and its other arguments with the shortest first, so that a long one hides none."""
    given, paths = data.get("arguments"), data.get("paths")
    others = dict(sorted(given.items(), key=lambda item: len(str(item[1])))) if isinstance(given, dict) else {}
    key = next((key for key in _SUBJECT_ARGUMENTS if isinstance(others.get(key), str)), None)
    is_patch = key == "command" and data.get("kind") == "write" and paths  # Codex passes a patch as `command`.
    if key and not is_patch:
        return others.pop(key), others
    return ", ".join(map(str, paths)) if isinstance(paths, list) else "", others


def tool_name(data: Mapping[str, Any]) -> str:
    return with_server(listed_name(data), data.get("server"))


def action(data: Mapping[str, Any], width: int) -> str:
    """A call in one line, as in `Bash git push`."""
    subject, others = subject_of(data)
    return one_line(f"{tool_name(data)} {subject or (to_json(others) if others else '')}".rstrip(), width)


def details(data: Mapping[str, Any], width: int) -> str:
    """An event's fields in one line, without those of `who`. A call's command or file comes first."""
    rest = {name: value for name, value in data.items() if name not in ("agent_id", "client")}
    if not isinstance(data.get("tool"), str):
        return summarize(rest, width)
    subject, others = subject_of(data)
    rest = {name: value for name, value in rest.items() if name not in ("tool", "paths", "kind", "arguments")}
    lead = one_line(f"{data['tool']} {subject}".rstrip(), width * 2 // 3)
    rest.pop("server", None)
    return f"{lead} {summarize(rest | ({'arguments': others} if others else {}), width - len(lead) - 1)}".rstrip()
