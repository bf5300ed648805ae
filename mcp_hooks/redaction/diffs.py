"""Takes a diff apart, because its `+` and `-` come between a secret's name and its value."""

import re
from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator
from itertools import accumulate

Span = tuple[int, int]

_CHANGED_LINE = re.compile(r"\n(?:\+|-\t|[-<>]  )")
_LINE = re.compile(r"(?P<mark>[-+<> ]?)(?P<rest>.*\n?)")
# Someone who quotes a part of a diff may leave the space off an unchanged line, and a YAML list's dash looks removed.
_LIST_ITEM = re.compile(r"- name:")


def find_in_sides(text: str, find: Callable[[str], Iterable[Span]]) -> Iterator[Span]:
    """What `find` finds in the old text and in the new text of a diff, as places in the diff."""
    if not _CHANGED_LINE.search(text):
        return
    lines = list(_LINE.finditer(text))
    for other_side in (("+", ">"), ("-", "<")):
        kept = [line for line in lines if line["mark"] not in other_side or _LIST_ITEM.match(line[0])]
        kept = [line for line in kept if not line[0].startswith(("---\n", "\\ No newline"))]
        starts = list(accumulate((len(line["rest"]) for line in kept), initial=0))
        for start, end in find("".join(line["rest"] for line in kept)):
            # A value of several lines is masked line by line, so that the marks stay.
            for index in range(bisect_right(starts, start) - 1, min(bisect_right(starts, end - 1), len(kept))):
                shift, line_end = (
                    kept[index].start("rest") - starts[index],
                    starts[index] + len(kept[index]["rest"].rstrip("\r\n")),
                )
                yield max(start, starts[index]) + shift, min(end, line_end) + shift
