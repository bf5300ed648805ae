"""Which names say that their value is a secret."""

import re
from collections.abc import Iterable
from functools import lru_cache
from typing import Any

from mcp_hooks.redaction import languages
from mcp_hooks.redaction.value_kinds import looks_random

WORDS = ("password", "passwd", "passphrase", "secret", "token", "key", "credential", "authorization", "cookie")
# Every built-in secret name contains a stem, so a text without one needs no closer look.
STEMS = ("pass", "pwd", "secret", "token", "key", "credential", "auth", "cookie")

# These abbreviations are also parts of other words, so they count only as a name's last word.
_ABBREVIATION = re.compile(
    r"(?:^|_)(?:(?:db|ftp|smtp|mail|ssh|pg|sql|root|admin|user|store|require|master|basic)?(?:pass|pwd|auth)"
    r"|pass_?(?:code|word|phrase))(?:_(?:\d+|header|value|hash|b64|base64|prod|dev))?\d*$"
)
_OTHER_MEANING = re.compile(
    r"(?:^|_)(?:(?:by|first|second|last|next|single|multi|one|two|render|low|high|proxy|fastcgi|uwsgi|tests?|did"
    r"|should|must|all)_pass|(?:no|use|has|is|needs|requires?|skip|always|enable|disable)_auth)$"
)
_WORD_BREAK = re.compile(r"[^A-Za-z0-9]+|(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])")
_NAMES_A_CREDENTIAL = re.compile(
    r"pass(?:word|wd|phrase)|secret|(?:token|credentials?|authorization|cookie)(?:_?\d+|_value)?$"
    r"|(?:api|access|auth|app|private|signing|encryption|license|master|account|client|subscription)_?keys?(?:_|$)"
    r"|(?:api|access|auth|bearer|refresh)_?token"
)
_DESCRIBES_A_CREDENTIAL = re.compile(
    r"_(?:file|path|dir|url|uri|endpoint|name|type|kind|field|label|prompt|length|len|size|count|prefix|re|regex"
    r"|id|pattern|env|var|policy|mode|format|error|message|mgr|manager|callback|required|ttl|timeout|expiry|stdin)$"
)
_FILE_PATH = re.compile(r"(?:[A-Za-z]:)?(?:[\w .~@=-]{0,100}+[/\\]){0,30}+[\w .@=-]{1,100}\.(?P<extension>\w{1,8})")
_FILE_EXTENSION = re.compile(
    r"(?i)[ct]sv|txt|md|log|jsonl?|ya?ml|toml|xml|html?|css|[jt]sx?|py|sql|pdf|docx?|xlsx?|pptx?|parquet|avro|png"
    r"|jpe?g|gif|svg|webp|mp[34]|wav|mov|zip|tar|t?gz|bin|pem"
)
_FOLDER = re.compile(r"(?:~|\.{1,2}|[A-Za-z]:)?[/\\][\w ./\\@~()-]{0,1000}|~")
_GENERATED_PART = re.compile(r"(?=[a-z0-9]*[A-Z])(?=[A-Z0-9]*[a-z])(?=[A-Za-z]*\d)[A-Za-z0-9]{16}")

# Struck out of a name before it is searched, so `max_tokens` stays while `keyword_api_key` does not.
_HARMLESS = re.compile(
    r"key(?:word|board|stroke|frame|note|press|code|down|up\b)|(?:mon|don|tur|hot|hoc|whis|joc)key\b"
    r"|\b(?:primary|foreign|sort|partition|project|issue)_?keys?\b"
    r"|\b(?:max|min|num|total|input|output|prompt|completion|budget|thinking|reasoning|cached)_?tokens\b"
    r"|\bmax_?token\b"
    r"|\bmax_?(?:new|output|completion)_?tokens\b|\btokens?_?(?:count|limit|budget|usage|used|type)\b|tokeniz"
    r"|secretar(?:y|ies|iat)"
)
# These names speak of a secret, or of a key in another sense, and hold none.
_IDENTIFIER = re.compile(
    r"_(?:names?|arns?|alias|labels?|type|prefix|cursor)$|(?:^|_)(?:id|name)_or_key$|(?:^|_)key_or_(?:id|name)$"
    r"|(?:^|_)(?:page|paging|pagination|next|prev|previous|continuation|continue|cursor|sync|skip|delta|starting)_token$"
    r"|^(?:next|next_?page|page)token$"
    r"|(?:^|_)(?:issue|project|parent|epic|space|ticket|board|cache|object|row|flag|idempotency|start|evaluated)_keys?$"
)
# These are as often an identifier as a secret. Vault's `secret_id` is a password, and that of AWS is a name.
_TWO_MEANINGS = re.compile(r"^(?:keys?|clave)$|_(?:ids?|file|path)$")


def is_header_name(name: str) -> bool:
    """Headers come as pairs of strings, which a list of plain words such as ["token", "user"] is not."""
    return re.fullmatch(r"(?i)\w+(-\w+)+|authorization|cookie", name[:100]) is not None


def words_of(name: str) -> str:
    """`dbPass`, `DB-PASS` and `db.pass` all become `db_pass`."""
    return _WORD_BREAK.sub("_", name).strip("_").lower()


def is_folder(value: str) -> bool:
    return bool(_FOLDER.fullmatch(value)) and not _GENERATED_PART.search(value)


def is_file_path(value: str) -> bool:
    """Base64 has slashes and tokens have dots, so a path needs an extension or a root, and no random part."""
    if len(value) > 1000 or _GENERATED_PART.search(value):
        return False
    if not (path := _FILE_PATH.fullmatch(value)):
        return is_folder(value) and value.count("/") + value.count("\\") > 1
    extension = path["extension"]
    in_folder = "/" in value or "\\" in value
    return bool(_FILE_EXTENSION.fullmatch(extension)) or (in_folder and extension.isalpha() and extension.islower())


def _is_random_text(value: Any) -> bool:
    return isinstance(value, str) and looks_random(value) and not is_file_path(value) and not value.startswith("arn:")


def _is_abbreviation(name: str) -> bool:
    words = words_of(name[-100:])
    return bool(_ABBREVIATION.search(words)) and not _OTHER_MEANING.search(words)


class SecretNames:
    """Decides whether a key or a variable's name says that its value is a secret."""

    def __init__(self, extra: Iterable[str] = (), allowed: Iterable[str] = ()) -> None:
        self._extra = [word.lower() for word in extra]
        self._allowed = {name.lower() for name in allowed}
        self.words = (*STEMS, *languages.SPELLINGS, *filter(None, self._extra))
        self.ascii_words = tuple(filter(str.isascii, self.words))
        self._cached = lru_cache(maxsize=4096)(self._decide)

    def is_secret(self, name: str) -> bool:
        return self._cached(name) if len(name) < 100 else self._decide(name)

    def hides(self, name: str, value: Any) -> bool:
        """Whether a mapping's value is masked. A name with two meanings is settled by its value."""
        if not self.is_secret(name):
            return False
        lowered = name.lower()
        if self._is_configured(lowered):
            return True
        if _TWO_MEANINGS.search(words_of(name[-100:])):
            return any(map(_is_random_text, value if isinstance(value, list) else [value]))
        if not isinstance(value, str):
            is_switch = value is None or isinstance(value, bool)
            return not (is_switch and lowered in ("auth", "pass", "pwd"))
        return not (lowered == "pwd" and is_folder(value))

    def is_credential(self, name: str) -> bool:
        """Whether a secret name is beyond doubt, as `api_key` is. In code, `key` and `tokens` seldom mean a secret."""
        if self._is_configured(name.lower()):
            return True
        last_part = name.rpartition(".")[2]
        words = words_of(name if last_part.lower() == "key" else last_part)
        if _DESCRIBES_A_CREDENTIAL.search(words):
            return False
        return (
            bool(_NAMES_A_CREDENTIAL.search(words)) or _is_abbreviation(name) or languages.names_a_secret(name.lower())
        )

    def _is_configured(self, lowered: str) -> bool:
        return any(word in lowered for word in self._extra)

    def _decide(self, name: str) -> bool:
        lowered = name.lower()
        if lowered in self._allowed:
            return False
        if self._is_configured(lowered):
            return True
        if _IDENTIFIER.search(words_of(name[-100:])):
            return False
        rest = _HARMLESS.sub(" ", lowered.replace("-", "_"))
        if any(word in rest for word in WORDS) or languages.names_a_secret(lowered) or lowered == "clave":
            return True
        return ("pass" in rest or "pwd" in rest or "auth" in rest) and _is_abbreviation(name)
