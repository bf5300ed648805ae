"""Applies `only_if_lost`: looks at the files after a rule has matched, and says what the call would lose."""

import asyncio
import os
from collections import OrderedDict
from functools import partial

from mcp_hooks.calls.call import Call
from mcp_hooks.config.models.rules import Rule
from mcp_hooks.rules.conditions.values import Fields
from mcp_hooks.rules.effects.losses import SECONDS, CannotLook, Look
from mcp_hooks.rules.effects.of_call import Effects
from mcp_hooks.rules.matching import values_met

_MOST_REMEMBERED = 20_000
_LONGEST_NAME = 80


class Losses:
    """It remembers the files that each conversation wrote, so that an agent can clear away its own scratch files."""

    def __init__(self) -> None:
        self._was_made: OrderedDict[tuple[str, str], bool] = OrderedDict()
        """For a conversation and a file that it wrote whole, whether the file was new then."""

    def note_run(self, call: Call) -> None:
        effects = Effects.of(call)
        if not (call.is_local and effects.may_have_any) or any(step.program == "mv" for step in effects.runs):
            return  # A file that is moved has a new name, and the old contents.
        for path in effects.writes:
            # After an edit, the rest of the file is still somebody else's work.
            if (is_new := not os.path.lexists(path)) or path in effects.overwrites:
                self._was_made.setdefault((call.conversation, path), is_new)
        while len(self._was_made) > _MOST_REMEMBERED:
            self._was_made.popitem(last=False)

    async def in_words(self, rule: Rule, fields: Fields) -> str | None:
        """A sentence on what would be lost, or None if nothing would."""
        try:
            if not fields.call.is_local:
                raise CannotLook("the files are on another machine")
            # A file system that hangs must not hold the call, so the deadline is also kept from outside.
            verb, lost = await asyncio.wait_for(asyncio.to_thread(self._look, rule, fields), SECONDS + 1)
        except (CannotLook, OSError, ValueError) as error:
            return f"What it would lose could not be checked, because {str(error) or 'looking took too long'}."
        if not lost:
            return None
        project = fields.effects.places.project_of(lost[0])
        first = repr(lost[0].removeprefix(f"{project}/")[-_LONGEST_NAME:])[1:-1]  # A name can hold control characters.
        return f"It would {verb} {first}{f' and {len(lost) - 1:,} more' if len(lost) > 1 else ''}."

    def _look(self, rule: Rule, fields: Fields) -> tuple[str, list[str]]:
        look, met = Look(fields.effects.places), partial(values_met, rule.match, fields)
        conversation, verb, lost = fields.call.conversation, "delete", list[str]()
        for path in met("deletes"):
            lost += [] if self._was_made.get((conversation, path)) else look.lost_with(path)
        for path in met("overwrites"):
            if (conversation, path) not in self._was_made and os.path.isfile(path):  # noqa: PTH113 (it never raises)
                verb, lost = "overwrite", lost + look.lost_with(path)
        for discard in met("discards"):
            verb, lost = "discard changes to" if discard.what == "changes" else "delete", lost + look.lost_by(discard)
        return verb, list(dict.fromkeys(lost))
