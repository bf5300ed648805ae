"""The work that a git command throws away."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from mcp_hooks.shell.steps import UNSET, Step, after_options, unset_as_unknown
from mcp_hooks.shell.words import UNKNOWN

_GLOBAL_VALUED = "-C -c --git-dir --work-tree --namespace"


@dataclass(frozen=True)
class Discard:
    """Work of one sort that a command would throw away, if there is any."""

    what: Literal["changes", "untracked", "ignored", "stash", "branch", "worktree"]
    folder: str
    """A folder of the repository."""
    names: Sequence[str] = ()
    """The paths or the branches. Left empty, it stands for all of them."""
    spares_staged: bool = False


def discards_of(steps: Sequence[Step]) -> Iterator[Discard]:
    saved: set[str] = set()  # What the line has put in a stash or a commit before it discards.
    has_stashed = has_added_all = has_patch = False
    for step in filter(None, map(_subcommand_of, steps)):
        operands = step.operands("-m --message")
        if step.program == "stash" and operands[:1] in ([], ["push"], ["save"]):
            has_stashed = True
            if operands[:1] != ["push"] or len(operands) == 1:
                saved |= {"changes", "untracked"} if step.has("-u --include-untracked -a --all") else {"changes"}
        elif step.program == "stash" and operands[0] in ("pop", "apply"):
            saved, has_stashed = set(), False
        elif step.program == "add":
            has_added_all = operands == ["."] or (step.has("-A --all") and not operands)
        elif step.program == "commit" and (has_added_all or step.has("-a --all")):
            saved |= {"changes", "untracked"} if has_added_all else {"changes"}
        elif step.program == "diff" and not step.arguments:
            has_patch = any(not output.path.startswith("/dev/") for output in step.outputs)
        for discard in _discarded_by(step):
            if discard.what == "stash" and has_stashed:  # The stash that it drops is not there yet to be looked at.
                yield replace(discard, what="changes")
            if discard.what not in saved and not (has_patch and discard.spares_staged):
                yield discard


def _subcommand_of(step: Step) -> Step | None:
    """The git command as if its subcommand were the program, in the folder that `-C` names."""
    words = after_options(step.arguments, _GLOBAL_VALUED)
    if step.program != "git" or not words or step.machine != "here" or step.has("--help"):
        return None
    for folder in replace(step, arguments=step.arguments[: -len(words)]).values("-C --work-tree"):
        step = replace(step, folder=unset_as_unknown(step.path(folder)))
    return replace(step, program=words[0], arguments=words[1:])


def _discarded_by(step: Step) -> Iterator[Discard]:
    command, folder, is_forced = step.program, step.folder, step.has("-f --force")
    operands = step.operands("-s --source -b -B -e --exclude --orphan")
    paths = [_path(step, word) for word in operands]
    if command in ("checkout", "switch") and (replaced := step.values("-B -C --force-create")):
        yield Discard("branch", folder, replaced)
    if (
        (command == "reset" and step.has("--hard"))
        or (command == "switch" and (is_forced or step.has("--discard-changes")))
        or (command in ("checkout", "checkout-index") and is_forced and "--" not in step.arguments)
        or (command == "read-tree" and step.has("--reset") and step.has("-u"))
    ):
        yield Discard("changes", folder)
    elif command == "checkout" and operands and not step.has("-b -B --orphan --ours --theirs -p --patch -m --detach"):
        # An operand may be a branch or a path. A branch's name matches no changed file, so the look settles it.
        yield Discard("changes", folder, paths, spares_staged=len(operands) == 1 or step.arguments[0] == "--")
    elif (
        command == "restore"
        and operands
        and (step.has("-W --worktree") or not step.has("-S --staged --ours --theirs -p"))
    ):
        yield Discard("changes", folder, paths, spares_staged=not step.has("-s --source -S --staged"))
    elif command == "rm" and is_forced and not step.has("--cached -n --dry-run"):
        yield Discard("changes", folder, paths)
    elif command == "clean" and is_forced and not step.has("-n --dry-run -i"):
        if not step.has("-X"):
            yield Discard("untracked", folder, paths or [folder])
        if step.has("-x -X") and not any(".env" in each for each in step.values("-e --exclude")):
            yield Discard("ignored", folder, paths or [folder])
    elif command == "stash" and operands[:1] in (["drop"], ["clear"]):
        yield Discard("stash", folder)
    elif command == "branch" and (step.has("-D") or (step.has("-d --delete") and is_forced)) and not step.has("-r"):
        yield Discard("branch", folder, [] if any(UNKNOWN in each or UNSET in each for each in operands) else operands)
    elif command == "branch" and operands and (is_forced or step.has("-M -C")):
        yield Discard("branch", folder, operands[-1:] if step.has("-M -C -m -c") else operands[:1])
    elif command == "update-ref" and step.has("-d") and operands[:1] and operands[0].startswith("refs/heads/"):
        yield Discard("branch", folder, [operands[0].removeprefix("refs/heads/")])
    elif command == "worktree" and operands[:1] == ["remove"] and is_forced:
        yield from (Discard("worktree", path) for path in paths[1:])


def _path(step: Step, pathspec: str) -> str:
    if pathspec.startswith(":"):  # Such as `:/`, for the whole work tree.
        return "/"
    # In a pathspec, `*` also matches across folders.
    return unset_as_unknown(step.path(f"**/{pathspec}" if pathspec.startswith("*") else pathspec))
