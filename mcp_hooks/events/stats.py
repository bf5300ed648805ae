"""What this process has done since it started."""

from bisect import bisect_left
from collections import Counter, defaultdict

from mcp_hooks.events.event import Event

LATENCY_BOUNDS = (0.005, 0.025, 0.1, 0.25, 1, 2.5, 10, 60, 600, 3600)
MAX_TOOLS = 200
MAX_CALLERS_TOOLS = 2000
OTHER = "other"


class Histogram:
    """Counts durations in the buckets that `LATENCY_BOUNDS` defines."""

    def __init__(self) -> None:
        self.counts = [0] * (len(LATENCY_BOUNDS) + 1)
        self.total = 0.0

    def observe(self, seconds: float) -> None:
        self.counts[bisect_left(LATENCY_BOUNDS, seconds)] += 1
        self.total += seconds

    def add(self, other: "Histogram") -> None:
        self.counts = [ours + theirs for ours, theirs in zip(self.counts, other.counts, strict=True)]
        self.total += other.total


class CallStats:
    """The durations of finished calls by tool and decision. Unknown tools, and those past a cap, count as `other`."""

    def __init__(self) -> None:
        self._tools: set[str] = set()
        self._callers_tools: set[tuple[str | None, str]] = set()
        self._seconds: dict[tuple[str | None, str, str], Histogram] = defaultdict(Histogram)

    def observe(self, event: Event) -> None:
        if event.type == "tool_call":
            if event.data.get("source") != "unknown":
                self._admit(event.owner, event.data.get("tool", OTHER))
        elif event.type in ("tool_result", "tool_error"):
            caller, tool = event.owner, event.data.get("tool", OTHER)
            if (caller, tool) not in self._callers_tools:
                caller, tool = None, OTHER
            histogram = self._seconds[caller, tool, event.data.get("decision", "none")]
            histogram.observe(event.data.get("duration_ms", 0) / 1000)

    def by_tool_and_decision(self, only_caller: str | None = None) -> dict[tuple[str, str], Histogram]:
        """With `only_caller`, every other caller's calls count as `other`."""
        merged: dict[tuple[str, str], Histogram] = defaultdict(Histogram)
        for (caller, tool, decision), histogram in self._seconds.items():
            merged[tool if only_caller in (None, caller) else OTHER, decision].add(histogram)
        return merged

    def _admit(self, caller: str | None, tool: str) -> None:
        if len(self._callers_tools) < MAX_CALLERS_TOOLS and (tool in self._tools or len(self._tools) < MAX_TOOLS):
            self._tools.add(tool)
            self._callers_tools.add((caller, tool))


class Stats:
    """This process's counters and latency histograms, which `/metrics` reports."""

    def __init__(self) -> None:
        self.events: Counter[str] = Counter()
        self.calls = CallStats()
        self.dropped_events = 0
        self.attempts: Counter[str] = Counter()
        self.attempt_seconds = Histogram()
        self.delivery_seconds = Histogram()
