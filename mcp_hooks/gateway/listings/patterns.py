"""Tells whether clients can compile a regular expression of a JSON Schema."""

import re
import warnings
from functools import lru_cache

_TOKEN = re.compile(r"\\[pPu]\{[^}]*\}|\\k<\w+>|\\c[A-Za-z]|\\.|\(\?<?.|\{\d+(?:,\d*)?\}|.", re.DOTALL)
_ESCAPABLE = set(r"^$\.*+?()[]{}|/" + "bBdDsSwWfnrtvxu0123456789")
_GROUP = re.compile(r"\(\?([:=!]|<.)")
_JAVASCRIPT_ONLY = re.compile(r"\\[pPu]\{[^}]*\}|\\k<\w+>|\\c[A-Za-z]")


@lru_cache(maxsize=1024)
def compiles_in_python(pattern: str) -> bool:
    with warnings.catch_warnings(action="ignore"):
        try:
            re.compile(pattern)
        except (re.error, OverflowError, RecursionError):
            return False
    return True


@lru_cache(maxsize=1024)
def compiles_in_javascript(pattern: str) -> bool:
    """Judge a pattern as JavaScript does with the `u` flag, which is the dialect of JSON Schema and of Ajv.

    The syntax that the two languages do not share is checked here, and the rest is left to Python's compiler.
    """
    as_python: list[str] = []
    in_class = after_quantifier = False
    for token in _TOKEN.findall(pattern):
        if _JAVASCRIPT_ONLY.fullmatch(token):
            token = "a" if token[1] in "pPk" else r"\x00"
        elif token[0] == "\\":
            if token[1:] not in _ESCAPABLE and not (in_class and token == r"\-"):
                return False
        elif in_class:
            in_class = not token.endswith("]")
            if not in_class and "".join(as_python[-2:]).endswith(("[", "[^")) and as_python[-1] != r"\[":
                token = "a" + token  # Python has no empty class.
        elif token == "[":
            in_class = True
        elif token in ("]", "{", "}") or (token == "+" and after_quantifier):
            return False
        elif token.startswith("(?"):
            if not _GROUP.fullmatch(token):
                return False
            if token in ("(?<=", "(?<!"):
                token = "(?:"  # Python wants a lookbehind to have a fixed width.
            elif token.startswith("(?<"):
                token = "(?P<" + token[3:]
        after_quantifier = not in_class and token[0] in "*+?{"
        as_python.append(token)
    return compiles_in_python("".join(as_python))
