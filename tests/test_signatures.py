import json
import subprocess
import sys
import time
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mcp_hooks import VerificationError, verify
from mcp_hooks.signatures import AI_MEMORY, EVOKORE, SCHEMES, STANDARD, new_secret
from tests.support.project import SECRET

VECTORS = json.loads(Path(__file__).with_name("vectors.json").read_text())
BODY = b'{"event":"ping"}'


def signed(scheme, body=BODY, secret=SECRET, age=0):
    return scheme.headers([scheme.key(secret)], "id-1", str(int(time.time() - age)), body)


@pytest.mark.parametrize(
    ("scheme", "vector"),
    [
        (scheme, v)
        for name, scheme in [("evokore", EVOKORE), ("ai-memory", AI_MEMORY)]
        for v in VECTORS[name]["vectors"]
    ],
)
def test_the_older_formats_reproduce_their_systems_signatures(scheme, vector):
    headers = scheme.headers([scheme.key(vector["secret"])], "id", vector["timestamp"], vector["body"].encode())
    assert headers[scheme.signature_header] == vector["signature"]
    assert verify(vector["body"], headers, vector["secret"], tolerance=float("inf")) == json.loads(vector["body"])


@given(st.sampled_from(SCHEMES), st.dictionaries(st.text(), st.text()), st.text(min_size=1), st.data())
def test_what_is_signed_verifies_and_any_changed_byte_does_not(scheme, payload, text, data):
    secret, body = SECRET if scheme is STANDARD else text, json.dumps(payload, ensure_ascii=False).encode()
    headers = {name.upper(): value for name, value in signed(scheme, body, secret).items()}
    assert verify(body, headers, [new_secret(), secret]) == payload
    changed = bytearray(body)
    changed[data.draw(st.integers(0, len(body) - 1))] ^= data.draw(st.integers(1, 255))
    with pytest.raises(VerificationError, match="does not match"):
        verify(bytes(changed), headers, secret)


@given(st.sampled_from(SCHEMES), st.text(), st.text())
def test_any_header_text_is_a_verification_error(scheme, timestamp, signature):
    for time_header in (timestamp, str(int(time.time()))):
        with pytest.raises(VerificationError):
            verify(BODY, {scheme.time_header: time_header, scheme.signature_header: signature}, SECRET)


@pytest.mark.parametrize("scheme", SCHEMES)
@pytest.mark.parametrize("age", [400, -400])
def test_a_timestamp_too_far_in_either_direction_is_refused(scheme, age):
    with pytest.raises(VerificationError, match="300 s are allowed"):
        verify(BODY, signed(scheme, age=age), SECRET)


@pytest.mark.parametrize("scheme", [EVOKORE, AI_MEMORY])
def test_a_signature_without_a_timestamp_is_accepted_only_when_asked(scheme):
    headers = scheme.headers([scheme.key("s")], "id", None, BODY)
    assert verify(BODY, headers, "s", require_timestamp=False) == {"event": "ping"}
    with pytest.raises(VerificationError, match="Timestamp header is missing"):
        verify(BODY, headers, "s")


@pytest.mark.parametrize("secret", ["", None, []])
def test_an_empty_secret_verifies_nothing(secret):
    with pytest.raises(VerificationError, match="No secret"):
        verify(BODY, signed(EVOKORE, secret=""), secret)


def test_verifying_loads_neither_the_sdk_nor_pydantic():
    code = "import sys; from mcp_hooks import verify; print([m for m in ('mcp', 'pydantic') if m in sys.modules])"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout == "[]\n"
