"""Takes secrets out of values before they are stored, sent or logged."""

import json
import math
import re
from bisect import bisect_right
from collections.abc import Iterable, Iterator, Mapping
from fnmatch import fnmatchcase
from itertools import accumulate, islice
from typing import Any
from urllib.parse import urlsplit

from pydantic_core import from_json, to_jsonable_python
from pydantic_core import to_json as to_json_bytes

from mcp_hooks._util.event_size import CUT, MAX_BODY_BYTES, MAX_DEPTH
from mcp_hooks._util.json import to_json
from mcp_hooks.redaction import credential_files
from mcp_hooks.redaction.bounds import CONTAINERS, WHOLE, bounds_for
from mcp_hooks.redaction.client_flags import find_password_flags
from mcp_hooks.redaction.env_files import EnvFiles
from mcp_hooks.redaction.named_values import Span
from mcp_hooks.redaction.pairs import is_other_half
from mcp_hooks.redaction.secret_commands import find_given_secrets
from mcp_hooks.redaction.secret_names import SecretNames, is_header_name
from mcp_hooks.redaction.secret_spans import SecretFinder, occurrences, spellings

REDACTED = "[REDACTED]"

# Shorter values turn up in ordinary text by chance, so they are not searched for.
_SHORTEST_CONFIG_SECRET = 6
_SHORTEST_TAKEN = 4
_MOST_LEARNT = 512
_MOST_TAKEN = 1000
_MOST_LEAVES = 20 * _MOST_TAKEN
_LONGEST_NAME = 4096  # The value under a longer key is masked, without the key being judged.
_LONGEST_CLEAN_NAME = 64
_MOST_CLEAN_NAMES = 4096
_LABELS = ("name", "key", "Name", "Key", "ParameterKey")
_LABELLED = frozenset({"value", "Value", "ParameterValue"})


def origin(url: str) -> str:
    """The scheme, host and port: all that may be shown of a webhook URL."""
    try:
        parts = urlsplit(url.strip())
    except ValueError:
        return REDACTED
    return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}" if parts.scheme and parts.netloc else REDACTED


class Hidden:
    """Marks a value that the code knows to be private. `shown` takes its place."""

    def __init__(self, value: Any, shown: str | None = None) -> None:
        self.value = value
        self.shown = shown


class Redactor:
    """The rules. `secrets` are values known to be secret wherever they appear."""

    def __init__(
        self,
        keys: Iterable[str] = (),
        allow_keys: Iterable[str] = (),
        patterns: Iterable[str] = (),
        secrets: Iterable[str] = (),
    ) -> None:
        self._keys, self._allow_keys, self._patterns, self._secrets = map(tuple, (keys, allow_keys, patterns, secrets))
        self.names = SecretNames(self._keys, self._allow_keys)
        long_secrets = (secret for secret in self._secrets if len(secret) >= _SHORTEST_CONFIG_SECRET)
        self.finder = SecretFinder(self.names, self._patterns, long_secrets)
        self._allowed_by_tool = [entry.partition(":")[::2] for entry in self._allow_keys if ":" in entry]
        self._env_files = EnvFiles(self.names)
        self._variants: dict[tuple[str, ...], Redactor] = {}
        self.clean_names: set[str] = set()
        """Short keys and names in which these rules found nothing. Calls repeat them, and so do rows."""

    def for_tool(self, tool: str, server: str | None) -> "Redactor":
        """These rules, with the keys allowed that `allow_keys` gives for this tool as `TOOL_GLOB:KEY`."""
        if not self._allowed_by_tool:
            return self
        names = (tool, f"{server}_{tool}") if server else (tool,)
        allowed = tuple(
            key.strip()
            for pattern, key in self._allowed_by_tool
            if any(fnmatchcase(name, pattern.strip()) for name in names)
        )
        if allowed and allowed not in self._variants:
            self._variants[allowed] = Redactor(self._keys, self._allow_keys + allowed, self._patterns, self._secrets)
            self._variants[allowed].finder.learnt = self.finder.learnt
        return self._variants.get(allowed, self)

    def learn(self, secret: str) -> None:
        """Also mask a secret that no config holds, such as an access token. Only the latest ones are kept."""
        if len(secret) < _SHORTEST_CONFIG_SECRET:
            return
        learnt = self.finder.learnt
        if secret in learnt:
            learnt[secret] = learnt.pop(secret)
            return
        learnt |= dict.fromkeys(spellings(secret))
        while len(learnt) > _MOST_LEARNT:
            del learnt[next(iter(learnt))]
        for redactor in (self, *self._variants.values()):
            redactor.clean_names.clear()

    def learn_env_files(self, project: str, folders: Iterable[str] = ()) -> None:
        """Also mask the secrets in the `.env` files of a project on this machine, and of these folders."""
        for secret in self._env_files.secrets_in(project, folders):
            self.learn(secret)

    def begin(self, *, show_lengths: bool = False, known_only: bool = False) -> "Redaction":
        """`known_only` is for a person's own words, in which "key: x" is a phrase and not a secret."""
        return Redaction(self, show_lengths, known_only)

    def text(self, text: str) -> str:
        return text if text in self.clean_names else self.begin().name(text)


class Redaction:
    """One use of the rules. It remembers what it took out, so as to take the same out of error text."""

    def __init__(self, redactor: Redactor, show_lengths: bool, known_only: bool = False) -> None:
        self._names = redactor.names
        self._is_secret = redactor.names.is_secret
        self._find = redactor.finder.find_known if known_only else redactor.finder.find
        self._show_lengths = show_lengths
        self._bounds = WHOLE
        self._taken: list[Any] = []
        self._unread: list[Any] = []
        """The containers that were cut, and so were not searched to their ends."""
        self._clean_names = set() if known_only else redactor.clean_names
        self._quotes: Iterable[str] = ()
        """Texts to mask in every string, while `answer` runs."""
        self._is_about_credential_file = self._is_files_text = False
        """Where the value that is being copied stands: beside the path of such a file, and under a key for its text."""
        self.was_cut = False

    def value(self, value: Any, depth: int = 0) -> Any:
        """A redacted copy, made only of what JSON can hold. A value that is too large for an event is cut."""
        if not isinstance(value, CONTAINERS):
            return self._copy(value, depth)
        outer, self._bounds = self._bounds, bounds_for(value)
        try:
            return self._copy(value, depth)
        finally:
            self._bounds = outer

    def text(self, text: str, depth: int = 0, also: Iterable[str] = ()) -> str:
        """`also` are further texts to mask."""
        also = also or self._quotes
        keep, margin = self._bounds.characters, self._bounds.margin
        if len(text) <= keep + margin:
            return self._masked(text, depth, also, is_whole=True)
        self.was_cut = True
        # A secret that the end of the searched part splits may not be recognised, so that end is dropped.
        return self._masked(text[: keep + margin], depth, also, is_whole=False)[:-margin] + CUT

    def name(self, name: str) -> str:
        """Like `text`, for a text that is likely to come again. If nothing is found in it, that is remembered."""
        shown = self.text(name)
        if shown == name and len(name) <= _LONGEST_CLEAN_NAME:
            if len(self._clean_names) >= _MOST_CLEAN_NAMES:
                self._clean_names.clear()
            self._clean_names.add(name)
        return shown

    def taken(self) -> set[str]:
        return set(_leaves(self._taken))

    def error(self, text: str) -> str:
        """An error may quote the values that this redaction has seen. If that cannot be ruled out, all of it goes."""
        quotes = self._spellings_of_taken(longest=min(len(text), MAX_BODY_BYTES))
        return REDACTED if quotes is None else self.text(text, also=quotes)

    def answer(self, value: Any) -> Any:
        """Like `error`, for a whole value."""
        quotes = self._spellings_of_taken(longest=MAX_BODY_BYTES)
        if quotes is None:
            return REDACTED
        # A key that is clean by the rules alone may still be one of the quotes.
        clean_names, self._clean_names, self._quotes = self._clean_names, set(), quotes
        try:
            return self.value(value, depth=1)
        finally:
            self._clean_names, self._quotes = clean_names, ()

    def _spellings_of_taken(self, longest: int) -> set[str] | None:
        """None if the values are too many to look for, or some are not known."""
        leaves = list(islice(_leaves(self._taken), _MOST_LEAVES))
        taken = {leaf for leaf in leaves if _SHORTEST_TAKEN <= len(leaf) <= longest}
        # Looking for each of very many values would take more than linear time.
        if len(taken) > _MOST_TAKEN or len(leaves) == _MOST_LEAVES or self._unread_may_hold_secrets():
            return None
        return {spelling for leaf in taken for spelling in spellings(leaf)}

    def _unread_may_hold_secrets(self) -> bool:
        if not self._unread:
            return False
        try:
            unread = to_json_bytes(self._unread, fallback=lambda hidden: self._names.words[0]).lower()
        except ValueError:
            return True
        return any(word.encode() in unread for word in self._names.words)

    def _copy(self, value: Any, depth: int) -> Any:
        if isinstance(value, str):
            return self.text(value, depth)
        if value is None or isinstance(value, int):
            return value
        if isinstance(value, float):
            return value if math.isfinite(value) else None
        if isinstance(value, Hidden):
            mask = self._mask(value.value)
            return value.shown or mask
        if depth >= MAX_DEPTH:
            self.was_cut = True
            self._taken.append(Hidden(value))
            return CUT
        if not isinstance(value, CONTAINERS):
            return self.value(to_jsonable_python(value, fallback=str, bytes_mode="base64"), depth)
        if len(value) > self._bounds.items:
            self.was_cut = True
            self._unread.append(value)
        return self._mapping(value, depth + 1) if isinstance(value, dict) else self._sequence(value, depth + 1)

    def _masked(self, text: str, depth: int, also: Iterable[str], *, is_whole: bool) -> str:
        spans = self._find(text)
        if self._is_files_text:
            spans += credential_files.find_values(text, 0, len(text))
        if also:
            text, spans = self._replace(text, [*spans, *occurrences(text, also)]), []
        is_json = not self._is_files_text and text.lstrip().startswith(("{", "["))
        if is_json and (rewritten := self._embedded_json(text, depth, is_whole)):
            # Patterns and the config's secrets may span several values, so they get their turn too.
            unmasked = [span for span in self._find(rewritten) if REDACTED[:-1] not in _at(rewritten, span)]
            return self._replace(rewritten, unmasked)
        return self._replace(text, spans) if spans else text

    def _mapping(self, mapping: Mapping[Any, Any], depth: int) -> dict[str, Any]:
        labelled = not _LABELLED.isdisjoint(mapping) and any(
            isinstance(label := mapping.get(key), str) and self._is_secret(label[:_LONGEST_NAME]) for key in _LABELS
        )
        outer = self._is_about_credential_file, self._is_files_text
        is_about_file = outer[0] or credential_files.is_about_credential_file(mapping)
        clean: dict[str, Any] = {}
        for key, item in islice(mapping.items(), self._bounds.items):
            name = str(key)
            secret = len(name) > _LONGEST_NAME or self._names.hides(name, item) or (labelled and name in _LABELLED)
            secret = secret or is_other_half(item, mapping.values())
            self._is_files_text = False
            shown = name if name in self._clean_names else self.name(name)
            if shown in clean:
                shown = f"{shown} {len(clean)}"
            if is_about_file:
                self._is_about_credential_file, self._is_files_text = True, credential_files.holds_files_text(name)
            clean[shown] = self._mask(item) if secret else self._copy(item, depth)
        self._is_about_credential_file, self._is_files_text = outer
        return clean

    def _sequence(self, items: list[Any] | tuple[Any, ...], depth: int) -> list[Any]:
        if len(items) == 2 and isinstance(items[0], str) and is_header_name(items[0]) and self._is_secret(items[0]):
            return [self.text(items[0]), self._mask(items[1])]
        clean, after_flag, passwords = [], False, _passwords_in_argv(items)
        for place, item in enumerate(islice(items, self._bounds.items)):
            is_flag = isinstance(item, str) and item.startswith("--")
            if place in passwords:
                clean.append(self._replace(item, [passwords[place], *self._find(item)]))
            else:
                is_secret = (after_flag and not is_flag) or is_other_half(item, items)
                clean.append(self._mask(item) if is_secret else self._copy(item, depth))
            after_flag = is_flag and "=" not in item and self._is_secret(item[2:_LONGEST_NAME])
        return clean

    def _embedded_json(self, text: str, depth: int, is_whole: bool) -> str | None:
        """The text rewritten, if it is JSON, or the start of JSON, that holds a secret."""
        try:
            parsed = json.loads(text) if is_whole else from_json(text.encode(errors="replace"), allow_partial=True)
        except (ValueError, RecursionError):
            return None
        before, was_cut = len(self._taken), self.was_cut
        # The text is already within bounds. All of it must be searched, because it may be kept as it is.
        outer, self._bounds = self._bounds, WHOLE
        clean = self._copy(parsed, depth)
        self._bounds = outer
        if all(isinstance(taken, Hidden) for taken in self._taken[before:]):
            self.was_cut = was_cut
            return None
        return to_json(clean)

    def _replace(self, text: str, spans: list[Span]) -> str:
        merged: list[Span] = []
        for start, end in sorted(span for span in spans if span[0] < span[1]):
            if merged and start < merged[-1][1]:
                merged[-1] = (merged[-1][0], max(merged[-1][1], end))
            else:
                merged.append((start, end))
        pieces, position = [], 0
        for start, end in merged:
            pieces += [text[position:start], self._mask(text[start:end])]
            position = end
        return "".join(pieces) + text[position:]

    def _mask(self, value: Any) -> str:
        self._taken.append(value)
        if not self._show_lengths:
            return REDACTED
        return f"[REDACTED: {len(value if isinstance(value, str) else json.dumps(value, default=str))} characters]"


def _passwords_in_argv(items: list[Any] | tuple[Any, ...]) -> dict[int, Span]:
    """For a list that is a client's command line, the places of the items that hold a password, and where in them."""
    is_short_text = 2 <= len(items) <= 64 and all(isinstance(item, str) and len(item) < 1000 for item in items)
    if not (is_short_text and any(item.startswith("-") for item in items)):
        return {}
    # Each item is one word, whatever it holds.
    words = [re.sub(r"[\s\"'`$;|&\\]", "_", item) for item in items]
    starts = list(accumulate((len(word) + 1 for word in words), initial=0))
    found = {}
    line = " ".join(words)
    for start, end in (*find_password_flags(line), *find_given_secrets(line, line.lower())):
        place = bisect_right(starts, start) - 1
        found[place] = start - starts[place], end - starts[place]
    return found


def _at(text: str, span: Span) -> str:
    return text[span[0] : span[1]]


def _leaves(values: list[Any]) -> Iterator[str]:
    pending = list(values)
    while pending:
        value = pending.pop()
        if isinstance(value, Hidden):
            pending.append(value.value)
        elif isinstance(value, dict):
            pending += value.values()
        elif isinstance(value, list | tuple):
            pending += value
        elif isinstance(value, str):
            yield value
            scheme, _, rest = value.partition(" ")
            if scheme.lower() in ("bearer", "basic"):
                yield rest
        elif value is not None and not isinstance(value, bool):
            yield str(value)
