"""JSON as this program writes it: compact, always valid, and with characters outside ASCII left as they are."""

import json
import re
from typing import Any

Json = dict[str, Any]

_strict = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"), allow_nan=False).encode
_lenient = json.JSONEncoder(ensure_ascii=False, separators=(",", ":")).encode
_STRING_OR_NON_NUMBER = re.compile(r'"(?:[^"\\]++|\\.)*+"|Infinity|NaN')
_AS_JSON = {"Infinity": "1e999", "NaN": "null"}


def to_json(value: Any) -> str:
    """Python reads `1e999` as infinity and would write that as `Infinity`, which is not JSON. This writes `1e999`."""
    try:
        return _strict(value)
    except ValueError:
        return _STRING_OR_NON_NUMBER.sub(lambda token: _AS_JSON.get(token[0], token[0]), _lenient(value))
