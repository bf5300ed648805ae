"""Whether the process that is never killed needs more memory late in the run than early."""

import re
from pathlib import Path
from statistics import median

MOST_GROWTH = 1.1
FEWEST_CALLS = 50_000
"""In a shorter run the caches are still filling, so memory is reported and not judged."""


def resident_megabytes(pid):
    """None on a system without Linux's /proc."""
    status = Path(f"/proc/{pid}/status")
    return int(re.search(r"VmRSS:\s*(\d+)", status.read_text())[1]) / 1024 if status.exists() else None


def judge(samples):
    """`samples` are megabytes by the calls answered so far. Compares the second fifth of the calls with the last."""
    calls = max(samples, default=0)
    early = [size for answered, size in samples.items() if 0.2 * calls <= answered <= 0.4 * calls]
    late = [size for answered, size in samples.items() if answered >= 0.8 * calls]
    if not early:
        return {}, {}
    figures = {
        "MB early in the process that was never killed": round(median(early), 1),
        "MB late": round(median(late), 1),
        "MB at most": round(max(samples.values()), 1),
    }
    has_grown = calls >= FEWEST_CALLS and median(late) > median(early) * MOST_GROWTH
    return figures, {"process grew by more than a tenth": int(has_grown)}
