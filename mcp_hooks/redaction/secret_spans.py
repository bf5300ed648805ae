"""Finds secrets inside text.

Every built-in rule takes time linear in the text: each repetition is bounded, or consumed by the match that began it.
"""

import json
import re
from collections.abc import Iterable, Iterator
from urllib.parse import quote, quote_plus

from mcp_hooks.redaction.client_flags import CLIENTS, find_password_flags
from mcp_hooks.redaction.credential_files import find_in_patches
from mcp_hooks.redaction.diffs import find_in_sides
from mcp_hooks.redaction.named_values import NamedValues, Span
from mcp_hooks.redaction.pairs import find_other_halves
from mcp_hooks.redaction.secret_commands import HINTS, find_given_secrets
from mcp_hooks.redaction.secret_names import SecretNames
from mcp_hooks.redaction.value_kinds import PLAIN_WORD, holds_substitution, is_reference, split_at_substitution
from mcp_hooks.redaction.vendor_tokens import any_of, find_tokens

# Each rule is a lower-case text that must be present, which is quick to look for, and a pattern whose group is the
# secret. A pattern starts with plain text, which lets the regex engine skip ahead.
_RULES = [
    (hint, re.compile(pattern, re.ASCII | re.DOTALL))
    for hint, pattern in [
        ("-----begin", r"(-----BEGIN[A-Z0-9 _-]{0,100}PRIVATE KEY.*?(?:-----END [A-Z0-9 ]{0,50}-----|\Z))"),
        ("://", r"""://[^\s/:@\[]{0,256}+:(?!\d*[/?#])([^\s"'@]{1,512}+(?:@[^\s"'/@]{1,256}+(?=@)){0,8})@"""),
        ("://", r"://([\w-]{20,512}+)@"),
        ("sig=", r"sig=(?<=[?&-]sig=)([^\s&\"']{8,})"),
        ("ignature=", r"ignature=(?<=[?&-][Ss]ignature=)([^\s&\"']{8,})"),
        ("/bot", r"/bot\d{5,15}:([\w-]{30,})"),
        ("hooks.slack.com/", r"hooks\.slack\.com/([\w/+-]+)"),
        ("/webhook", r"discord(?:app)?\.com/api/webhooks/([\w/-]+)"),
        ("/webhook", r"\.office\.com/webhook(?:b2)?/([\w/@-]+)"),
        ("_gitlab_session=", r"_gitlab_session=(\w{16,})"),
        ("identified ", r"(?:IDENTIFIED|identified) (?i:(?:with \w{1,40} )?by) '([^']{1,512})'"),
    ]
]
_SHORT = 200
_SHORT_WORD = 6
_DEEPEST_SUBSTITUTION = 2

_BEARER = re.compile(r"bearer(?<!\wbearer)[ \t]{1,8}([\w.~+/=-]{6,})", re.ASCII)


def spellings(secret: str) -> set[str]:
    """A value as it is, and as JSON, Python and URLs quote it."""
    quoted = (json.dumps(secret), json.dumps(secret, ensure_ascii=False), repr(secret))
    in_urls = (quote(secret, safe="", errors="replace"), quote_plus(secret, errors="replace"))
    return {secret, *(each[1:-1] for each in quoted), *in_urls}


def occurrences(text: str, literals: Iterable[str]) -> Iterator[Span]:
    """A short one counts only as a whole word, since it may be part of another by chance."""
    for literal in literals:
        end = 0
        while (start := text.find(literal, end)) >= 0:
            end = start + len(literal)
            if len(literal) >= _SHORT_WORD or not (text[start - 1 : start].isalpha() or text[end : end + 1].isalpha()):
                yield start, end


class SecretFinder:
    """Finds secrets in a text by their shapes, their names and their known values."""

    def __init__(self, names: SecretNames, patterns: Iterable[str], literals: Iterable[str]) -> None:
        self._named_values = NamedValues(names)
        self._patterns = [re.compile(pattern) for pattern in patterns]
        self._literals = {spelling for literal in literals for spelling in spellings(literal)}
        self.learnt: dict[str, None] = {}
        """The secrets that were met while running, such as access tokens. The one that was met last comes last."""
        hints = {
            *names.words,
            *CLIENTS,
            *HINTS,
            "bearer",
            "<<",
            "echo ",
            "printf ",
            "*** ",
            "+++ ",
            *(hint for hint, _ in _RULES),
        }
        self._any_hint = re.compile(any_of(hints))

    def find(self, text: str) -> list[Span]:
        """Where the secrets are. The spans may overlap."""
        spans = self._find_outside_commands(text)
        if self._literals:
            spans += occurrences(text, self._literals)
        if self.learnt:
            spans += occurrences(text, tuple(self.learnt))
        return spans

    def find_known(self, text: str) -> list[Span]:
        """Only the secrets that have a known shape or value. Nothing is guessed from the words before a value."""
        spans = [*find_tokens(text), *occurrences(text, (*self._literals, *self.learnt))]
        spans += [match.span() for pattern in self._patterns for match in pattern.finditer(text)]
        return spans + [match.span(1) for _, rule in _RULES for match in rule.finditer(text)]

    def _find_outside_commands(self, text: str, depth: int = 0) -> list[Span]:
        """A person approves what they read, so a command inside a value stays visible, less its own secrets."""
        found = self._find_by_rules(text)
        if not found or not holds_substitution(text):
            return found
        spans: list[Span] = []
        last_closers = {closer: text.rfind(closer) for closer in ")`}"}
        for start, end in found:
            command_start, command_end = split_at_substitution(text, start, end, last_closers)
            spans += [span for span in ((start, command_start), (command_end, end)) if span[0] < span[1]]
            if command_start < command_end and depth < _DEEPEST_SUBSTITUTION:
                inner = self._find_outside_commands(text[command_start : command_end + 1], depth + 1)
                spans += [(command_start + first, command_start + last) for first, last in inner]
        return spans

    def _find_by_rules(self, text: str) -> list[Span]:
        spans = [*find_tokens(text), *find_other_halves(text)]
        for pattern in self._patterns:
            spans += [match.span() for match in pattern.finditer(text)]
        lowered = _lowered(text)
        if len(text) <= _SHORT and not self._any_hint.search(lowered):
            return spans
        for hint, rule in _RULES:
            if hint in lowered:
                spans += [match.span(1) for match in rule.finditer(text) if not is_reference(match[1])]
        for match in _BEARER.finditer(lowered):
            if not PLAIN_WORD.fullmatch(text, *match.span(1)):
                spans.append(match.span(1))
        spans += find_password_flags(text)
        spans += find_given_secrets(text, lowered)
        spans += find_in_patches(text)
        spans += self._named_values.find(text, lowered)
        spans += find_in_sides(text, lambda side: self._named_values.find(side, _lowered(side)))
        return spans


def _lowered(text: str) -> str:
    """Of all letters only İ grows in lower case, which would shift the spans."""
    return text.replace("İ", "I").lower()
