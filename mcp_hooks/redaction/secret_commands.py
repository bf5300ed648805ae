"""Finds what a shell line gives to a command that takes or stores a secret: on its input, or as an argument.

Every look from a command is bounded, and the search goes on after it, so the time is linear.
"""

import re
from collections.abc import Iterable, Iterator

from mcp_hooks.redaction import credential_files
from mcp_hooks.redaction.value_kinds import is_reference

Span = tuple[int, int]

_LONGEST_COMMAND = 2000
_GAP = r"[^\n|;&]{0,120}?"
_WORD = r"""(?:'[^']*+'|"(?:[^"\\]|\\.)*+"|\\.|[^\s'"\\|;&<>])++"""
_WORDS = re.compile(_WORD, re.DOTALL)
_REST_OF_COMMAND = re.compile(rf"(?:[ \t]++|\\\n|{_WORD})*+", re.DOTALL)

_STORES = re.compile(
    r"\b(?:gh|az|aws|gcloud|fly|flyctl|supabase|doppler|infisical|dotnet|sst|wrangler|modal|eas|firebase|kubectl|oc"
    rf"|docker|podman|databricks|drone|encore|nhost|replicate) {_GAP}"
    r"(?:secrets?[ :](?:set|put|create|add|update|versions add|put-secret)|create secret|put-parameter)\b"
    r"|\b(?:vault|bao) (?:kv put|kv patch|write)\b|\bpulumi config set(?=[^\n|;&]{0,200} --secret\b)"
    r"|\b(?:glab variable set|netlify env:set|vercel env add|ansible-vault encrypt_string)\b"
    r"|\bsecurity add-(?:generic|internet)-password\b"
)
_READS_SECRET = re.compile(
    r"--[\w-]{0,30}(?:password|passphrase|token|key|secret)-stdin\b|--with-(?:token|api-key|access-token)\b"
    r"|--(?:password|passphrase|token|key)-(?:fd[ =]0|file[ =](?:-|/dev/stdin))(?!\S)|-pass(?:in)? stdin\b"
    rf"|\bsudo (?:-\w+ ){{0,3}}-[kv]*S|\b(?:chpasswd|kinit|cryptsetup|secret-tool store|pass insert|keyring set)\b"
    rf"|\b(?:passwd|htpasswd|smbpasswd) {_GAP}-(?:-stdin|\w{{0,3}}[is])\b"
    rf"|\b(?:vault login|op signin)\b|{_STORES.pattern}"
)
_WRITES_FILE = re.compile(rf"(?:>>?[ ]?|\btee (?:-a )?)(?P<file>{_WORD})")
HINTS = (
    *("secret", "stdin", "--with-", "pass", "sudo ", "kinit", "crypt", "keyring", "vault ", "bao ", "op signin"),
    *("key-", "token-", "put-parameter", "glab ", " env"),
)
"""One of these is in every line that has such a command."""

_PRINTS = re.compile(rf"\b(?P<program>echo|printf)(?P<words>(?:[ ]++{_WORD})++)[ ]*+(?:\|[^\n|;&]*+)?\Z", re.DOTALL)
_HERE = re.compile(rf"""<<<[ ]*+(?P<string>{_WORD})|<<-?[ ]*+["'\\]?(?P<delimiter>\w+)""", re.DOTALL)
_REST_OF_LINE = re.compile(r"(?:\\\n|.)*+")
_LONE_WORD = re.compile(r"\n\t*+(\w++)(?![^\r\n)\"'])")
_ECHO_FLAG = re.compile(r"-[neE]+")
_VALUE_FLAG = re.compile(r"--(?:body|value|string-value|data|from-literal|secret-string)|-[bvw]")
_SWITCHES = ("--secret", "--path", "--masked", "--protected", "--force", "--stage")
_PAIR = re.compile(r"""["']?[\w.:-]+=""")
_TAKES_NAME_AND_VALUE = re.compile(r"(?!gh |az ).*(?:\bset|encrypt_string)")


def find_given_secrets(text: str, lowered: str) -> Iterator[Span]:
    if any(hint in lowered for hint in HINTS):
        position = 0
        while command := _STORES.search(text, position):
            rest = _REST_OF_COMMAND.match(text, command.end())
            position = rest.end() if rest else command.end()
            yield from _stored_values(text, command, position)
        yield from _inputs_of(text, _READS_SECRET.finditer(text))
    if ("echo " in text or "printf " in text or "<<" in text) and (">" in text or "tee " in text):
        redirects = _WRITES_FILE.finditer(text)
        to_credentials = (each for each in redirects if credential_files.is_credential_file(each["file"].strip("\"'")))
        for start, end in _inputs_of(text, to_credentials):
            yield from credential_files.find_values(text, start, end)


def _stored_values(text: str, command: re.Match[str], end: int) -> Iterator[Span]:
    previous, operands = "", int("encrypt_string" in command[0])  # Its value has no name before it.
    for word in _WORDS.finditer(text, command.end(), end):
        if word[0] == "\\\n":
            continue
        start, flag = word.start(), previous
        previous = "" if word[0] in _SWITCHES else word[0]
        if word[0].startswith("--") and "=" in word[0]:
            flag, previous = word[0].partition("=")[0], ""
            start += len(flag) + 1
        elif word[0].startswith("-"):
            continue
        is_operand = not flag.startswith("-")
        operands += is_operand
        if (is_operand or flag == "--from-literal") and (pair := _PAIR.match(text, start, word.end())):
            yield from _unquoted(text, pair.end(), word.end())
        elif _VALUE_FLAG.fullmatch(flag) or (is_operand and operands == 2 and _TAKES_NAME_AND_VALUE.match(command[0])):
            yield from _unquoted(text, start, word.end())


def _inputs_of(text: str, commands: Iterable[re.Match[str]]) -> Iterator[Span]:
    """What is printed into each command, and what a here-string or a here-document on its line holds."""
    previous_end = read_to = 0
    for command in commands:
        earliest, previous_end = max(previous_end, command.start() - _LONGEST_COMMAND), command.end()
        if printing := _PRINTS.search(text, earliest, command.start()):
            words = [
                word for word in _WORDS.finditer(text, *printing.span("words")) if not _ECHO_FLAG.fullmatch(word[0])
            ]
            has_format = printing["program"] == "printf" and len(words) > 1
            for word in words[has_format:]:
                yield from _unquoted(text, *word.span())
        if command.start() < read_to:
            continue
        line = _REST_OF_LINE.match(text, command.end())
        line_end = read_to = line.end() if line else command.end()
        for here in _HERE.finditer(text, max(earliest, text.rfind("\n", earliest, command.start())), line_end):
            if here["string"]:
                yield from _unquoted(text, *here.span("string"))
            elif read_to < len(text):
                ends = (each for each in _LONE_WORD.finditer(text, read_to) if each[1] == here["delimiter"])
                start, read_to = read_to + 1, next((each.start() for each in ends), len(text))
                yield start, read_to


def _unquoted(text: str, start: int, end: int) -> Iterator[Span]:
    """The word without its quotes, unless it only says where the secret comes from."""
    written = text[start:end]
    value = written.strip("\"'")
    if value and value != "-" and not is_reference(value) and not value.startswith(("@", "file://")):
        first = start + written.index(value)
        yield first, first + len(value)
