"""How quickly filters and searches answer on a large log."""

import os
import random
import re
import time
import uuid
from statistics import median

import httpx2

from benchmarks.bench import report
from mcp_hooks._util.json import to_json
from mcp_hooks.approvals.requests import ApprovalSubject
from mcp_hooks.events.callers import Caller

EVENTS = int(os.environ.get("BENCHMARK_EVENTS", "1000000"))
SECONDS_APART = 0.5
RARE = "C:\\Users\\Жанна\\отчёт.txt"
VERBS = ["Summarise", "List", "Compare", "Archive", "Check", "Export", "Count"]
PLACES = ["northern", "southern", "eastern", "western", "central"]
COLUMNS = "seq, id, type, time, logged_at, owner, project, tool, data"


def made_up_log(began):
    """The events of calls of 4 callers and 20 tools, 100 to a conversation, of which 1% are denied and 2% fail."""
    chance = random.Random(1)

    def new_id():
        return str(uuid.UUID(int=chance.getrandbits(128)))

    session, conversations = new_id(), {}
    for number in range(EVENTS // 2):
        if number % 400 == 0:
            conversations = {f"caller_{index}": new_id() for index in range(4)}
        caller, tool, luck = f"caller_{chance.randrange(4)}", f"tool_{chance.randrange(20)}", chance.random()
        text = f"{chance.choice(VERBS)} order {chance.randrange(10**6)} for the {chance.choice(PLACES)} warehouse."
        common = {"tool": tool, "conversation_id": conversations[caller], "call_id": new_id(), "session_id": session}
        # One project has half of the conversations, and one has only the very first.
        project = "/code/first" if number < 400 else f"/code/project_{max(0, number // 400 % 20 - 10)}"
        common |= {"project": project, "agent_id": "codex" if caller == "caller_0" else "claude-code"}
        request = common | {"source": "proxied", "arguments": {"text": RARE if number == 100 else text, "limit": 20}}
        outcome = common | {"decision": "denied" if luck < 0.01 else "allowed", "rule": "default", "duration_ms": 12}
        outcome |= {"is_error": True, "error": "It did not work."} if luck < 0.03 else {"is_error": False}
        ending = "tool_error" if luck < 0.01 else "tool_result"
        for seq, kind, data in ((2 * number + 1, "tool_call", request), (2 * number + 2, ending, outcome)):
            moment = began + seq * SECONDS_APART
            yield seq, new_id(), kind, moment, moment, caller, project, tool, to_json(data)


def load(tx, engine, began):
    """Write the log in bulk, which takes a fraction of the time that emitting it would."""
    cursor = tx._cursor  # noqa: SLF001 The store itself has no use for a bulk load.
    if engine == "sqlite":
        tx.run_sql("PRAGMA cache_size = -200000")
        cursor.executemany(f"INSERT INTO events ({COLUMNS}) VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)", made_up_log(began))
    else:
        with cursor.copy(f"COPY events ({COLUMNS}) FROM STDIN") as copy:
            for row in made_up_log(began):
                copy.write_row(row)
    tx.run("advance_log", count=EVENTS, now=time.time())


def questions(hooks, old_call, began):
    """By name, each question and whether it has any answer."""
    conversation, middle = old_call["conversation_id"], began + EVENTS * SECONDS_APART / 2
    filters = {
        "no filter": {},
        "caller": {"caller": "caller_1"},
        "conversation": {"conversation": conversation},
        "tool": {"tool": "tool_7"},
        "a glob of tools": {"tool": "tool_1*"},
        "decision": {"decision": "denied"},
        "failed": {"failed": True},
        "since": {"since": middle},
        "until": {"until": middle},
        "caller, tool and failed": {"caller": "caller_1", "tool": "tool_7", "failed": True},
        "caller, decision and time": {"caller": "caller_1", "decision": "allowed", "since": began, "until": middle},
        "a common word": {"search": "warehouse"},
        "a rare path": {"search": RARE.upper()},
        "the start of an id": {"search": old_call["id"][:8]},
        "a common word and a conversation": {"search": "warehouse", "conversation": conversation},
        "a common phrase, tool and failed": {"search": "northern warehouse", "tool": "tool_7", "failed": True},
    }
    without_answer = {
        "a word that is nowhere": {"search": "zeppelin"},
        "a tool and a caller that never met": {"tool": "tool_7", "caller": "nobody"},
    }
    asked = {
        f"calls: {name}": (lambda given=given: hooks.calls.list(**given), name in filters)
        for name, given in (filters | without_answer).items()
    }
    for name in ("a common word", "a rare path", "the start of an id"):
        asked[f"events: {name}"] = (lambda text=filters[name]["search"]: hooks.history.events(text=text), True)
    return asked


async def timed(ask):
    seconds = []
    for _ in range(3):
        start = time.perf_counter()
        answer = await ask()
        seconds.append(time.perf_counter() - start)
    return answer, f"{median(seconds):.3f} s"


async def calls_and_text(bench):
    began = time.time() - EVENTS * SECONDS_APART - 1
    project = bench.project()
    async with project.hooks(deliver=False) as hooks:
        engine = hooks.database.engine
        await hooks.database.write(lambda tx: load(tx, engine, began), wait=60)
        start = time.perf_counter()
        assert await hooks.indexer.catch_up(3600) == 0
        report(f"indexing {EVENTS:,} events", f"{EVENTS / (time.perf_counter() - start):,.0f} a second")
        if engine == "postgres":  # Autovacuum would have done this while a real log grew.
            await hooks.database.write(lambda tx: tx.run_sql("ANALYZE"), wait=60)
        [old_call], _ = await hooks.calls.list(limit=1, oldest_first=True)
        for name, (ask, has_answer) in questions(hooks, old_call, began).items():
            (page, cursor), taken = await timed(ask)
            assert bool(page) == has_answer and (len(page) == 100 or cursor is None), name
            report(name, taken)
        report("one call", (await timed(lambda: hooks.calls.get(old_call["id"])))[1])
        await console_pages(project, hooks, old_call)


async def console_pages(project, hooks, old_call):
    """Whole pages over HTTP, as a browser that has logged in gets them."""
    paths = [
        *(
            "",
            "?range=30d",
            "conversations",
            "conversations?cursor=2000",
            f"conversations/{old_call['conversation_id']}",
        ),
        *("calls", "calls?project=project_0", "calls?project=project_3", "calls?project=first", "calls?agent=codex"),
        *("calls?project=first&failed=1", "calls?project=project_0&q=warehouse", "events", "subscriptions", "dlq"),
    ]
    _, counts = await hooks.operations.conversations.list(limit=1)
    async with project.listening("console", "--port", "0") as server, httpx2.AsyncClient(timeout=60) as browser:
        await browser.get(re.search(r"http://\S+/login/\w+", server.stderr)[0])

        async def time_page(name, path, **headers):
            page, taken = await timed(lambda: browser.get(f"{server.url}/console/{path}", headers=headers))
            page.raise_for_status()
            report(name, taken)

        for path in paths:
            await time_page(f"/console/{path[:30]}, with {sum(counts.values()):,} conversations", path)
        old = "\n".join(f"    total += price_of(item_{number})" for number in range(3000))
        edits = [{"old_string": old, "new_string": old.replace(f"{number})", "x)")} for number in range(10)]
        asked = {"caller": Caller("local"), "tool": "Edit", "server": None}
        ids = [
            (await hooks.approvals.request(ApprovalSubject(shown_arguments=edit, identity=(edit,), **asked))).id
            for edit in edits
        ]
        await time_page("/console/approvals, with ten edits of 3,000 lines", "approvals")
        await time_page("its update, every two seconds", "approvals", **{"Shown-Items": " ".join(ids)})
