"""The values of a call's fields, as conditions see them."""

import shlex
from collections.abc import Iterable, Iterator
from functools import cached_property
from itertools import islice
from typing import Any

from mcp_hooks import shell
from mcp_hooks._util.tool_names import folded
from mcp_hooks.calls.call import Call
from mcp_hooks.config.models.rules import EFFECT_FIELDS
from mcp_hooks.events.filters import as_text
from mcp_hooks.rules.conditions import hosts, paths
from mcp_hooks.rules.conditions.bulk import FROM_TEXTS, Bulk, texts_in
from mcp_hooks.rules.effects.git_discards import Discard
from mcp_hooks.rules.effects.of_call import Effects

MOST_VALUES = 10_000
"""Past this many values in one field, the rest are in doubt, so that a huge argument cannot stall other callers."""


class Unjudgeable:
    """Stands for values that are not looked at."""


class Value:
    """One value of a field. Each reading of it, as a path, a URL or a shell line, is made once for all the rules."""

    def __init__(self, raw: Any, field: str, fields: "Fields") -> None:
        self.raw = raw
        self.is_named = field != "arguments.*"
        """False under `arguments.*`, where most texts are not meant as paths, URLs or commands."""
        self._is_effect = field in EFFECT_FIELDS
        self._fields = fields

    @cached_property
    def text(self) -> str | None:
        """None for an object, which has no text that a rule could mean."""
        if isinstance(self.raw, Discard):
            return self.raw.what
        return as_text(self.raw) if isinstance(self.raw, str | int | float | None) else None

    @cached_property
    def path(self) -> paths.PathReading:
        call = self._fields.call
        # Only for an agent's own tools is it known what a relative path is relative to.
        base = call.cwd if call.route.source == "agent" and call.route.kind != "mcp" else None
        reading = paths.read_path(self.raw, base=base, is_named=self.is_named, is_local=call.is_local)
        return paths.with_links_from(reading, call.route.folders) if call.route.folders else reading

    @cached_property
    def kinds_of_place(self) -> set[str]:
        found = [self.raw] if self._is_effect else self.path.places
        return {kind for path in found if isinstance(path, str) for kind in self._fields.effects.places.kinds_of(path)}

    @cached_property
    def host(self) -> hosts.HostReading:
        return hosts.read_host(self.raw, is_named=self.is_named)

    @cached_property
    def shell_line(self) -> shell.ShellLine:
        # Codex gives its patches in an argument named `command`.
        is_patch = self._fields.call.route.kind == "write" and str(self.raw).lstrip().startswith("*** Begin Patch")
        line = shell.read_line("" if is_patch else self.raw)
        if line.passed_limit and self.is_named:
            self._fields.passed_limit = line.passed_limit
        return line


class Fields:
    """The fields of one call that `match` can name."""

    def __init__(self, call: Call) -> None:
        self.call = call
        self.effects = Effects.of(call)
        self.passed_limit: str | None = None
        """The limit that kept a rule from judging all of a value, if one did."""
        self._values: dict[str, list[Value]] = {}
        self._any_argument: dict[Any, Value] = {}
        self._paths: dict[str, paths.PathReading] = {}

    def values(self, field: str) -> list[Value]:
        """Empty for a field that is missing, or is an empty list."""
        if field not in self._values:
            self._values[field] = self._as_values(self._raw_values(field), field)
        return self._values[field]

    @cached_property
    def bulk(self) -> Bulk | None:
        """Set for a call with so many texts that judging each under `arguments.*` would stall other callers."""
        return Bulk(self._texts) if len(self._texts) > FROM_TEXTS else None

    def suspects(self, written: Any) -> list[Value] | None:
        """Of bulk data, the values of `arguments.*` for which the condition may hold. None if all must be judged."""
        texts = self.bulk.suspects(written) if self.bulk else None
        return None if texts is None else self._as_values(texts, "arguments.*")

    @cached_property
    def _texts(self) -> list[tuple[str, str]]:
        return list(texts_in(self.call.arguments))

    def _as_values(self, raw_values: Iterable[Any], field: str) -> list[Value]:
        found = list(islice(raw_values, MOST_VALUES + 1))
        if len(found) > MOST_VALUES:
            found[-1], self.passed_limit = Unjudgeable(), f"{MOST_VALUES:,} different values"
        if field != "arguments.*":
            return [Value(raw, field, self) for raw in found]
        return [
            self._any_argument.get(raw) or self._any_argument.setdefault(raw, Value(raw, field, self)) for raw in found
        ]

    def as_one_command(self, field: str) -> list[Value]:
        """For a list such as `["git", "push"]`, the line that it makes if it is one command's words."""
        words = [] if field == "arguments.*" else [value.raw for value in self.values(field)]
        is_argv = len(words) > 1 and all(isinstance(word, str) for word in words)
        return [Value(shlex.join(words), field, self)] if is_argv and len(words[0].split()) == 1 else []

    def all_paths(self, field: str) -> paths.PathReading:
        """All the field's values as one reading, by which most path rules are ruled out in one step."""
        if field not in self._paths:
            self._paths[field] = paths.merged([value.path for value in self.values(field)])
        return self._paths[field]

    def _raw_values(self, field: str) -> Iterator[Any]:
        call, (head, *keys) = self.call, field.split(".")
        if field in EFFECT_FIELDS:
            found = getattr(self.effects, field)
            return iter(found if isinstance(found, list) else [found])
        if field == "arguments.*":
            return iter(dict.fromkeys(text for _, text in self._texts))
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
