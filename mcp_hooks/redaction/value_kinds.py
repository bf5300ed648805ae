"""Tells a secret from the other things that follow a secret's name: references, literals, types and expressions."""

import re

PLAIN_WORD = re.compile(r"[A-Za-z][a-z]{0,18}(?:-[a-z]{1,18})?\.{0,3}")

_REFERENCE = re.compile(
    r"""(?:(?i:bearer|basic|token)[ ])?(?:(?:
        \$(?:env:\w+|[A-Z_][A-Z0-9_]*+|[A-Za-z_]++\d?|\d)       # $NAME
      | \$?\{\{[^{}]*+\}\} | [$#]?\{[\w.\[\]()!]*+(?::?\?[^{}]*+|:-)?\}    # templates and ${NAME}
      | \$\([^()]*+\) | %\w++% | %(?:\(\w++\))?[srdv] | <%=[^%]*+%> | <[A-Za-z _-]++> | \[REDACTED[^\]]*+\]
    )[:/.-]?)++""",
    re.VERBOSE,
)
_LITERAL = re.compile(
    r"(?i)none|null|nil|nullptr|undefined|true|false|yes|no|on|off|nan|-?\d\d?|0x\w\w|required|optional|include|omit"
    r"|same-origin|inherit|str|string|bytes|int|bool|boolean|number|any|unknown|object|secretstr|read|write"
    r"|(?:basic|bearer|token)[ ]|\d{1,2}(?:\.\d{1,6}){4,12}"
)
_NAME = r"(?:[A-Z]?[a-z]{1,16}+|[A-Z]{1,16}(?![a-z]))"
_WORDS = re.compile(rf"(?:[\W_]*+(?:(?i:sha|utf-?|base|md|x|v|ipv|int|oauth|p|ed|pkcs)\d{{1,5}}+|{_NAME}))*+[\W_]*+")
_CASE_CHANGE = re.compile(r"[a-z][A-Z]")
_LETTER_MEETS_DIGIT = re.compile(r"(?<=[A-Za-z])\d|(?<=\d)[A-Za-z]")
_NOT_IN_TOKENS = re.compile(r"[\s()\[\]<>{}]")
_UNBROKEN = re.compile(r"[A-Za-z0-9]{17}")
_VARIABLE = re.compile(
    r"(?i:.*(?:pass|pwd|secret|token|key|cred|auth|cookie).*)|\w{1,2}|value|val|data|text|input|result|other|arg"
    r"|_*[a-z]+(?:_[a-z]+|[A-Z][a-z]+)+|[A-Z]+(?:_[A-Z]+)+"
)

_OPENER = re.compile(r"[$<>]\(|`|\$\{[\s|]")
_CLOSERS = {"(": ")", "`": "`"}
# With no quoting, nesting, comment or `case` inside, a substitution is certain to end at its first closer.
_SIMPLE_THEN_TEXT = re.compile(r"(?:\$\((?:(?!case)[\w ./=+%:~-])*+\)|`[\w ./=+%:~-]*+`)(?P<text>[\w+/=.@!-]++)")


def is_reference(value: str) -> bool:
    """Whether the value only says where the secret comes from, as `$TOKEN` and `{{ token }}` do."""
    return len(value) < 200 and _REFERENCE.fullmatch(value) is not None


def is_literal(value: str) -> bool:
    """Whether the value is a keyword, a switch, a small number, an object identifier or a type."""
    return _LITERAL.fullmatch(value) is not None


def is_made_of_words(value: str) -> bool:
    """Names in code are words. Most secrets have digits in them, or change case too often to be words."""
    value = value[:200]
    return bool(_WORDS.fullmatch(value)) and len(_CASE_CHANGE.findall(value)) <= 1 + len(value) // 6


def looks_generated(value: str) -> bool:
    """Whether the value looks like a secret even when its name leaves doubt."""
    value = value[:200]
    if len(value) < 7 or _NOT_IN_TOKENS.search(value) or is_made_of_words(value):
        return False
    return bool(_UNBROKEN.search(value)) or (any(map(str.isalpha, value)) and any(map(str.isdigit, value)))


def looks_random(value: str) -> bool:
    """Stricter than `looks_generated`: words and numbers with separators, as in `user:42:cart`, are not random."""
    value = value[:200]
    if len(value) < 8 or any(map(str.isspace, value)):
        return False
    parts = re.findall(r"[A-Za-z0-9]+", value)
    changes = [len(_LETTER_MEETS_DIGIT.findall(part)) for part in parts]
    return sum(changes) >= 4 or any(
        (len(part) >= 7 and count >= 2) or (len(part) >= 16 and not is_made_of_words(part))
        for part, count in zip(parts, changes, strict=True)
    )


def sounds_like_a_variable(word: str) -> bool:
    return _VARIABLE.fullmatch(word[:100]) is not None


def holds_substitution(text: str) -> bool:
    return "`" in text or _OPENER.search(text) is not None


def split_at_substitution(text: str, start: int, end: int, last_closers: dict[str, int]) -> tuple[int, int]:
    """The part of `text[start:end]` that must stay visible, which is empty if there is no command in it.

    `last_closers` has the last position of each closing character: an opener that is never closed runs nothing.
    """
    # The span may stop between the two characters of an opener.
    for opener in _OPENER.finditer(text, start, end + 2):
        closer = _CLOSERS.get(opener[0][-1], "}")
        if opener.start() >= end:
            break
        if last_closers[closer] >= opener.end():
            simple = _SIMPLE_THEN_TEXT.fullmatch(text, opener.start(), end)
            return opener.start(), simple.start("text") if simple else end
    return end, end
