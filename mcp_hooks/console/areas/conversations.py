"""The agents by project, and one conversation as the story of its turns."""

from dataclasses import dataclass, field
from typing import Any

from starlette.requests import Request

from mcp_hooks.console.handlers import PAGE_SIZE, Page, View
from mcp_hooks.console.rendering import unsegment
from mcp_hooks.operations import access
from mcp_hooks.operations.bundle import Operations

Entry = dict[str, Any]
"""A call, or an event of a turn."""

_STORY_PAGE_SIZE = 100


@dataclass
class Turn:
    """The part of a turn that is on one page. A conversation whose client reports no turns is one such part."""

    start: Entry | None = None
    steps: list[Entry] = field(default_factory=list)
    end: Entry | None = None

    @property
    def files(self) -> list[str]:
        """Those that the agent's own file tools changed. What a shell command changes is not known."""
        writes = [step for step in self.steps if step.get("kind") == "write" and step["outcome"] in ("ok", "unknown")]
        return list(dict.fromkeys(path for step in writes for path in step["paths"]))


def by_project(views: list[Entry]) -> dict[str | None, list[Entry]]:
    """The views keep their order, so the project with a waiting agent comes first."""
    groups: dict[str | None, list[Entry]] = {}
    for view in views:
        groups.setdefault(view["project"], []).append(view)
    return groups


async def conversations(operations: Operations, request: Request) -> View:
    skip = access.position(request.query_params.get("cursor") or None) or 0
    views, counts = await operations.conversations.list(limit=PAGE_SIZE, skip=skip)
    cursor = str(skip + PAGE_SIZE) if sum(counts.values()) > skip + PAGE_SIZE else None
    live = by_project([view for view in views if view["state"] != "ended"])
    ended = by_project([view for view in views if view["state"] == "ended"])
    return "conversations.html", {"projects": live, "ended": ended, "counts": counts, "cursor": cursor}


async def conversation(operations: Operations, request: Request) -> View:
    query = request.query_params
    is_newest_first = query.get("order") == "newest"
    view, entries, cursor = await operations.conversations.story(
        unsegment(request.path_params["id"]),
        query.get("caller") or None,
        limit=_STORY_PAGE_SIZE,
        cursor=query.get("cursor") or None,
        newest_first=is_newest_first,
    )
    values = {"conversation": view, "turns": _turns(entries), "cursor": cursor, "is_newest_first": is_newest_first}
    return "conversation.html", values | {"has_other_pages": bool(cursor or query.get("cursor"))}


def _turns(entries: list[Entry]) -> list[Turn]:
    turns: list[Turn] = []
    for entry in entries:
        if not turns or turns[-1].end or entry.get("event") == "turn_start":
            turns.append(Turn())
        match entry.get("event"):
            case "turn_start":
                turns[-1].start = entry
            case "turn_end":
                turns[-1].end = entry
            case _:
                turns[-1].steps.append(entry)
    return turns


PAGES: dict[str, Page] = {"/conversations": conversations, "/conversations/{id:path}": conversation}
