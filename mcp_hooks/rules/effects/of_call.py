"""Works out a call's effects from its shell line, or from the paths that its tool is given."""

import os
import re
import shlex
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import cached_property
from typing import Any

from mcp_hooks.calls.call import Call
from mcp_hooks.rules.conditions.path_spellings import spellings
from mcp_hooks.rules.effects import changed_files, flows, sql
from mcp_hooks.rules.effects.git_discards import Discard, discards_of
from mcp_hooks.rules.effects.places import Places
from mcp_hooks.rules.effects.scripts import Script
from mcp_hooks.shell.steps import IF_MISSING, Step, unset_as_unknown
from mcp_hooks.shell.words import UNKNOWN

_LINE_KEYS = ("command", "cmd", "commands", "script")
_SQL_KEYS = ("sql", "query", "statement")
_FOLDER_KEYS = ("workdir", "cwd", "working_directory", "workingDirectory", "dir_path", "directory")
_PATH_KEY = re.compile(
    r"(\w*_|[a-z]*)(path|file|filename)s?|source|destination|src|dest|uri|attachments?", re.IGNORECASE
)
_USES = {
    "names": re.compile(r"^(glob|ls|list|list_dir(ectory)?|file_search)$|list_|_info|_tree|search_files|exists"),
    "sends": re.compile(r"upload|attach|send|share"),
    "writes": re.compile(r"write|edit|create|append|move|copy|rename|delete|remove|replace|patch|save"),
    "shows": re.compile(r"read|cat|view|get|open|search|grep|head|tail|show|fetch"),
}
"""What a tool does with its paths, by the first of these that its name matches."""
_DELETES = re.compile(r"(^|_)(delete|remove)(_?(files?|dir|directory|folder|path))?$")
_RUNS_SQL = re.compile(r"sql|postgres|database|(^|_)(db|d1|query)(_|$)")
_MOST_PATHS = 200


class Effects:
    """Each property is a field of `match`, and is worked out when a rule first needs it."""

    _latest: "Effects | None" = None

    def __init__(self, call: Call) -> None:
        self._call = call

    @classmethod
    def of(cls, call: Call) -> "Effects":
        """The rules and the guard ask about one call in turn, and its line is then followed only once."""
        if cls._latest is None or cls._latest._call is not call:  # noqa: SLF001
            cls._latest = cls(call)
        return cls._latest

    @property
    def may_have_any(self) -> bool:
        """False for most MCP calls, which then pay next to nothing for the packs."""
        keys = self._call.arguments.keys()
        return bool(self._call.paths) or any(
            key in _LINE_KEYS or key in _SQL_KEYS or _PATH_KEY.fullmatch(key) for key in keys
        )

    @cached_property
    def places(self) -> Places:
        return Places.of(self._call)

    @cached_property
    def runs(self) -> list[Step]:
        call = self._call
        if call.route.kind not in (None, "shell", "mcp"):
            return []
        given = next((folder for key in _FOLDER_KEYS if isinstance(folder := call.arguments.get(key), str)), ".")
        folder = self._at_start.path(self._with_home(given))
        steps = [
            step
            for key in _LINE_KEYS
            for line in _lines_in(call.arguments.get(key), call.arguments.get("args"))
            for step in self._trace(line, folder)
        ]
        for step, script in self._scripts_of(steps):
            steps += (inner for line in script.shell_lines() for inner in self._trace(line, step.folder))
        return [step for step in steps if not step.has("--help")]

    @cached_property
    def prints(self) -> list[Step]:
        return flows.shown(self.runs)

    @cached_property
    def deletes(self) -> list[str]:
        paths = [path for step in self._on_files for path in changed_files.deleted_by(step)]
        paths += [step.path(path) for step, script in self._scripts_of(self._on_files) for path in script.deleted()]
        made = {step.path(word) for step in self._on_files if step.program == "mkdir" for word in step.operands("-m")}
        if self._call.is_local:
            paths = [path for path in paths if path not in made or os.path.lexists(path)]
        return paths + (self._named("writes") if _DELETES.search(self._tool_name) else [])

    @cached_property
    def overwrites(self) -> list[str]:
        paths, read = list[str](), set[str]()
        for step in self._on_files:
            # After `jq … file > new && mv new file`, or after a copy is made, nothing of the file is lost.
            paths += (
                each for each in changed_files.overwritten_by(step, is_local=self._call.is_local) if each not in read
            )
            if step.program == "cp" or not step.is_shown:
                read.update(flows.printed_by(step))
            elif step.program == IF_MISSING:
                read.add(step.path(step.arguments[0]))
        target = self._call.arguments.get("destination")
        if isinstance(target, str) and target and self._named("writes"):
            paths.append(self._at_start.path(self._with_home(target)))
        if "content" in self._call.arguments:
            paths += (path for path in self._named("writes") if "credentials" in self.places.kinds_of(path))
        return paths

    @cached_property
    def writes(self) -> list[str]:
        is_local = self._call.is_local
        edited = [path for step in self._on_files for path in changed_files.edited_by(step, is_local=is_local)]
        replaced = [path for step in self._on_files for path in changed_files.overwritten_by(step, is_local=is_local)]
        edited += [step.path(path) for step, script in self._scripts_of(self._on_files) for path in script.written()]
        return [*replaced, *edited, *self._named("writes")]

    @cached_property
    def changes_mode(self) -> list[str]:
        """A change to a single file counts only for the system's files and for the home folder itself."""
        return [
            path
            for step in self._on_files
            for path, is_recursive in changed_files.modes_changed_by(step)
            if is_recursive or path == self.places.home or self.places.kinds_of(path) & {"system", "disk"}
        ]

    @cached_property
    def shows(self) -> list[str]:
        paths = [path for step in self.prints for path in flows.printed_by(step)]
        for step, script in self._scripts_of(self.prints):
            paths += map(step.path, script.printed(prints_result=step.has("-p --print")))
        shows_contents = self._call.arguments.get("output_mode") not in ("count", "files_with_matches")
        paths = _plain(paths) + (self._named("shows") if shows_contents else [])
        links = [path for path in paths if self._call.is_local and os.path.islink(path)]  # noqa: PTH114
        return paths + [os.path.realpath(link) for link in links]

    @cached_property
    def sends(self) -> list[str]:
        return _plain(path for step in self.runs for path in flows.sent_by(step)) + self._named("sends")

    @cached_property
    def runs_download(self) -> bool:
        return any(flows.runs_download(step) for step in self.runs if step.code)

    @cached_property
    def discards(self) -> list[Discard]:
        # A repository in a temporary folder is an experiment.
        scratch = {"temporary", "cache", "unknown"}
        return [each for each in discards_of(self.runs) if not self.places.kinds_of(each.folder) & scratch]

    @cached_property
    def sql(self) -> list[str]:
        statements = [each for step in self.runs if not self._is_on_scratch_file(step) for each in sql.given_to(step)]
        if self._call.route.kind in (None, "mcp") and _RUNS_SQL.search(
            " ".join(self._call.names).lower().replace(" ", "_")
        ):
            texts = (self._call.arguments.get(key) for key in _SQL_KEYS)
            statements += (each for text in texts if isinstance(text, str) for each in sql.statements_in(text))
        return statements

    @cached_property
    def _tool_name(self) -> str:
        return (self._call.route.name_at_server or self._call.tool).lower()

    @cached_property
    def _at_start(self) -> Step:
        return Step(program="", arguments=(), folder=(self._call.cwd or UNKNOWN).replace("\\", "/"))

    @cached_property
    def _on_files(self) -> list[Step]:
        """A container's files are made again with the container."""
        return [step if step.machine != "container" else replace(step, program="") for step in self.runs]

    def _trace(self, line: str, folder: str) -> list[Step]:
        from mcp_hooks.shell.tracing import trace  # A start should not pay for loading the parser.

        home, project = self.places.home, next(iter(self.places.projects), folder)
        variables = {"HOME": home, "USER": home.rpartition("/")[2], "TMPDIR": "/tmp", "CLAUDE_PROJECT_DIR": project}
        variables |= {"XDG_CACHE_HOME": f"{home}/.cache", "XDG_CONFIG_HOME": f"{home}/.config"}
        return trace(line, folder, variables)

    def _scripts_of(self, steps: list[Step]) -> list[tuple[Step, Script]]:
        return [(step, Script(step.code, self.places.home)) for step in steps if step.is_interpreter and step.code]

    def _is_on_scratch_file(self, step: Step) -> bool:
        if step.program not in ("sqlite3", "sqlite", "duckdb"):
            return False
        file = next(iter(step.operands("-cmd -c -separator -init")), "")
        return not file or " " in file or bool(self.places.kinds_of(step.path(file)) & {"temporary", "cache"})

    def _with_home(self, path: str) -> str:
        return re.sub(r"^~(?=/|$)", lambda _: self.places.home, path)

    def _named(self, use: str) -> list[str]:
        """The paths that a file tool is given, if this is what it does with them."""
        call = self._call
        by_name = next((each for each, pattern in _USES.items() if pattern.search(self._tool_name)), None)
        if call.route.kind in ("read", "write"):
            is_its_use = by_name != "names" and use == ("shows" if call.route.kind == "read" else "writes")
            texts: Iterable[Any] = call.paths
        else:
            is_its_use = by_name == use and call.route.kind != "shell"
            values = [value for key, value in call.arguments.items() if _PATH_KEY.fullmatch(key)]
            texts = [
                *call.paths,
                *(each for value in values for each in (value if isinstance(value, list) else [value])),
            ]
        paths = (
            [text for text in list(texts)[:_MOST_PATHS] if isinstance(text, str) and 0 < len(text) < 4096]
            if is_its_use
            else []
        )
        paths = [each for path in paths if not path.startswith("!") for each in _alternatives_in(path)]
        return [self._at_start.path(each) for path in paths for each in spellings(self._with_home(path)) if each]


def _alternatives_in(glob: str) -> list[str]:
    """`*.{env,ts}` stands for `*.env` and `*.ts`."""
    braces = re.fullmatch(r"([^{}]*)\{([^{}]*)\}([^{}]*)", glob)
    return [glob, *(braces[1] + each + braces[3] for each in braces[2].split(","))] if braces else [glob]


def _lines_in(value: Any, arguments: Any) -> Iterator[str]:
    """A list is the words of one command, unless its first item has several words itself."""
    if isinstance(value, str):
        yield f"{value} {shlex.join(map(str, arguments))}" if isinstance(arguments, list) else value
    elif isinstance(value, list) and value and all(isinstance(each, str) for each in value):
        yield "\n".join(value) if " " in value[0] else shlex.join(value)


def _plain(paths: Iterable[str]) -> list[str]:
    return [unset_as_unknown(path) for path in paths]
