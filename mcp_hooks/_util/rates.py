"""Rates such as `30/minute`, which limit a rule's calls and a subscriber's requests."""

import re
from typing import Annotated, NamedTuple

from pydantic import AfterValidator

_PERIOD_SECONDS = {"second": 1, "minute": 60, "hour": 3600, "day": 86400}


class Rate(NamedTuple):
    """At most `most` in any period of `seconds`."""

    most: int
    seconds: float


def parse_rate(text: str) -> Rate:
    found = re.fullmatch(r"([1-9]\d{0,8}) */ *(second|minute|hour|day)", text.strip().lower())
    if not found:
        raise ValueError("write it as 30/minute: a number from 1, and second, minute, hour or day")
    return Rate(int(found[1]), _PERIOD_SECONDS[found[2]])


def _rate(text: str) -> str:
    parse_rate(text)
    return text.strip().lower()


RateText = Annotated[str, AfterValidator(_rate)]
