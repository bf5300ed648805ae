"""The quick ways to read, write and name things give what the plain ways would."""

import asyncio
import json
import os
import subprocess
import sys
import uuid
from uuid import uuid4

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from mcp_hooks._util import json_bytes
from mcp_hooks._util.json_text import to_json
from mcp_hooks.protocol import outbox
from mcp_hooks.redaction.redactor import REDACTED, Redactor
from tests.support import DEADLINE

TEXTS = st.text(st.characters(exclude_categories=()), max_size=8) | st.sampled_from(["NaN", "1e-7,", "\ud83d"])
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers(-(10**40), 10**40) | st.floats() | TEXTS,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(TEXTS, inner, max_size=3),
    max_leaves=6,
)
PIECES = [
    *(b"[", b"]", b"{", b"}", b",", b'"k":', b'"', b" ", b"\n", b"\x00", b"\xff", b"\xef\xbb\xbf", b"\xed\xa0\xbd"),
    *(b"0", b"1", b"-", b".", b"e", b"999", b"12345678901234567890", b"NaN", b"Infinity", b"\\ud83d", b"\\ude00"),
]
seeded = settings(derandomize=True, database=None, deadline=None, max_examples=200)


def reading(parse, data):
    """`repr` tells 1 from 1.0 and 0.0 from -0.0, shows the keys' order, and makes NaN equal to itself."""
    try:
        return repr(parse(data))
    except ValueError:
        return "refused"


@seeded
@given(VALUES.map(lambda value: json.dumps(value).encode()) | st.lists(st.sampled_from(PIECES)).map(b"".join))
@example(b'{"a":1,"b":2,"a":3}')
@example(b"[-0,-0.0,1E2,1e999,-1e999,1e-999,0.1000000000000000055511151231257827,2.2250738585072011e-308]")
@example(b"[" * 300 + b"]" * 300)
@example(b"9" * 4300)
@example(b"9" * 4301)
def test_a_line_is_read_as_the_standard_library_reads_it(data):
    assert reading(json_bytes.decode, data) == reading(lambda raw: json.loads(raw.decode(errors="replace")), data)


@seeded
@given(VALUES)
def test_an_event_has_the_bytes_that_the_standard_library_writes(value):
    assert json_bytes.encode_event(value) == to_json(value).encode(errors="replace")


def test_an_events_numbers_keep_their_form_at_every_size():
    for number in [
        sign * digits * 10.0**power for power in range(-323, 308) for digits in (1, 1.25) for sign in (1, -1)
    ]:
        for value in (number, [number], {"n": number}, [number, 1]):
            assert json_bytes.encode_event(value).decode() == to_json(value)


def test_ids_are_distinct_uuids_of_version_4():
    ids = [str(uuid4()) for _ in range(1000)]
    assert len(set(ids)) == 1000
    assert ids == [str(uuid.UUID(each, version=4)) for each in ids]


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_forked_process_does_not_repeat_its_parents_ids():
    program = "import os; from uuid import uuid4; str(uuid4()); os.fork(); os.write(1, str(uuid4()).encode() + b' ')"
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, timeout=DEADLINE)
    assert len(set(done.stdout.split())) == 2


def test_a_key_that_was_clean_is_still_masked_in_an_answer_that_quotes_it_as_a_secret():
    redactor = Redactor()
    assert redactor.begin().value({"tangerine": 1}) == {"tangerine": 1}
    redaction = redactor.begin()
    redaction.value({"password": "tangerine"})
    assert redaction.answer({"tangerine": 1}) == {REDACTED: 1}


def test_a_key_that_a_gentler_search_left_alone_is_still_masked_by_the_full_one():
    redactor, key = Redactor(), "password=hunter22"
    assert redactor.begin(known_only=True).value({key: None}).keys() == {key}
    assert redactor.text(key) == f"password={REDACTED}"


def test_a_name_that_was_clean_is_masked_once_it_is_learnt_as_a_secret():
    redactor = Redactor(allow_keys=["echo:token"])
    redactors = [redactor, redactor.for_tool("echo", None)]
    assert [each.text("tangerine") for each in redactors] == ["tangerine"] * 2
    redactor.learn("tangerine")
    assert [each.text("tangerine") for each in redactors] == [REDACTED] * 2


def test_the_clean_names_that_a_redactor_remembers_are_bounded():
    redactor = Redactor()
    redactor.begin().value({f"column {n}": n for n in range(10_000)} | {"long " * 20: 0})
    assert 0 < len(redactor.clean_names) <= 4096
    assert max(map(len, redactor.clean_names)) < 20


class NarrowWriter:
    """Takes only as many bytes as the test has made room for."""

    def __init__(self, room):
        self.room, self.writes = room, []

    def write(self, data):
        taken = bytes(data[: self.room])
        self.room -= len(taken)
        self.writes += [taken] if taken else []
        return len(taken)

    async def wait_for_room(self):
        await asyncio.sleep(0)


@pytest.mark.anyio
async def test_lines_of_a_burst_share_a_write_and_each_knows_how_much_of_it_went(monkeypatch):
    monkeypatch.setattr(outbox, "_BURST_SECONDS", DEADLINE)
    writer = NarrowWriter(room=10)
    box = outbox.Outbox(writer, lambda: None)
    one, two, three, four = (box.put(line) for line in (b"one\n", b"two\n", b"three\n", b"four\n"))
    assert writer.writes == [b"one\n"]
    await asyncio.sleep(0)
    assert [line.written for line in (one, two, three, four)] == [4, 4, 2, 0]
    box.withdraw(four)
    writer.room = 100
    await asyncio.wait_for(box.wait_until_empty(), DEADLINE)
    box.put(b"last\n")
    await box.close()
    assert writer.writes == [b"one\n", b"two\nth", b"ree\n", b"last\n"]
