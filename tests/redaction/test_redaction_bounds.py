"""Redaction of a large value does a bounded amount of work, and lets no secret through at the cut."""

import json

import pytest

from mcp_hooks.events.event import EventFactory
from mcp_hooks.events.models import ToolError
from mcp_hooks.redaction.bounds import STEPS
from mcp_hooks.redaction.redactor import REDACTED, Redactor

SECRET = "q7x9Kd81mZpa02LqwErt55Vb"


def failure(arguments, error="boom", redactor=None, tool="t", server=None):
    payload = ToolError(tool=tool, server=server, arguments=arguments, error=error, call_id="c", duration_ms=1)
    return EventFactory(redactor or Redactor()).built_in(payload)


@pytest.mark.parametrize(
    "large",
    [
        [{"id": n, "name": f"customer {n}"} for n in range(200_000)],
        [[["a", "b"] * 50] * 100] * 200,
        ["lorem ipsum " * 900] * 1000,
        {f"field {n}": "x" for n in range(300_000)},
        json.dumps([{"name": f"customer {n}"} for n in range(200_000)]),
    ],
    ids=["rows", "nested", "many texts", "many keys", "rows as text"],
)
def test_only_what_could_be_kept_is_searched_and_the_other_arguments_stay(large):
    redactor, searched = Redactor(), []
    find = redactor.finder.find
    redactor.finder.find = lambda text: searched.append(len(text)) or find(text)
    data = failure({"data": large, "command": "rm -r x", "password": SECRET}, redactor=redactor).data
    assert (len(searched) < 25_000, sum(searched) < 500_000) == (True, True)
    assert (data["truncated"], data["error"]) == (True, "boom")
    assert (data["arguments"]["command"], data["arguments"]["password"]) == ("rm -r x", REDACTED)


def test_a_value_that_fits_in_an_event_is_kept_whole():
    arguments = {"numbers": [0] * 120_000, "text": "x" * 10_000}
    assert failure(arguments).data["arguments"] == arguments


@pytest.mark.parametrize("template", ["ghp_S", "postgres://u:S@db", "password = 'a S b'"])
@pytest.mark.parametrize("copies", [1, 40])
def test_a_secret_that_a_cut_splits_does_not_get_through(template, copies):
    kept = len(failure({"texts": [" " * 400_000] * copies}).data["arguments"]["texts"][0])
    [margin] = [step.margin for step in STEPS if step.characters + 1 == kept]
    for cut in (kept, kept + margin):
        for before in (12, 24, 30):
            text = " " * (cut - before) + template.replace("S", SECRET) + " " * 400_000
            assert SECRET[:6] not in failure({"texts": [text] * copies}).text


def test_a_label_past_the_cut_and_json_that_the_cut_breaks_still_mask_their_values():
    labelled = {"value": SECRET} | {str(n): n for n in range(300_000)} | {"name": "API_KEY"}
    as_text = json.dumps([{"value": SECRET, "name": "API_KEY"}] * 20_000)
    assert SECRET not in failure({"variable": labelled}).text + failure({"body": as_text}).text


def test_an_error_cannot_quote_a_secret_from_the_part_that_was_left_out():
    rows = [{"id": n} for n in range(100_000)]
    assert failure({"rows": [*rows, {"password": SECRET}]}, f"{SECRET} is wrong").data["error"] == REDACTED


@pytest.mark.parametrize(
    ("tool", "server", "shown"), [("s3_get", "s3", "a"), ("get", "s3", "a"), ("vault_get", "vault", REDACTED)]
)
def test_a_key_can_be_allowed_for_some_tools_only(tool, server, shown):
    redactor = Redactor(allow_keys=["s3_*:ssh_key", "aws:key"])
    arguments = failure({"ssh_key": "a", "aws:key": "b", "token": "c"}, "", redactor, tool, server).data["arguments"]
    assert arguments == {"ssh_key": shown, "aws:key": "b", "token": REDACTED}


def test_a_path_under_key_stays_and_a_password_in_an_argument_list_goes():
    arguments = {"key": "reports/2026/q1.csv", "argv": ["redis-cli", "-a", "two words"], "b": ["mysql", "-pabc", "db"]}
    expected = arguments | {"argv": ["redis-cli", "-a", REDACTED], "b": ["mysql", f"-p{REDACTED}", "db"]}
    assert failure(arguments).data["arguments"] == expected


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
