"""Finds the secret half of a pair, which has no shape of its own and is known by the id that stands near it."""

import re
from collections.abc import Iterable, Iterator
from itertools import islice

Span = tuple[int, int]

_NEARBY = 300
_MIXED_CASE = r"(?=[a-z0-9/+]{0,39}[A-Z])(?=[A-Z0-9/+]{0,39}[a-z])"
_PAIRS = [
    (re.compile(key_id), re.compile(rf"(?<![A-Za-z0-9/+]){secret}(?![A-Za-z0-9/+])"))
    for key_id, secret in [
        (r"A[KS]IA[A-Z0-9]{16}\b", _MIXED_CASE + r"[A-Za-z0-9/+]{40}"),  # AWS
        (r"GOOG[A-Z0-9]{20,57}\b", _MIXED_CASE + r"[A-Za-z0-9/+]{40}"),  # Google Cloud Storage
        (r"LTAI[A-Za-z0-9]{12,20}\b", _MIXED_CASE + r"[A-Za-z0-9]{30}"),  # Alibaba Cloud
        (r"AKID[A-Za-z0-9]{32}\b", _MIXED_CASE + r"[A-Za-z0-9]{32}"),  # Tencent Cloud
        (r"AC[0-9a-f]{32}\b", r"[0-9a-f]{32}"),  # Twilio's accounts
        (r"SK[0-9a-f]{32}\b", _MIXED_CASE + r"[A-Za-z0-9]{32}"),  # Twilio's keys
    ]
]
_MOST_NEIGHBOURS = 20
_SHORTEST_PAIR = 47
_SECRET_LENGTHS = (30, 32, 40)


def find_other_halves(text: str) -> Iterator[Span]:
    if len(text) < _SHORTEST_PAIR:
        return
    for key_id, secret in _PAIRS:
        searched_to = 0
        for found in key_id.finditer(text):
            start, searched_to = max(found.start() - _NEARBY, searched_to - 40, 0), found.end() + _NEARBY
            yield from (half.span() for half in secret.finditer(text, start, searched_to))


def is_other_half(text: object, neighbours: Iterable[object]) -> bool:
    """For a value that stands alone in a list or a mapping, which may have the id in another place."""
    return (
        isinstance(text, str)
        and len(text) in _SECRET_LENGTHS
        and any(
            key_id.fullmatch(each)
            for key_id, secret in _PAIRS
            if secret.fullmatch(text)
            for each in islice(neighbours, _MOST_NEIGHBOURS)
            if isinstance(each, str)
        )
    )
