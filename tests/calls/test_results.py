"""`results.redact` and `results.record`."""

import json
from types import SimpleNamespace

import pytest
from mcp import MCPError

from mcp_hooks import config
from mcp_hooks._util.json import to_json
from mcp_hooks.calls.call import Call, Route
from mcp_hooks.calls.outcomes import AskedForInput, Returned, Threw
from mcp_hooks.calls.results import ResultRedactor, recorded_copy
from mcp_hooks.events.callers import Caller
from mcp_hooks.redaction.redactor import REDACTED, Redactor
from tests.support.project import call, plain, refusal, webhook

pytestmark = pytest.mark.anyio

KEY = "ghp_" + "a1B2c3D4e5F6" * 3
CALL = Call(
    tool="renamed",
    arguments={},
    shown_arguments={"password": "opensesame"},
    caller=Caller("a", "a"),
    conversation="c",
    route=Route(source="proxied", server="p", name_at_server="read"),
)


def text(words):
    return {"type": "text", "text": words}


@pytest.fixture
def redacted(project):
    project.configure(results={"redact": "p_*"})
    redactor = ResultRedactor(SimpleNamespace(current=config.load(project.path)))
    return lambda outcome: redactor.redacted(CALL, outcome)


async def test_every_part_is_masked_and_keeps_its_type_while_media_and_protocol_keys_stay(redacted):
    def result(secret, number):
        return {
            "content": [
                text(f"use {secret}"),
                text(f'{{\n  "n": 1.50,\n  "password": "{secret[:10]}",\n  "é": "\\u00e9"\n}}'),
                {"type": "resource", "resource": {"uri": "a://b", "text": secret}},
                {"type": "resource", "resource": {"uri": "a://b", "blob": KEY}},
                {"type": "image", "data": KEY},
            ],
            "structuredContent": {"rows": [secret], "credentials": {"pin": number, "set": True, "old": [secret]}},
            "_meta": {"progressToken": "p-1", "api_key": secret},
            "x-vendor": secret,
        }

    assert to_json((await redacted(Returned(result(KEY, 1234)))).result) == to_json(result(REDACTED, 0))


async def test_a_large_long_and_deep_result_is_not_cut(redacted):
    def result(secret):
        deep = secret
        for _ in range(80):
            deep = [deep]
        rows = {"rows": [*range(20_000), secret], "deep": deep}
        return {"content": [text("some words " * 100_000 + secret)], "structuredContent": rows}

    assert (await redacted(Returned(result(KEY)))).result == result(REDACTED)


async def test_a_question_is_masked_and_can_still_be_answered(redacted):
    def result(secret, **default):
        schema = {"type": "object", "properties": {"password": {"type": "string", **default}}}
        question = {"method": "elicitation/create", "params": {"message": f"Use {secret}?", "requestedSchema": schema}}
        return {"resultType": "input_required", "requestState": KEY, "inputRequests": {"api_key": question}}

    assert await redacted(AskedForInput(result(KEY, default="hunter22"))) == AskedForInput(result(REDACTED))


async def test_an_error_keeps_its_code_and_loses_its_secrets(redacted):
    answer = (await redacted(Threw(KEY, MCPError(-32050, KEY, {"password": "hunter22"})))).answer
    assert (answer.code, str(answer), answer.data) == (-32050, REDACTED, {"password": REDACTED})


async def test_a_result_that_cannot_be_masked_is_withheld(redacted):
    deep = KEY
    for _ in range(2000):
        deep = [deep]
    outcome = await redacted(Returned({"structuredContent": deep}))
    assert outcome == Threw("renamed ran, but its result is withheld, because its secrets could not be masked.")


@pytest.mark.parametrize("large", ["語" * 50_000, [{"token": n} for n in range(5000)]], ids=["text", "rows"])
def test_a_recorded_result_fits_in_16_kib_and_quotes_no_secret_argument(large):
    copy, was_cut = recorded_copy(CALL, {"content": [text("opensesame it is")], "structuredContent": large}, Redactor())
    assert was_cut
    assert 1000 < len(to_json(copy).encode()) <= 16 * 1024
    assert copy["content"] == [text(f"{REDACTED} it is")]


async def test_only_the_listed_tools_are_masked_and_recorded(project, receiver):
    results = {"redact": ["p_*"], "record": ["q_*"]}
    servers = {"p": plain(), "q": plain()}
    project.configure(servers=servers, results=results, webhooks=[webhook(receiver, ordered=True)])
    async with project.client() as client:
        assert json.loads(await call(client, "p_echo", note=KEY)) == {"note": REDACTED}
        assert KEY not in await refusal(client, "p_fail", note=KEY)
        with pytest.raises(MCPError, match="REDACTED"):
            await client.call_tool("p_throw", {"note": KEY})
        assert KEY in await call(client, "q_echo", note=KEY)
        assert len(await call(client, "q_size", bytes=100_000)) == 100_000
        await receiver.wait(4, "tool_result")
    masked, _, small, large = (post.data for post in receiver.of("tool_result"))
    assert "result" not in masked
    assert json.loads(small["result"]["content"][0]["text"]) == {"note": REDACTED}
    assert ("truncated" in small, large["truncated"]) == (False, True)
    assert 14_000 < len(to_json(large["result"])) <= 16 * 1024
    assert KEY.encode() not in project.stored_bytes()
