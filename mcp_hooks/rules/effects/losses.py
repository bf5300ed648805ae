"""Looks whether a deletion or a discard would really lose something, so that a person is asked only then."""

import os
import posixpath
import re
import shutil
import subprocess
import time
from collections.abc import Iterator, Sequence
from functools import cache
from itertools import islice
from pathlib import Path

from mcp_hooks._util.projects import work_tree_of
from mcp_hooks.rules.effects.git_discards import Discard
from mcp_hooks.rules.effects.places import ALWAYS_BUILT, USUALLY_BUILT, Places, covers, fixed_part, is_within
from mcp_hooks.shell.words import UNKNOWN

SECONDS = 3
_MOST_FILES = 5000
"""Of an ignored folder, or of one outside git, only so many files are looked at."""
_IRREPLACEABLE = re.compile(
    r"(?!.*test).*\.(db|sqlite3?|duckdb|rdb|mdb|dump|sql|sql\.gz)|.*\.local(\.\w+)?|.*\.tf(state|vars)"
    r"|(.*/)?\.?(data|pgdata|uploads|storage|media|backups?|notes)/.*",
    re.IGNORECASE,
)


class CannotLook(Exception):
    """It could not be told what would be lost. The message says why."""


class Look:
    """One look at the files, with one deadline. It blocks, so it runs in a thread."""

    def __init__(self, places: Places) -> None:
        self._places = places
        self._deadline = time.monotonic() + SECONDS
        self._git = cache(self._run_git)
        self._filters_off: dict[str, dict[str, str]] = {}

    def lost_with(self, glob: str) -> list[str]:
        """The files under the path that neither git nor a build can bring back."""
        start = fixed_part(glob)
        if UNKNOWN in glob or not os.path.lexists(start) or os.path.islink(glob):  # noqa: PTH114
            return []
        root = work_tree_of(start)
        if root is None:
            folder = self._places.project_of(start) or posixpath.dirname(start)
            return [each for each in self._files_in(start) if covers(glob, each) and not _is_built(each, folder)]
        return self._uncommitted(root, [glob], ("changes", "untracked", "ignored"))

    def lost_by(self, discard: Discard) -> list[str]:
        root = work_tree_of(discard.folder) if Path(discard.folder).is_dir() else None
        if root is None:
            raise CannotLook(f"{discard.folder} is in no git repository")
        if discard.what == "stash":
            return self._git(root, "for-each-ref", "--format=the stash", "refs/stash").splitlines()
        if discard.what == "branch":
            return self._unmerged(root, discard.names)
        sorts = ("changes", "untracked") if discard.what == "worktree" else (discard.what,)
        globs = [root if each == "/" else each for each in discard.names or [root]]
        return self._uncommitted(root, globs, sorts, spares_staged=discard.spares_staged)

    def _unmerged(self, root: str, names: Sequence[str]) -> list[str]:
        """The branches with commits that no branch which stays, no tag and no remote has."""
        branches = self._git(root, "for-each-ref", "--format=%(HEAD)%(refname:lstrip=2)", "refs/heads").splitlines()
        doomed = [each[1:] for each in branches if each[0] != "*" and (not names or each[1:] in names)]
        others = [*(f"--exclude={name}" for name in doomed), "--branches", "--tags", "--remotes"]
        unmerged = (
            name for name in doomed if self._git(root, "rev-list", "-1", f"refs/heads/{name}", "--not", *others)
        )
        return [f"the unmerged branch {name}" for name in unmerged]

    def _uncommitted(
        self, root: str, globs: Sequence[str], sorts: Sequence[str], *, spares_staged: bool = False
    ) -> list[str]:
        starts = [start for glob in globs if is_within(start := fixed_part(glob), root)]
        if not starts:
            return []
        options = ["--untracked-files=no"] if sorts == ("changes",) else ["--untracked-files=all", "--ignored=matching"]
        status = self._git(
            root, "status", "--porcelain", "-z", "--no-renames", "--ignore-submodules=all", *options, "--", *starts
        )
        lost = []
        for entry in filter(None, status.split("\0")):
            state, path = entry[:2], f"{root}/{entry[3:]}"
            sort = {"??": "untracked", "!!": "ignored"}.get(state, "changes")
            if sort not in sorts or "D" in state or (spares_staged and state[1] == " "):
                continue
            if sort == "changes":
                files = [path]
            elif _is_built(path, root):
                files = []
            else:
                files = [path] if sort == "untracked" else self._irreplaceable(path.rstrip("/"), root, starts)
            lost += [file for file in files if any(covers(glob, file) for glob in globs)]
        return lost

    def _irreplaceable(self, ignored: str, root: str, starts: Sequence[str]) -> list[str]:
        """Git ignores build output, but also `.env` files and databases."""
        inside = [start for start in starts if is_within(start, ignored)]
        return [
            file
            for start in inside or [ignored]
            for file in self._files_in(start)
            if not _is_built(file, root)
            and (_IRREPLACEABLE.fullmatch(file[len(root) + 1 :]) or "credentials" in self._places.kinds_of(file))
        ]

    def _files_in(self, start: str) -> Iterator[str]:
        def walk() -> Iterator[str]:
            for folder, subfolders, names in os.walk(start):
                self._seconds_left()
                subfolders[:] = [name for name in subfolders if not ALWAYS_BUILT.match(name)]
                yield from (f"{folder}/{name}" for name in names)

        path = Path(start)
        return (
            islice(walk(), _MOST_FILES)
            if path.is_dir()
            else iter([start] if path.is_file() and path.stat().st_size else [])
        )

    def _seconds_left(self) -> float:
        if (left := self._deadline - time.monotonic()) <= 0:
            raise CannotLook(f"looking took over {SECONDS} s")
        return left

    def _run_git(self, root: str, *arguments: str) -> str:
        """Runs git so that it starts none of the programs that the repository's config can name, and writes nothing."""
        if arguments[0] == "status" and root not in self._filters_off:
            keys = self._git(root, "config", "--list", "--name-only", "-z").split("\0")
            filters = {key.rpartition(".")[0] for key in keys if key.startswith("filter.")}
            self._filters_off[root] = {
                f"{name}.{key}": "" for name in filters for key in ("clean", "process", "required")
            }
        settings = {"core.fsmonitor": "", "core.hooksPath": os.devnull, "protocol.allow": "never"}
        settings |= self._filters_off.get(root, {})
        variables = {name: value for name, value in os.environ.items() if not name.startswith("GIT_")}
        variables |= {
            "GIT_OPTIONAL_LOCKS": "0",
            "GIT_NO_LAZY_FETCH": "1",
            "GIT_LITERAL_PATHSPECS": "1",
            "GIT_ALLOW_PROTOCOL": "",
        }
        variables["GIT_CONFIG_COUNT"] = str(len(settings))
        for place, (key, value) in enumerate(settings.items()):
            variables |= {f"GIT_CONFIG_KEY_{place}": key, f"GIT_CONFIG_VALUE_{place}": value}
        if not (program := shutil.which("git")):
            raise CannotLook("git is not installed")
        try:
            done = subprocess.run(
                [os.path.abspath(program), "-C", root, *arguments],  # noqa: PTH100
                env=variables,
                stdin=subprocess.DEVNULL,
                capture_output=True,
                timeout=self._seconds_left(),
                check=True,
            )
        except subprocess.TimeoutExpired:
            raise CannotLook(f"looking took over {SECONDS} s") from None
        except subprocess.CalledProcessError:
            raise CannotLook(f"git {arguments[0]} failed") from None
        return os.fsdecode(done.stdout)


def _is_built(path: str, root: str) -> bool:
    names = path[len(root) :].strip("/").split("/")
    return any(map(ALWAYS_BUILT.match, names)) or (names[0] != "src" and any(map(USUALLY_BUILT.match, names)))
