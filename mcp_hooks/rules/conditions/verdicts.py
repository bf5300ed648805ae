"""What a condition says about one value."""

from enum import Enum


class Verdict(Enum):
    """Doubt never opens the gate: it fails an `allow` rule, and meets any other."""

    NO = "no"
    YES = "yes"
    DOUBT = "doubt"

    @staticmethod
    def of(holds: bool) -> "Verdict":
        return Verdict.YES if holds else Verdict.NO
