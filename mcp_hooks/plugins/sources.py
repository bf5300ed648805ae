"""Finds plugins, and tells from their source, without running it, which of them check calls."""

import importlib.util
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from importlib.metadata import EntryPoint, entry_points
from pathlib import Path
from types import ModuleType
from typing import Any

from mcp_hooks._util.logs import log


@dataclass(frozen=True)
class PluginSource:
    """A plugin that has been found, and has not run yet."""

    file: str
    """The file's name, or the entry point's value."""
    default_name: str
    run: Callable[[], Any]
    names_before_call: bool


def find_plugins(folder: Path | None) -> Iterator[PluginSource]:
    for path in sorted(folder.glob("[!_.]*.py")) if folder else ():
        yield PluginSource(path.name, path.stem, partial(_run_file, path), _names_before_call([path], path.parent))
    importlib.invalidate_caches()
    for entry in entry_points(group="mcp_hooks.plugins"):
        run = partial(_run_entry_point, entry)
        yield PluginSource(entry.value, entry.name, run, _names_before_call(_files_of_entry_point(entry)))


def _names_before_call(files: list[Path], helpers_folder: Path | None = None) -> bool:
    """Whether the word is in these files, or in one of the folder's helpers that they name."""
    unread, seen = list(files), set(files)
    while unread:
        path = unread.pop()
        try:
            words = set(re.findall(r"\w+", path.read_text(encoding="utf-8", errors="replace")))
        except OSError as error:
            log.warning("It cannot be told whether the plugin file %s checks calls: %s.", path, error.strerror)
            continue
        if "before_call" in words:
            return True
        for helper in helpers_folder.glob("_*") if helpers_folder else ():
            if helper.stem in words:
                found = set(_files_of_module(helper.with_name(helper.stem))) - seen
                seen |= found
                unread += found
    return False


def _files_of_module(path: Path) -> list[Path]:
    """The source files of the module or package at `path`, which has no suffix."""
    return [file for file in (path.with_suffix(".py"), *path.glob("**/*.py")) if file.is_file()]


def _files_of_entry_point(entry: EntryPoint) -> list[Path]:
    # Only the top package is looked up, because looking up a module inside a package imports that package.
    try:
        top, *inner = entry.module.split(".")
        spec = importlib.util.find_spec(top)
    except (ImportError, ValueError, AttributeError):
        return []
    if spec is None:
        return []
    if spec.submodule_search_locations is None:
        return [Path(spec.origin)] if spec.origin and spec.has_location else []
    return [file for folder in spec.submodule_search_locations for file in _files_of_module(Path(folder, *inner))]


def forget_helpers(folder: Path) -> None:
    """Drop the folder's `_` helper modules from the import caches, so that plugins import their current source."""
    for name, module in list(sys.modules.items()):
        if name.startswith("_") and (getattr(module, "__file__", None) or "").startswith(str(folder / "_")):
            del sys.modules[name]
            with suppress(OSError):
                Path(importlib.util.cache_from_source(str(module.__file__))).unlink()


def _run_file(path: Path) -> ModuleType:
    """Run a plugin from its source, because a bytecode cache would miss an edit made within the same second."""
    if str(path.parent) not in sys.path:
        # The folder goes last, so that a plugin can import a helper but cannot shadow an installed package.
        sys.path.append(str(path.parent))
    module = ModuleType(f"mcp_hooks_plugin_{path.stem}")
    module.__file__, sys.modules[module.__name__] = str(path), module
    exec(compile(path.read_bytes(), path, "exec"), module.__dict__)
    return module


def _run_entry_point(entry: EntryPoint) -> Any:
    if entry.module in sys.modules:
        importlib.reload(sys.modules[entry.module])
    return entry.load()
