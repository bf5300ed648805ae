"""The files that a command deletes, overwrites, writes to, or changes the mode of."""

import os
import posixpath
import re
from collections.abc import Iterator

from mcp_hooks.shell.outputs import found_by
from mcp_hooks.shell.steps import UNSET, Step, unset_as_unknown
from mcp_hooks.shell.words import UNKNOWN

_DELETERS = {"rm": "", "unlink": "", "rimraf": "", "del-cli": "", "del": "", "srm": "", "shred": "-n -s"}
_COPIERS = {"cp": "-t -S", "mv": "-t -S", "ln": "-t -S", "install": "-t -m -o -g", "ditto": ""}
RSYNC_VALUED = "-e --rsh --exclude --include --exclude-from --include-from --filter -f --files-from --chmod"
_FORMATTERS = re.compile(r"mkfs(\..*)?|mke2fs|mkswap|newfs.*|blkdiscard|mkntfs|mkdosfs|pvcreate|pvremove")
_ROOT_IF_EMPTY = re.compile(r"/(\*|\.\*|\.\[.*|(s?bin|lib|lib64|var|home|opt|boot)/?\*?|(usr|etc|var/lib)(/.*)?)?")


def is_remote(word: str) -> bool:
    return re.match(rf"([\w.@-]{{2,}}|[\w.@-]*[{UNKNOWN}{UNSET}][\w.@{UNKNOWN}{UNSET}-]*):", word) is not None


def resolved(step: Step, word: str) -> str:
    """A word as a path. A variable that the line does not set is taken for empty where that does the most harm."""
    if UNSET in word:
        emptied = re.sub("/+", "/", word.replace(UNSET, ""))
        is_whole_name = re.search(rf"(^|/){UNSET}+(/|\*|$)", word) is not None
        is_accident = is_whole_name and (_ROOT_IF_EMPTY.fullmatch(emptied) or not word.startswith(UNSET))
        word = emptied if is_accident and not word.startswith("/tmp/") else unset_as_unknown(word)
    return step.path(word)


def deleted_by(step: Step) -> Iterator[str]:
    program = step.program
    if program == "shx" and step.arguments[:1] == ["rm"]:
        words = step.operands()[1:]
    elif program in _DELETERS:
        words = step.operands(_DELETERS[program])
    elif program == "find" and "-delete" in step.arguments:
        words = found_by(step)
    elif program in ("fd", "fdfind") and "rm" in step.arguments:
        words = _found_by_fd(step)
    elif program == "mv" and step.arguments[-1:] == ["/dev/null"]:
        words = step.operands()[:-1]
    elif program == "rsync" and any(each.startswith("--del") for each in step.options) and not step.has("-n --dry-run"):
        words = _mirrored_by_rsync(step)
    else:
        return
    yield from (resolved(step, word) for word in words if word)


def overwritten_by(step: Step, *, is_local: bool) -> Iterator[str]:
    """The files whose contents are replaced."""
    yield from (unset_as_unknown(output.path) for output in step.outputs if not output.appends)
    program, words = step.program, list[str]()
    if (
        program in _COPIERS
        and not step.has("-n --no-clobber -i -b --backup")
        and (program != "ln" or step.has("-f --force"))
    ):
        words = _copies_made_by(step, is_local)
    elif program == "tee" and not step.has("-a --append"):
        words = step.operands()
    elif program in ("truncate", "sponge") or _FORMATTERS.fullmatch(program):
        words = step.operands("-s --size -t -L -n")
    elif program == "dd":
        words = [word.removeprefix("of=") for word in step.arguments if word.startswith("of=")]
    elif (
        program == "fio"
        and not step.has("--readonly")
        and any("write" in each or "rw" in each for each in step.values("--rw --readwrite"))
    ):
        words = step.values("--filename")
    elif program == "ssh-keygen" and not step.has("-l -y -R -F -e -p -H -Y -L -i -c"):
        words = step.values("-f")
    elif program in ("curl", "wget"):
        words = step.values("-o --output" if program == "curl" else "-O --output-document")
    yield from (unset_as_unknown(step.path(word)) for word in words if word and word != "-")


def edited_by(step: Step, *, is_local: bool) -> Iterator[str]:
    """The files that are made, added to, edited in place or moved away."""
    yield from (unset_as_unknown(output.path) for output in step.outputs if output.appends)
    program, words = step.program, list[str]()
    if program == "tee":
        words = step.operands()
    elif program in ("sed", "perl") and any(re.match(r"-[a-zE]*i|--in-place", each) for each in step.options):
        operands = [each for each in step.operands("-e -f --expression") if each]
        words = operands if step.has("-e -f --expression") else operands[1:]
    elif program in _COPIERS:
        words = _copies_made_by(step, is_local) + (step.operands(_COPIERS[program])[:-1] if program == "mv" else [])
    elif program in ("tar", "unzip") and (
        program == "unzip" or re.match(r"-?\w*x", "".join(step.arguments[:1])) or step.has("-x")
    ):
        words = step.values("-C --directory" if program == "tar" else "-d")
    elif program == "rsync" and not step.has("-n --dry-run"):
        words = [word for word in step.operands(RSYNC_VALUED)[1:][-1:] if not is_remote(word)]
    yield from (unset_as_unknown(step.path(word)) for word in words if word and step.path(word) != "/tmp")


def modes_changed_by(step: Step) -> Iterator[tuple[str, bool]]:
    """The files whose owner or mode changes, each with whether all that is in it changes too."""
    if step.program in ("chmod", "chown", "chgrp", "setfacl", "chattr"):
        words = [word for word in step.arguments if not re.fullmatch(r"-[RvfchHLP]+|--.*", word)]
        for word in words[0 if step.has("--reference") else 1 :]:
            yield resolved(step, word), step.has("-R --recursive") or "**" in word


def _copies_made_by(step: Step, is_local: bool) -> list[str]:
    operands = step.operands(_COPIERS[step.program])
    *sources, target = [*operands, *step.values("-t --target-directory")] or [""]
    is_folder = len(sources) > 1 or target.endswith(("/", "/.")) or target in (".", "..") or step.has("-t")
    if is_folder or (is_local and UNKNOWN not in target and os.path.isdir(step.path(target))):  # noqa: PTH112
        names = [posixpath.basename(source.rstrip("/")) for source in sources]
        # What a glob or a whole folder holds is not known, and only the files that it has are replaced.
        return [f"{target}/{UNKNOWN if name == '.' or '*' in name else name}" for name in names]
    return [target] if sources else []


def _mirrored_by_rsync(step: Step) -> list[str]:
    *sources, target = step.operands(RSYNC_VALUED) or [""]
    if is_remote(target):
        return []
    names = ["**" if source.endswith(("/", ".")) else posixpath.basename(source) for source in sources]
    return [f"{target}/{name}" for name in names]


def _found_by_fd(step: Step) -> list[str]:
    own = Step(program="fd", arguments=step.arguments[: step.arguments.index("rm")], folder=step.folder)
    pattern, *roots = own.operands("-e --extension -t --type -E --exclude -d --max-depth") or [""]
    names = [f"*.{extension}" for extension in own.values("-e --extension")]
    names = names or [pattern if own.has("-g --glob") else "*" if pattern in ("", ".") else f"*{pattern.strip('^$')}*"]
    return [f"{root}/**/{name}" for root in roots or ["."] for name in names]
