"""The values of a call's fields, as conditions see them."""

import shlex
from collections.abc import Iterator
from functools import cached_property
from itertools import islice
from typing import Any

from mcp_hooks import shell
from mcp_hooks._util.tool_names import folded
from mcp_hooks.calls.call import Call
from mcp_hooks.events.filters import as_text
from mcp_hooks.rules.conditions import hosts, paths

MOST_VALUES = 10_000
"""Past this many values in one field, the rest are in doubt, so that a huge argument cannot stall other callers."""


class Unjudgeable:
    """Stands for values that are not looked at."""


class Value:
    """One value of a field. Each reading of it, as a path, a URL or a shell line, is made once for all the rules."""

    def __init__(
        self,
        raw: Any,
        *,
        is_named: bool = True,
        base: str | None = None,
        folders: tuple[str, ...] = (),
        is_local: bool = True,
    ) -> None:
        self.raw = raw
        self.is_named = is_named
        """False under `arguments.*`, where most texts are not meant as paths, URLs or commands."""
        self._base = base
        self._folders = folders
        self._is_local = is_local

    @cached_property
    def text(self) -> str | None:
        """None for an object, which has no text that a rule could mean."""
        return as_text(self.raw) if isinstance(self.raw, str | int | float | None) else None

    @cached_property
    def path(self) -> paths.PathReading:
        reading = paths.read_path(self.raw, base=self._base, is_named=self.is_named, is_local=self._is_local)
        return paths.with_links_from(reading, self._folders) if self._folders else reading

    @cached_property
    def host(self) -> hosts.HostReading:
        return hosts.read_host(self.raw, is_named=self.is_named)

    @cached_property
    def shell_line(self) -> shell.ShellLine:
        return shell.read_line(self.raw)


class Fields:
    """The fields of one call that `match` can name."""

    def __init__(self, call: Call) -> None:
        self._call = call
        self._values: dict[str, list[Value]] = {}
        self._paths: dict[str, paths.PathReading] = {}

    def values(self, field: str) -> list[Value]:
        """Empty for a field that is missing, or is an empty list."""
        if field not in self._values:
            found = list(islice(self._raw_values(field), MOST_VALUES + 1))
            if len(found) > MOST_VALUES:
                found[-1] = Unjudgeable()
            # Only for an agent's own tools is it known what a relative path is relative to.
            call = self._call
            base = call.cwd if call.route.source == "agent" and call.route.kind != "mcp" else None
            self._values[field] = [
                Value(
                    raw, is_named=field != "arguments.*", base=base, folders=call.route.folders, is_local=call.is_local
                )
                for raw in found
            ]
        return self._values[field]

    def as_one_command(self, field: str) -> list[Value]:
        """For a list such as `["git", "push"]`, the line that it makes if it is one command's words."""
        words = [value.raw for value in self.values(field)]
        is_argv = field != "arguments.*" and len(words) > 1 and all(isinstance(word, str) for word in words)
        return [Value(shlex.join(words))] if is_argv and len(words[0].split()) == 1 else []

    def all_paths(self, field: str) -> paths.PathReading:
        """All the field's values as one reading, by which most path rules are ruled out in one step."""
        if field not in self._paths:
            self._paths[field] = paths.merged([value.path for value in self.values(field)])
        return self._paths[field]

    def _raw_values(self, field: str) -> Iterator[Any]:
        call, (head, *keys) = self._call, field.split(".")
        if field == "arguments.*":
            return _strings_in(call.arguments)
        roots = {
            "arguments": call.arguments,
            "annotations": call.route.definition.get("annotations"),
            "server": call.route.server,
            "likely_servers": call.route.likely_servers,
            "source": call.route.source,
            "kind": call.route.kind,
            "caller": call.caller.name,
            "role": call.caller.roles,
            "cwd": call.cwd,
            "paths": call.paths,
        }
        return _values_at(roots[head], [folded(key) for key in keys])


def _values_at(root: Any, keys: list[str]) -> Iterator[Any]:
    """Lists are looked into at every step. Names match in any letter case, since some servers read them so."""
    pending = [(root, 0)]
    while pending:
        value, depth = pending.pop()
        if isinstance(value, list | tuple):
            pending += ((item, depth) for item in reversed(value))
        elif depth == len(keys):
            if value is not None:
                yield value
        elif isinstance(value, dict):
            pending += ((item, depth + 1) for key, item in value.items() if folded(key) == keys[depth])
        elif isinstance(value, str) and value.lstrip().startswith(("{", "[")):
            yield Unjudgeable()  # Some servers parse a text that holds JSON, and would find the field inside.


def _strings_in(root: Any) -> Iterator[str]:
    """Every string at any depth. The keys of inner objects count too, because some tools map paths to contents."""
    pending = list(root.values())
    while pending:
        value = pending.pop()
        if isinstance(value, str):
            yield value
        elif isinstance(value, dict):
            yield from (key for key in value if not key.isidentifier())
            pending += value.values()
        elif isinstance(value, list):
            pending += value
