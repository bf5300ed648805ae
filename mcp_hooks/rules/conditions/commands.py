"""The condition `{"command": GLOB}`."""

import fnmatch
import re

from mcp_hooks.rules.conditions.verdicts import Verdict
from mcp_hooks.shell import Command
from mcp_hooks.shell.words import UNKNOWN


class CommandGlob:
    """A glob for simple commands, with `*` and `?`. A final ` *` also stands for no arguments."""

    def __init__(self, pattern: str) -> None:
        self.pattern = " ".join(pattern.split())
        self._program = self.pattern.partition(" ")[0]
        self._forms = {self.pattern, self.pattern.removesuffix(" *")}
        # A bracket is the name of a command here, and starts no set of characters.
        self._regex = re.compile("|".join(fnmatch.translate(form.replace("[", "[[]")) for form in self._forms))

    def judge(self, command: Command) -> Verdict:
        name = command.words[0]
        if name.is_computed:
            return Verdict.DOUBT
        if all(map(self._always_matches, command.texts)) and self._can_mean(name.text):
            return Verdict.YES
        return Verdict.DOUBT if any(map(self._may_match, command.spellings)) else Verdict.NO

    def _can_mean(self, program: str) -> bool:
        """`ls*` does not mean the program `ls/../evil`, and `./bin/*` does not mean `./bin/../evil`."""
        if self._program in ("*", program):
            return True
        folders = program.split("/")[:-1]
        return " " not in program and ".." not in folders and (not folders or "/" in self._program)

    def _always_matches(self, text: str) -> bool:
        if UNKNOWN in text and "?" in self.pattern:
            return False  # A `?` would take the computed part for one character.
        return self._regex.match(text) is not None

    def _may_match(self, text: str) -> bool:
        if UNKNOWN not in text:
            return self._regex.match(text) is not None
        # A computed part can supply whatever the glob wants in the middle, so only the two ends can rule it out.
        start, end = text.partition(UNKNOWN)[0], text.rpartition(UNKNOWN)[2]
        return any(_starts_agree(form, start) and _starts_agree(form[::-1], end[::-1]) for form in self._forms)


def _starts_agree(pattern: str, known: str) -> bool:
    fixed, star, _ = pattern.partition("*")
    if not star and len(known) > len(fixed):
        return False
    return all(wanted in ("?", found) for wanted, found in zip(fixed, known, strict=False))
