"""Makes a call wait for a person if it names a file with which an agent could change or read its own gate."""

import os
import re
import shlex
from collections.abc import Iterator
from itertools import product
from pathlib import Path
from typing import Literal

from platformdirs import user_state_path

from mcp_hooks import shell
from mcp_hooks.calls.call import Call
from mcp_hooks.calls.decision import Decision
from mcp_hooks.config import Config, LiveConfig
from mcp_hooks.events.models import OWN_FILES_RULE
from mcp_hooks.rules.conditions.bulk import FROM_TEXTS, Bulk, texts_in
from mcp_hooks.rules.conditions.links import follow
from mcp_hooks.rules.conditions.path_spellings import loosely
from mcp_hooks.rules.conditions.paths import read_path
from mcp_hooks.rules.conditions.values import MOST_VALUES
from mcp_hooks.rules.effects.of_call import Effects
from mcp_hooks.rules.protect_config import hook_settings, own_commands
from mcp_hooks.shell.only_reading import words_that_may_be_changed

_NAMES_OWN_FILE = Decision("require_approval", OWN_FILES_RULE, "It names a file of mcp-hooks itself.", is_plain=False)
_RUNS_OWN_COMMAND = Decision(
    "require_approval",
    OWN_FILES_RULE,
    "It may run mcp-hooks to decide or change something, or to read other projects' events.",
    is_plain=False,
)
_TOO_MANY_TEXTS = Decision(
    "require_approval", OWN_FILES_RULE, "It has too many texts to check for mcp-hooks' own files.", is_plain=False
)
_TOO_MANY_FOLDERS = Decision(
    "require_approval", OWN_FILES_RULE, "It names too many folders to check for mcp-hooks' own files.", is_plain=False
)
_PROSE_ARGUMENT = re.compile(
    r"(contents?|text|body|message|description|title|comment|prompt|summary|thought|(old|new)_?str(ing)?)$",
    re.IGNORECASE,
)
_FOLDER_ARGUMENT = re.compile(r"cwd|work(ing)?_?dir(ectory)?|dir(ectory)?|repo_?path|root", re.IGNORECASE)
_SHELL_SYNTAX = re.compile(r"[\s<>;|&=]")
_COMMAND_ARGUMENT = re.compile(r"command|cmd|script", re.IGNORECASE)
_REMOVAL = re.compile(r"\b(rm|mv|trash)\b")
_HOME_FOLDER = re.compile(r"(\w:)?(/root|/(home|Users)(/[^/]+)?)?/?")
_LONGEST_UNLABELLED_LINE = 65_536
_MOST_FOLDERS = 32

_Use = Literal["read", "plain edit", "any"]
"""What a call can do to a file. A plain edit shows its whole change, which names no switch for hooks."""


class _TooManyFolders(Exception):
    """A call names more folders than there is time to try each of its paths from."""


class OwnFilesGuard:
    """A check of the gate. It is on for the list form of rules and for an agent's own tools, unless it is set."""

    def __init__(self, config: LiveConfig) -> None:
        self._config = config
        self._files: OwnFiles | None = None

    async def __call__(self, call: Call) -> Decision | None:
        config = self._config.current
        permissions = config.settings.permissions
        is_on_by_default = isinstance(permissions.rules, list) or call.route.source == "agent"
        if not (is_on_by_default if permissions.protect_config is None else permissions.protect_config):
            return None
        if self._files is None or self._files.config is not config:
            self._files = OwnFiles(config)
        return self._files.judge(call)


class OwnFiles:
    """The files of one config, and the folders from which a call's relative paths may start."""

    def __init__(self, config: Config) -> None:
        self.config = config
        files, folders, stems = list[Path](), [user_state_path("mcp-hooks")], list[Path]()
        if config.path:
            files += [config.path, config.path.with_name(".env"), config.path.with_name("permissions.yml")]
            folders.append(config.path.with_name(".mcp-hooks"))
        if config.plugins_dir:
            folders.append(config.plugins_dir)
        if isinstance(config.database, Path):
            files += [Path(f"{config.database}{suffix}") for suffix in ("", "-wal", "-shm", "-journal")]
            stems.append(config.database)
        # A subscriber's own script runs outside every rule, so an agent must not rewrite it unasked.
        words = [Path(word) for each in config.subscribers if each.endpoint for word in each.endpoint.command]
        files += [word for word in words if config.path and config.path.parent in word.parents]
        folders += hook_settings.of_this_user()
        self._config_folder = _loose_names([config.path.parent] if config.path else [])
        self._exact = _loose_names([*files, *folders])
        self._beginnings = (
            *(f"{folder}/" for folder in _loose_names(folders)),
            *(f"{stem}{sign}" for stem in _loose_names(stems) for sign in (".", "-wal", "-shm")),
        )
        self._last_names = {name.rpartition("/")[2] for name in self._exact} | hook_settings.LAST_NAMES
        self._working_folder = Path.cwd().as_posix()

    def judge(self, call: Call) -> Decision | None:
        try:
            return self._judge(call)
        except _TooManyFolders:
            return _TOO_MANY_FOLDERS

    def _judge(self, call: Call) -> Decision | None:
        texts = [*texts_in(call.arguments), *(("", name) for name in call.arguments if not name.isidentifier())]
        if len(texts) > FROM_TEXTS:
            texts = Bulk(texts).holding([*self._last_names, *hook_settings.FOLDER_NAMES, "mcp-hooks", "mcp_hooks"])
        if len(texts) > MOST_VALUES:
            return _TOO_MANY_TEXTS
        bases = self._bases_for(call)
        bases |= _folders_among(call, [text for key, text in texts if _FOLDER_ARGUMENT.fullmatch(key)], bases)
        may_read_log = self.config.shares_projects
        if any(own_commands.needs_a_person(line, may_read_log=may_read_log) for line in _command_lines(call, texts)):
            return _RUNS_OWN_COMMAND
        if self._is_changed_by_line(call):
            return _NAMES_OWN_FILE
        use = _use_of_files(call, texts)
        if any(self._is_named_by(call, path, bases, use) for path in call.paths):
            return _NAMES_OWN_FILE
        for key, text in texts:
            is_line = _may_be_shell_line(call, key, text)
            # A line that ends in a path is no path itself, so an agent's shell lines are only read word by word.
            is_only_line = is_line and call.route.kind == "shell" and key == "command"
            if not is_only_line and self._is_named_by(call, text, bases, use):
                return _NAMES_OWN_FILE
            if is_line and (self._is_named_in_line(call, text, bases) or self._removes_folder(call, text, bases)):
                return _NAMES_OWN_FILE
        return None

    def _is_changed_by_line(self, call: Call) -> bool:
        """Following the line also finds a file that it reaches through `cd`, a variable or a short script."""
        line = str(call.arguments.get("command")).casefold() if call.route.kind == "shell" else ""
        if not any(name in line for name in self._last_names):
            return False
        effects = Effects.of(call)
        changed = (path for path in (*effects.writes, *effects.deletes) if path.startswith("/"))
        return any(self._is_named_by(call, path, {"/"}, "any") for path in changed)

    def _bases_for(self, call: Call) -> set[str]:
        if call.route.source == "agent" and call.cwd:
            return {call.cwd}
        return {call.cwd or self._working_folder, *call.route.folders}

    def _is_named_by(self, call: Call, text: str, bases: set[str], use: _Use) -> bool:
        for base in bases:
            reading = read_path(text, base=base, is_named=False, is_local=call.is_local)
            if reading.is_open_ended:
                return True
            if any(name in self._exact or name.startswith(self._beginnings) for name in reading.loose_names):
                return True
            # A user's own settings can hold tokens. They are among the exact names above, unless the call is remote.
            may_be_read = use == "read" and (
                call.is_local or all(_is_inside(call.cwd, place) for place in reading.places)
            )
            if not may_be_read and any(map(hook_settings.is_hook_setting, reading.loose_names)):
                return True
            is_editors = use != "read" and any(map(hook_settings.is_editor_setting, reading.loose_names))
            if is_editors and (use == "any" or (call.is_local and any(map(_holds_switch, reading.places)))):
                return True
        return False

    def _is_named_in_line(self, call: Call, text: str, bases: set[str]) -> bool:
        unquoted = text.replace("\\\n", "").replace("\\", "").replace("'", "").replace('"', "").casefold()
        if not any(name in unquoted for name in self._last_names):
            return False
        line = shell.read_line(text)
        words = own_commands.words_besides_configs(line, text)
        if not line.is_understood:
            words += re.split(r"[\s<>;|&()]+", text, maxsplit=1000)
        changed = words_that_may_be_changed(line) if line.is_understood else set(words)
        bases = bases | _folders_among(call, words, bases)  # The line may change to a folder that it names.
        return any(
            self._is_named_by(call, part.removeprefix("$PWD/"), bases, "any" if word in changed else "read")
            for word in words
            # A path may be one part of a word, as in `--file=.env`, `of=.env` and `@.env`.
            for part in {word, re.split(r"[=@]", word)[-1]}
        )

    def _removes_folder(self, call: Call, text: str, bases: set[str]) -> bool:
        """To remove or move the folder that holds a guarded file does as much as to name the file."""
        readings = (
            read_path(word.removesuffix("/*"), base=base, is_named=True, is_local=call.is_local)
            for word in _removed_by(text)
            for base in bases
        )
        names = (name for reading in readings for name in reading.loose_names)
        return any(name in self._config_folder or hook_settings.is_clients_folder(name) for name in names)


def _use_of_files(call: Call, texts: list[tuple[str, str]]) -> _Use:
    annotations = call.route.definition.get("annotations")
    if call.route.kind == "read" or (isinstance(annotations, dict) and annotations.get("readOnlyHint") is True):
        return "read"
    # A patch can move a file into place, and then its text does not show what the file will hold.
    is_seen = call.route.kind == "write" and not any("*** Move to:" in text for _, text in texts)
    return "plain edit" if is_seen and not any(hook_settings.names_editors_switch(text) for _, text in texts) else "any"


def _is_inside(folder: str | None, place: str) -> bool:
    return folder is not None and not _HOME_FOLDER.fullmatch(folder) and place.startswith(f"{folder}/")


def _holds_switch(place: str) -> bool:
    """An edit of `true` to `false` need not name the setting that it changes."""
    file = Path(place)
    return file.is_file() and hook_settings.names_editors_switch(file.read_text(errors="replace"))


def _removed_by(text: str) -> Iterator[str]:
    """The words that a shell line deletes or moves away."""
    if not _REMOVAL.search(text):
        return
    for command in shell.read_line(text).commands:
        program, *words = (word.text for word in command.words)
        if removal := _REMOVAL.fullmatch(program.rpartition("/")[2]):
            yield from words[:-1] if removal[0] == "mv" else words


def _may_be_shell_line(call: Call, key: str, text: str) -> bool:
    """A README that mentions `.env` parses as a shell line too, so contents and prose are not read as one."""
    if call.route.kind in ("read", "write", "fetch") or _PROSE_ARGUMENT.search(key):
        return False
    if len(text) > _LONGEST_UNLABELLED_LINE and not _COMMAND_ARGUMENT.search(key):
        return False
    return _SHELL_SYNTAX.search(text) is not None


def _command_lines(call: Call, texts: list[tuple[str, str]]) -> Iterator[str]:
    """The texts that are meant to be run. Any other may only talk about mcp-hooks."""
    if call.route.kind in ("read", "write", "fetch"):
        return
    for key, text in texts:
        is_typed_into_shell = call.route.kind == "shell" and key in ("input", "chars")
        if is_typed_into_shell or _COMMAND_ARGUMENT.search(key):
            yield text
    for key, value in call.arguments.items():
        if isinstance(value, list) and _COMMAND_ARGUMENT.search(key):
            yield shlex.join(map(str, value))


def _loose_names(paths: list[Path]) -> set[str]:
    trails = [follow(path.absolute().as_posix()) for path in paths]
    return {loosely(name) for trail in trails for name in (trail.target, trail.entry, *trail.names)}


def _folders_among(call: Call, texts: list[str], bases: set[str]) -> set[str]:
    """Raises `_TooManyFolders`. On another machine, any of the texts may be a folder."""
    folders = set()
    for text, base in product(texts, bases):
        places = read_path(text, base=base, is_named=True, is_local=call.is_local).places
        folders |= {place for place in places if not call.is_local or os.path.isdir(place)}  # noqa: PTH112 (it never raises)
        if len(folders) > _MOST_FOLDERS:
            raise _TooManyFolders
    return folders
