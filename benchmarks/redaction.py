"""How much ordinary source code redaction changes, and how its time grows with the text."""

import shutil
import sysconfig
import time
import timeit
from pathlib import Path

from benchmarks.bench import report
from mcp_hooks.redaction.redactor import Redactor

SMALL = 25_000  # Ten times this must fit in an event, because what lies beyond that is cut and not searched.
# Each of these makes the rules start a match again and again.
HARD_UNITS = ('key="', "key: |\n ", '"token":[', "eyJaaaaaaa.", "mysql ", 'token="a$(b)')
HARD_UNITS += ("gh secret set ", "> .env <<E\n", "echo a | sudo -S ", "\n+ password", "+++ .env\n+a")


def source_files():
    library = Path(sysconfig.get_path("stdlib"))
    # Not every installation has the library's own tests, and installed packages differ from machine to machine.
    left_out = {"test", "site-packages", "dist-packages"}
    modules = [path for path in library.rglob("*.py") if path.relative_to(library).parts[0] not in left_out]
    yield "Python's standard library", modules
    if npm := shutil.which("npm"):
        yield "npm", [path for path in Path(npm).resolve().parents[1].rglob("*.js") if path.is_file()]


def growth(redactor, text):
    """The time for the text, over the time for its tenth."""

    def seconds(sample):
        return min(timeit.repeat(lambda: redactor.text(sample), timer=time.process_time, number=1, repeat=3))

    return seconds(text * 10) / seconds(text)


async def on_source_files(_bench):
    redactor = Redactor()
    for name, paths in source_files():
        texts = [path.read_text(errors="replace") for path in sorted(paths)]
        if not texts:
            continue
        changed = sum(redactor.text(text) != text for text in texts)
        share = f"{changed} of {len(texts)}, {changed / len(texts):.1%}"
        report(f"files of {name} that redaction changes", share)
        ratio = growth(redactor, "".join(texts)[:SMALL])
        report(f"redacting ten times as much of {name}", f"{ratio:.1f} times")
    worst = max(growth(redactor, unit * (SMALL // len(unit))) for unit in HARD_UNITS)
    report("redacting ten times as much text made to be slow, at worst", f"{worst:.1f} times")
