"""What the packs add to an agent's hook, in a repository of 20,000 files."""

import json
import time
from statistics import median

from benchmarks.bench import report
from tests.support.agent_reports import fire, shell
from tests.support.repositories import git, repository

FILES, TURNS = 20_000, 60
LINES = {
    "an ordinary line": "cd src && grep -rn total . | sort | head -20 && npm test -- --run 2>&1 | tail -5",
    "a line that needs a look at the changes": "git reset --hard",
    "a line that needs a look at every file": "git clean -fdx",
}


async def in_a_large_repository(bench):
    plain, packed = bench.project(subscribed=False), bench.project(subscribed=False)
    packed.configure(**json.loads(packed.path.read_text()), permissions={"packs": "*"})
    shop = repository(packed.folder / "shop")
    for number in range(FILES):
        (folder := shop / f"src/{number // 40}").mkdir(parents=True, exist_ok=True)
        (folder / f"{number}.py").write_text(str(number))
    time.sleep(1)  # Git reads a file again each time if it is no older than the index.
    git(shop, "add", "--all")
    git(shop, "commit", "-m", "Files")
    async with plain.hooks(deliver=False) as without, packed.hooks(deliver=False) as with_packs:
        for name, line in LINES.items():
            taken = {without: [], with_packs: []}
            for turn in range(TURNS):
                for hooks, seconds in taken.items():
                    start = time.perf_counter()
                    answer = await fire(hooks, shell(line, cwd=str(shop), tool_use_id=f"{name} {turn}"))
                    seconds.append(time.perf_counter() - start)
                    assert answer.action == "none", answer
            before, after = (median(seconds) * 1000 for seconds in taken.values())
            report(f"what all packs add to {name}", f"{after - before:.1f} ms, to {before:.1f} ms")
