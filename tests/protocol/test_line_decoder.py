"""Small requests may pass a large line that is being decoded, and nothing else may."""

import asyncio
import json

import pytest

from mcp_hooks._util.json import encode_message
from mcp_hooks.protocol.line_decoder import LineDecoder

pytestmark = pytest.mark.anyio

LARGE = {"id": 1, "method": "large", "params": {"rows": [{"n": n, "half": n / 2} for n in range(200_000)]}}
SMALL, CANCEL = {"id": 2, "method": "small"}, {"method": "cancel"}


@pytest.mark.parametrize(
    ("sent", "may_overtake", "expected"),
    [
        ([LARGE, SMALL, CANCEL, SMALL], True, [SMALL, LARGE, CANCEL, SMALL]),
        ([LARGE, LARGE | {"id": 3}], True, [LARGE, LARGE | {"id": 3}]),
        ([LARGE, SMALL], False, [LARGE, SMALL]),
    ],
)
async def test_every_line_arrives_whole_and_only_requests_overtake(sent, may_overtake, expected):
    reader = asyncio.StreamReader()
    reader.feed_data("".join(json.dumps(each) + "\n" for each in sent).encode())
    reader.feed_eof()
    decoder = LineDecoder(reader, 32 << 20, may_overtake=may_overtake)
    assert [(await decoder.next()).message for _ in range(len(sent) + 1)] == [*expected, None]


@pytest.mark.parametrize("text", ["[1e999,-1e999]", '["\\ud83d","NaN"]', f"[{10**30},0.1]", "[" * 300 + "]" * 300])
def test_what_the_quick_encoder_cannot_write_is_still_written_as_it_came(text):
    assert encode_message(json.loads(text)).decode() == text
