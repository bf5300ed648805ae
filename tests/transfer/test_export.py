"""`mcp-hooks export`. Most tests call its function in a thread, since a command's start costs more than they do."""

import asyncio
import csv
import json
import signal
import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest

from mcp_hooks import config
from mcp_hooks._util import times
from mcp_hooks._util.errors import HooksError
from mcp_hooks.cli.calls import calls as calls_command
from mcp_hooks.cli.export import export as export_command
from mcp_hooks.transfer import source
from mcp_hooks.transfer.export import export, spreadsheet_cell
from mcp_hooks.transfer.records import CALL_COLUMNS
from mcp_hooks.transfer.selection import Filters
from tests.support.logs import call_events, event, no_progress, publish
from tests.support.project import COMMAND, SECRET, plain, webhook

pytestmark = pytest.mark.anyio

NOT_EXPORTED = {"cwd", "kind", "subagent", "paths", "is_cut", "short_conversation_id", "progress", "match"}


async def exported(project, name, progress=no_progress, replace=True, **filters):
    path = project.folder / name
    await asyncio.to_thread(export, config.load(project.path), str(path), Filters(**filters), progress, replace=replace)
    return path


def json_lines(path):
    return [json.loads(line) for line in path.read_text("utf-8").splitlines()]


def csv_rows(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def query(path, sql):
    with closing(sqlite3.connect(path)) as database:
        return [row[0] if len(row) == 1 else row for row in database.execute(sql)]


def leftovers(project):
    return [path.name for path in project.folder.iterdir() if "out" in path.name or "unfinished" in path.name]


async def logged(project, events):
    async with project.hooks(deliver=False) as hooks:
        await publish(hooks, events)


def test_export_takes_every_filter_of_calls():
    filters = {option.name for option in calls_command.params} - {"call_id", "limit", "cursor", "as_json"}
    assert {option.name for option in export_command.params} == filters | {"file", "force"}


def test_no_other_command_pays_for_importing_exports_or_progress_bars():
    heavy = ["sqlite_utils", "rich.progress", "mcp_hooks.transfer", "mcp_hooks.store.bulk"]
    code = f"import sys, mcp_hooks.cli.group, mcp_hooks.runtime; print(list(sys.modules.keys() & {heavy}))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "[]\n"


async def test_each_filter_chooses_the_same_calls_in_every_format(project_on_each_engine):
    project, events = project_on_each_engine, []
    for n in range(90):
        outcome = {"decision": "denied"} if n % 7 == 0 else {"is_error": True, "error": "Broke"} if n % 5 == 0 else {}
        pair = call_events(f"tool_{n % 3}", f"caller_{n % 2}", f"{n % 4}-talk", {"text": f"Größe {n}"}, **outcome)
        events += [*pair, event("test.tick", None, n=n)]
    events.append(events.pop(1))  # The first call ends after all the others.
    for place, each in enumerate(events):
        each.time = times.now() - 1000 + place
    await logged(project, events)
    early, late = events[50].time - 0.5, events[200].time - 0.5
    choices = [
        *({"caller": "caller_1"}, {"conversation": "2"}, {"tool": "*_1"}, {"tool": "tool_*"}),
        *({"decision": "denied"}, {"failed": True}, {"search": "GRÖSSE 1"}, {"search": "broke"}, {"caller": "nobody"}),
        {"tool": "tool_1", "since": early, "until": late},
    ]
    sizes = []
    for filters in choices:
        # The export comes first, so that it has to build the index of calls itself.
        rows = csv_rows(await exported(project, "out.csv", **filters))
        async with project.hooks(deliver=False) as hooks:
            views, _ = await hooks.calls.list(oldest_first=True, **filters)
        ids = [view["id"] for view in views]
        own_events = [each.id for each in events if each.data.get("call_id") in ids]
        assert [row["id"] for row in rows] == ids
        assert [line["id"] for line in json_lines(await exported(project, "out.jsonl", **filters))] == own_events
        sizes.append(len(ids))
        for row, view in zip(rows, views, strict=True):
            assert json.loads(row.pop("arguments")) == view.pop("arguments")
            exported_fields = {name: value for name, value in view.items() if name not in NOT_EXPORTED}
            assert row == {name: "" if value is None else str(value) for name, value in exported_fields.items()}
    assert sizes[0] == 45 and sizes.count(0) == 1
    database = await exported(project, "out.db", **filters)
    assert query(database, "SELECT id FROM calls ORDER BY started_at") == ids
    assert query(database, "SELECT id FROM events ORDER BY position") == own_events

    in_time = [each.id for each in events if early <= each.time <= late]
    assert [line["id"] for line in json_lines(await exported(project, "out.jsonl", since=early, until=late))] == in_time
    database = await exported(project, "out.db", since=events[51].time - 0.5, until=late)
    assert query(database, "SELECT id FROM events ORDER BY position") == in_time[1:]
    assert query(database, "PRAGMA foreign_key_check") == []
    await logged(project, call_events(conversation="2-other"))
    with pytest.raises(HooksError, match="Several conversations"):
        await exported(project, "out.csv", conversation="2")


async def test_an_agent_s_calls_are_chosen_by_project_agent_and_either_name_of_a_tool(project):
    events = []
    for folder, agent in [("shop", "claude-code"), ("shop", "codex"), ("blog", "codex")]:
        request, outcome = call_events("mcp__github__get_issue", conversation=folder + agent)
        request = event("tool_call", **request.data | {"source": "agent", "agent_id": agent})
        request.project = str(project.folder / folder)
        events += [request, outcome]
    await logged(project, events)
    for filters, count in [("--project ./shop", 2), ("--project shop --agent codex", 1), ("--tool mcp__github__*", 3)]:
        assert (await project.run("export", "out.csv", "--force", *filters.split())).returncode == 0
        rows = csv_rows(project.folder / "out.csv")
        assert [(row["tool"], row["called_as"]) for row in rows] == [("get_issue", "mcp__github__get_issue")] * count
    assert len(csv_rows(await exported(project, "out.csv", tool="get_*"))) == 3


async def test_a_real_session_exports_with_its_approval_and_without_any_secret(project, receiver):
    hidden = ["header-value-123", "url-password-456", "argument-password-789", "path-token-012", SECRET]
    audit = webhook(receiver, headers={"X-Key": hidden[0]}, url=f"{receiver.url}?password={hidden[1]}")
    rules = {"p_mark": "require_approval"}
    project.configure(
        servers={"p": plain()}, webhooks=[audit], permissions={"rules": rules}, approvals={"wait_seconds": 0}
    )
    async with project.start("serve") as server:
        await server.initialize()
        made = await server.call("memory_subscribe", url=f"{receiver.url}/{hidden[3]}", events="tool_call")
        hidden.append(made["result"]["structuredContent"]["secret"])
        await server.call("p_echo", text="first line\nlighthouse \0 \ud83d \u2028 世界")
        await server.call("p_mark", mark="marked", password=hidden[2])
        [digest] = query(project.database, "SELECT digest FROM approvals")
        async with project.hooks(deliver=False) as hooks:
            [request] = await hooks.approvals.pending()
            await hooks.approvals.decide(request["id"], approve=True, by="ann", reason=f"It signs with {SECRET}")
        await server.call("p_mark", mark="marked", password=hidden[2])
        done = await project.run("export", "out.db")
    assert done.returncode == 0 and "4 calls" in done.stdout and "1 approval." in done.stdout, done.stderr

    database = project.folder / "out.db"
    files = [database, await exported(project, "out.csv"), await exported(project, "out.jsonl")]
    hidden += query(project.database, "SELECT endpoint FROM subscriptions WHERE kind = 'tool'")
    hidden.append(digest)
    for file in files:
        assert [secret for secret in hidden if secret.encode() in file.read_bytes()] == [], file.name
        assert file.stat().st_mode & 0o777 == 0o600
    assert "arguments" not in query(database, "SELECT name FROM pragma_table_info('approvals')")

    joined = "SELECT decision, decided_by FROM calls JOIN approvals ON approvals.id = approval_id ORDER BY started_at"
    assert query(database, joined) == [("waiting", "ann"), ("approved", "ann")]
    assert sorted(query(database, """SELECT "table" FROM pragma_foreign_key_list('events')""")) == [
        "approvals",
        "calls",
    ]
    assert query(database, "PRAGMA foreign_key_check") == [] and query(database, "PRAGMA integrity_check") == ["ok"]
    assert query(database, "SELECT tool FROM calls_fts('lighthouse')") == ["p_echo"]
    assert query(database, "SELECT event FROM events_fts('lighthouse')") == ["tool_call"]

    text = "first line\nlighthouse \0 ? \u2028 世界"
    assert [json.loads(row["arguments"]) for row in csv_rows(files[1])][1] == {"text": text}
    assert {"text": text} in [line["data"].get("arguments") for line in json_lines(files[2])]
    approved = json_lines(await exported(project, "out.jsonl", decision="approved"))
    assert [line["event"] for line in approved] == [
        "approval_requested",
        "tool_call",
        "approval_granted",
        "tool_result",
    ]


async def test_cells_stay_text_in_a_spreadsheet(project):
    formulas = ["=1+1", "+1", "-1", "@SUM(A1)", "\t=1", "\r=1", "\n=1", "  =1", "\uff1d1"]
    others = ['a,"b"\r\n=c', "Grüße 世界", "nul \0"]
    await logged(project, [each for text in formulas + others for each in call_events(text, error=text)])
    file = await exported(project, "out.csv")
    assert file.read_bytes().startswith(b"\xef\xbb\xbfid,")
    rows = csv_rows(file)
    wanted = [f"'{text}" for text in formulas] + [text.replace("\0", "\ufffd") for text in others]
    assert [row["tool"] for row in rows] == [row["error"] for row in rows] == wanted
    assert list(rows[0]) == list(CALL_COLUMNS) and rows[0]["duration_ms"] == "3"
    for long in ("x" * 40_000, "x" + "🙂" * 20_000):
        cell = spreadsheet_cell(long)
        assert cell.endswith("…") and long.startswith(cell[:-1]) and 31_000 < len(cell.encode("utf-16")) / 2 < 32_767


async def test_a_file_that_should_not_be_written_is_refused_with_the_reason(project):
    with pytest.raises(HooksError, match="no mcp-hooks database"):
        await exported(project, "out.csv")
    assert not project.database.exists()
    await logged(project, call_events())
    (project.folder / "link.db").symlink_to(project.database)
    (project.folder / "folder.csv").mkdir()
    (project.folder / "open.db-wal").touch()
    (kept := project.folder / "kept.csv").write_text("mine")
    refusals = {
        "out.xlsx": "must end in .jsonl",
        "link.db": "is the database",
        str(project.database): "is the database",
        f"{project.database}.key": "is the database",
        "folder.csv": "not a plain file",
        "absent/out.csv": "no folder",
        "open.db": "is open",
        "n" * 300 + ".csv": "too long",
    }
    for name, reason in refusals.items():
        with pytest.raises(HooksError, match=reason):
            await exported(project, name)
    with pytest.raises(HooksError, match="--force"):
        await exported(project, "kept.csv", replace=False)
    assert kept.read_text() == "mine" and leftovers(project) == []
    assert len(csv_rows(await exported(project, "kept.csv"))) == 1

    def another_export_ends_first(description, total):
        (project.folder / "raced.jsonl").write_text("theirs")
        return int

    with pytest.raises(HooksError, match="Another process made"):
        await exported(project, "raced.jsonl", another_export_ends_first, replace=False)
    assert (project.folder / "raced.jsonl").read_text() == "theirs"


@pytest.mark.slow
async def test_a_full_disk_or_a_signal_leaves_no_file(project):
    await logged(project, [each for _ in range(150) for each in call_events(arguments={"text": "word " * 400})])
    await exported(project, "whole.csv")
    # A limit on the size of files fails a write as a full disk does.
    limit = "import os, resource, sys; resource.setrlimit(resource.RLIMIT_FSIZE, (150_000, 150_000))"
    limited = f"{limit}; os.execv(sys.argv[1], sys.argv[1:])"
    # This process stops itself in the middle of its file.
    stopping = (
        "import signal, mcp_hooks.cli, mcp_hooks.transfer.records as records; "
        f"records.event_record = lambda event: signal.raise_signal({signal.SIGTERM:d}); mcp_hooks.cli.main()"
    )

    async def failure(*arguments):
        async with project.start("-c", *arguments, program=sys.executable) as command:
            assert await command.exited() == 1 and "Traceback" not in command.stderr
            return command.stderr

    errors = await asyncio.gather(
        failure(limited, COMMAND, "export", "out.jsonl"),
        failure(limited, COMMAND, "export", "out.db"),
        failure(stopping, "export", "stopped-out.db"),
    )
    assert "out.jsonl cannot be written" in errors[0] and "out.db cannot be written" in errors[1]
    assert "Aborted" in errors[2] and leftovers(project) == []


async def test_an_export_is_one_snapshot_and_takes_in_spilled_events_first(project_on_each_engine):
    project, loop = project_on_each_engine, asyncio.get_running_loop()
    async with project.hooks(deliver=False) as hooks:
        await publish(hooks, call_events("logged"))
    assert hooks.spill.append(call_events("spilled"))

    def write_at_each_step(description, total):
        if description != "Indexing calls":
            asyncio.run_coroutine_threadsafe(logged(project, call_events("later")), loop).result()
        return int

    database = await exported(project, "out.db", write_at_each_step)
    assert query(database, "SELECT tool FROM calls ORDER BY started_at") == ["logged", "spilled"]
    assert query(database, "SELECT count(call_id), count(*) FROM events") == [(4, 4)]


async def test_calls_are_not_exported_from_an_index_that_cannot_catch_up(project, monkeypatch):
    monkeypatch.setattr(source, "_MOST_FRUITLESS_TURNS", 1)
    await logged(project, call_events())
    with project.sqlite() as database:
        database.execute("BEGIN IMMEDIATE")
        assert len(json_lines(await exported(project, "all.jsonl"))) == 2
        with pytest.raises(HooksError, match="2 events behind"):
            await exported(project, "out.csv")
    assert leftovers(project) == []


@pytest.mark.slow
async def test_a_time_range_that_is_the_wrong_way_round_is_refused(project):
    done = await project.run("export", "out.csv", "--since", "1h", "--until", "2h")
    assert (done.returncode, "--since is later than --until" in done.stderr) == (2, True), done.stderr
    assert not (project.folder / "out.csv").exists()
