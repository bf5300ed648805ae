"""What a command prints, where its arguments tell. A later command may take that for its paths or its code."""

import posixpath
import re
from collections.abc import Sequence
from itertools import pairwise, takewhile

from mcp_hooks.shell.steps import Step
from mcp_hooks.shell.words import UNKNOWN

FIND_ACTIONS = ("-exec", "-execdir", "-ok", "-okdir")
_KEEPS_ALL_LINES = ("sort", "uniq", "tee", "tr", "head", "tail", "cat")


def printed_by(step: Step) -> str:
    program, operands = step.program, step.operands()
    if program == "echo":
        return " ".join(word for word in step.arguments if not re.fullmatch(r"-[neE]+", word)) + "\n"
    if program == "printf" and operands:
        filled = re.sub(r"%[sb]", lambda _: "\n".join(operands[1:]), operands[0], count=1)
        return filled.replace("\\n", "\n").replace("\\0", "\n")
    if program == "pwd" or (program == "git" and "--show-toplevel" in step.options):
        return step.folder
    if program == "git" and operands[:1] == ["ls-files"]:
        return "\n".join(f"**/{each}" if each.startswith("*") else each for each in operands[1:]) or "*"
    if program == "git" and operands[:1] == ["diff"] and step.has("--name-only") and not step.has("--diff-filter"):
        return "*"
    if program == "mktemp":
        template = operands[-1] if operands and not step.has("-t -p --tmpdir") else "/tmp/tmp.XXXXXX"
        return step.path(template)
    if program in ("realpath", "readlink", "dirname") and operands:
        return posixpath.dirname(step.path(operands[0])) if program == "dirname" else step.path(operands[0])
    if program == "find":
        return "\n".join(found_by(step))
    if program == "ls":
        return "\n".join(
            operands if step.has("-d") or any("*" in each for each in operands) else [UNKNOWN] * bool(operands) or ["*"]
        )
    if program in _KEEPS_ALL_LINES or (program == "grep" and step.has("-v")):
        return step.input or UNKNOWN
    if program == "grep" and step.input.startswith("/"):  # Some of the paths, in the same folders.
        return "\n".join(f"{path.partition('/*')[0]}/{UNKNOWN}" for path in step.input.split("\n") if path)
    return UNKNOWN


def found_by(find: Step) -> list[str]:
    """Globs for what a `find` would find. `**` stands for any depth, and for hidden names too."""
    arguments = [word for word in find.arguments if word not in ("-H", "-L", "-P", "-E", "-x")]
    roots = list(takewhile(lambda word: not word.startswith(("-", "(", "!")), arguments))
    tests = list(takewhile(lambda word: word not in FIND_ACTIONS, arguments[len(roots) :]))
    pairs = list(pairwise(tests))
    if "-empty" in tests or ("-type", "l") in pairs or "-xtype" in tests:
        return []
    if "-prune" in tests and "-o" in tests[tests.index("-prune") :]:  # What stands before that is left out.
        tests = tests[tests.index("-prune") :]
    depth = "" if ("-maxdepth", "1") in pairs else "**/"
    endings = [depth + name for name in _wanted(tests, ("-name", "-iname"))]
    endings = endings or [f"**/{path.lstrip('.*/')}" for path in _wanted(tests, ("-path", "-ipath", "-wholename"))]
    endings = endings or [UNKNOWN if {"-regex", "-iregex"} & set(tests) else "**"]
    return [f"{find.path(root).rstrip('/')}/{ending}" for root in roots or ["."] for ending in endings]


def _wanted(tests: Sequence[str], names: Sequence[str]) -> list[str]:
    triples = zip(["", *tests], tests, tests[1:], strict=False)
    return [value for before, test, value in triples if test in names and before not in ("!", "-not")]
