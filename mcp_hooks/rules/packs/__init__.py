"""The packs: ready-made rules that ask before an accident. Each `.jsonc` file here is one pack.

A pack's rule is written as a user's is, without `action`, and with examples that it `stops` and `passes`. The tests run
the examples in `~/shop`, a repository that has uncommitted changes to `src/cart.py`, an untracked `draft.md`, an
ignored `.env`, a stash, and the unmerged branch `idea`.
"""

from dataclasses import dataclass
from functools import cache
from pathlib import Path

from mcp_hooks._util.json_document import JsonDocument
from mcp_hooks.config.models.rules import Rule


@dataclass(frozen=True)
class PackRule:
    """One rule of a pack, with its examples."""

    rule: Rule
    stops: list[str]
    passes: list[str]


@dataclass(frozen=True)
class Pack:
    """The rules for one sort of accident."""

    name: str
    asks_before: str
    rules: list[PackRule]


@cache
def load(name: str) -> Pack:
    written = JsonDocument(Path(__file__).with_name(f"{name}.jsonc").read_text("utf-8")).data
    rules = []
    for entry in written["rules"]:
        stops, passes = entry.pop("stops"), entry.pop("passes")
        rule = Rule.model_validate(entry | {"name": f"{name}.{entry['name']}", "action": "require_approval"})
        rules.append(PackRule(rule, stops, passes))
    return Pack(name, written["asks_before"], rules)
