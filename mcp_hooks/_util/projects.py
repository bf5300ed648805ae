"""Finds the project that a folder belongs to. It reads git's files, and starts no process."""

import os
from contextlib import suppress
from pathlib import Path

UNKNOWN = "(unknown)"
"""The project of a local conversation whose folder is unknown. With no project, all projects could read its events."""

_LONGEST_POINTER = 8192


def project_of(folder: str) -> str:
    """The main work tree of the git repository around `folder`, or else the folder itself."""
    if Path(folder).is_absolute():  # A path that is not absolute here comes from another operating system.
        with suppress(OSError, ValueError):
            start = Path(os.path.realpath(folder))
            folder = str(_main_work_tree(start) or start)
    # A name that is not valid Unicode must compare equal after a trip to the database.
    return folder.encode(errors="backslashreplace").decode()


def project_of_process() -> str:
    try:
        return project_of(str(Path.cwd()))
    except FileNotFoundError:
        return UNKNOWN


def work_tree_of(path: str) -> str | None:
    """The top folder of the git work tree that holds the path, which need not exist."""
    folders = (Path(path), *Path(path).parents)
    return next((each.as_posix() for each in folders if os.path.exists(each / ".git")), None)  # noqa: PTH110


def other_work_trees(folder: Path) -> list[Path]:
    """The repository's work trees, but for the one that `folder` is in."""
    main, here = Path(project_of(str(folder))), folder.resolve()
    trees = [main] if (main / ".git").is_dir() else []
    for record in sorted((main / ".git" if trees else main).glob("worktrees/*/gitdir")):
        with suppress(OSError, ValueError):
            trees.append(_target_of(record).parent)
    own = max((tree for tree in trees if here.is_relative_to(tree)), key=lambda tree: len(tree.parts), default=None)
    return [tree for tree in trees if tree != own and tree.is_dir()]


def _main_work_tree(start: Path) -> Path | None:
    # A repository of dotfiles in the home folder would make one project of all folders.
    too_wide = {Path(start.anchor), Path(os.path.realpath(os.path.expanduser("~")))}  # noqa: PTH111 (it never raises)
    for folder in (start, *start.parents):
        if folder in too_wide:
            break
        if os.path.exists(folder / ".git"):  # noqa: PTH110 (Path's own raises for a folder that cannot be entered)
            main = _linked_to(folder / ".git") or folder
            return folder if main in too_wide else main
    return None


def _linked_to(marker: Path) -> Path | None:
    """For the `.git` file of a linked worktree, the main work tree. A bare repository stands for itself."""
    with suppress(OSError, ValueError):
        record = _target_of(marker, prefix="gitdir:")
        # Whoever can write a `.git` file could otherwise join any project, so the repository must point back.
        if record.parent.name == "worktrees" and _target_of(record / "gitdir") == marker:
            repository = record.parent.parent
            return repository.parent if repository.name == ".git" else repository
    return None


def _target_of(pointer: Path, prefix: str = "") -> Path:
    """The path that one of git's one-line files holds."""
    if not pointer.is_file():
        raise FileNotFoundError(pointer)
    with pointer.open("rb") as file:
        text = os.fsdecode(file.read(_LONGEST_POINTER))
    return Path(os.path.realpath(pointer.parent / text.removeprefix(prefix).strip()))
