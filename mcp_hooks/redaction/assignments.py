"""Reads the value that is assigned to a secret's name, and decides which part of it, if any, is a secret."""

import re
from dataclasses import dataclass

from mcp_hooks.redaction.secret_names import is_file_path, is_folder, is_header_name
from mcp_hooks.redaction.value_kinds import (
    PLAIN_WORD,
    is_literal,
    is_made_of_words,
    is_reference,
    looks_generated,
    looks_random,
    sounds_like_a_variable,
)

Span = tuple[int, int]

_QUOTED = re.compile(
    r"""(?:[bfru]{0,2}|[@$NL]|(?:\[\]byte|String::from|SecretStr|Some|new[ ]String)\()"""
    r"""(?:"{3}(.{0,8192}?)"{3}|'{3}(.{0,8192}?)'{3}|"((?:[^"\\]|\\.)*+)"|'((?:[^']++|'')*+)'"""
    r"""|\\{1,7}"((?:[^\\"]|\\++(?!"))*+)|["'](\S*))""",
    re.DOTALL,
)
_IN_BACKTICKS = re.compile(r"`([\w-]{12,200}+)`")
_CLOSING_QUOTE = re.compile(r"""["'](?:[\s),;+|]|\Z)""")
_SCHEME = re.compile(r"(?i:bearer|basic|token|digest)[ ]{1,8}+(?=[^\s=])")
_ANY_SCHEME = re.compile(r"""[A-Za-z][A-Za-z-]{1,11}[ ]{1,8}+(?=[^\s"'-])""")
# A separator ends a value when another field or a command follows it.
_BARE = re.compile(
    r"""(?:[^\s&;|,"']|,(?![\w.-]{1,64}=)|[&;|](?![\w.%-]{1,64}=|[\s&|"']|[a-z./]{2,40}+(?:\s|\Z)|\Z))++"""
)
_BARE_IN_JSON = re.compile(r"[^\s,}\]]++")
_REST_OF_HEADER = re.compile(r"""[^\r\n"']++""")
_WORDS_TO_LINE_END = re.compile(r"(?:[^\s;|&]|[;|&](?=\w)|[ ]++(?=[^\s#;|&]))++")
_ELEMENT = re.compile(r"([^<>]{1,8192}+)</")
_YAML_BLOCK = re.compile(r"[|>][+-]?\r?\n(?P<indent>[ ]++)(.*(?:\n(?P=indent).*)*)")
_LINE_END = re.compile(r"""[ \t]{0,8}(?:[\r\n"'#]|\Z)""")
_BRACKET = re.compile(r""""(?:[^"\\]|\\.)*+"?|[\[\]{}]""", re.DOTALL)
_LITERAL_CONTAINER = re.compile(r"""[\[{]\s{0,40}\\?["']""")
_STRING = re.compile(r"""["']([^"'\s]{7,200}+)\\?["']""")
_SHELL_DEFAULT = re.compile(r"""["']?\$\{\w{1,64}+:?[-=]([^{}$"']{1,512}+)\}""")
_TEMPLATE = re.compile(r"\$?\{\{|\$\(|`|<%|<[A-Za-z _-]{1,40}>|!(?:Ref|Sub|GetAtt|vault|secret)\b")
_EXPRESSION = re.compile(
    r"[!&*@$:+-]{0,2}[A-Za-z_](?:[\w$]|\??\.|->|::){0,80}+(?:!?[(\[]|<\w|\{)|[(\[{]|/[\^\[(\\]|\.\.\.|\d\*"
    r"|(?:lambda|await|new|not|typeof|function|async|yield)[ :]"
)
_REFERENCE_IN_CODE = re.compile(r"[!&*@$:+-]{0,2}[A-Za-z_](?:[\w$]|\??\.|->|::){0,100}+[!?]?")
_MEMBER = re.compile(r"\w(?:\??\.|->|::)[A-Za-z_]")
_OPENS_BLOCK = re.compile(r"""["']:\r?\n""")  # As in `if kind == "auth":`.
_USER_AND_PASSWORD = re.compile(r"""\((["'])[^"'\n]{0,128}+\1,[ ]?(["'])(?P<password>[^"'\n]{1,512}+)\2\)""")
_DIGITS = re.compile(r"\d++(?![a-z])")
_NUMBERED_NAME = re.compile(r"[a-z]{1,3}\d|\w+_[a-z]*\d|(?:key|token|value)\d")
_TITLE = re.compile(r"[A-Z][a-z]")
_OPERATOR = re.compile(r"[ ](?:[-+*/%?|&<>=!]|(?:if|or|and|in|is|as|for)\b)")
_DECLARATION = re.compile(r"(?:\b(?:const|let|var|val|final|local|my|mut|[Ss]tring|auto)[ ]|[$@>,(][ ]?)\Z")
_PROSE = re.compile(r"(?:The|An?|This|If|Optional|Your|Used?|Whether)[ ]|.*(?:[.,:{(]\Z|[ ][-=|(])")
_NOT_A_SETTING = re.compile(r"(?:Error|Exception|\.(?:py|[jt]sx?|go|rs|rb|java|c|h|md|json|ya?ml|toml|txt|pem|sh))$")
_SETTER = re.compile(r"(?i)(?:set|put|add|define|env|header|property|append|insert|config|with)\w{0,20}\([ ]?\\?.\Z")
_FLAG_IN_LIST = re.compile(r"""\\{0,7}["'](?!-)""")
_PROMPT = re.compile(r"""["'][\w ]{1,60}+:[ ]{0,20}+["']""")
_NEARBY = 200


@dataclass
class Assignment:
    """A secret's name and the place where its value starts. `link` names the kind of syntax between the two."""

    text: str
    name: str
    name_start: int
    link: str
    start: int
    is_credential: bool

    def secret(self) -> Span | None:
        if not self._assigns():
            return None
        text, start = self.text, self.start
        if default := _SHELL_DEFAULT.match(text, start):
            return self._if_secret(default.span(1))
        if quoted := _QUOTED.match(text, start):
            # In `grep 'token=' src`, the quote ends a string that began before the name.
            closes = _CLOSING_QUOTE.match(text, start) and self._before(start).count(text[start]) % 2
            return None if closes else self._if_secret(quoted.span(quoted.lastindex or 0))
        if (raw := _IN_BACKTICKS.match(text, start)) and text[start - 1] == " ":
            return raw.span(1) if looks_generated(raw[1]) and "-" not in raw[1] else None
        if pair := _USER_AND_PASSWORD.match(text, start):
            return self._if_secret(pair.span("password"))
        if _TEMPLATE.match(text, start):
            return None
        if _LITERAL_CONTAINER.match(text, start) or (self.link == "json" and text.startswith(("{", "["), start)):
            return self._container()
        if self.link == "tag":
            element = _ELEMENT.match(text, start)
            return self._if_secret(element.span(1)) if element else None
        if self.link == "colon" and (head := _YAML_BLOCK.match(text, start, start + _NEARBY)):
            is_secret = self.is_credential or looks_generated(head[2].partition("\n")[0].strip())
            block = _YAML_BLOCK.match(text, start) if is_secret else None
            return block.span(2) if block else None
        return self._unquoted()

    def _assigns(self) -> bool:
        name = self.name
        if self.link == "tag":
            return self.text.endswith("<", 0, self.name_start)
        if self.link == "call":
            method = name.rpartition(".")[2].lower()
            is_setter = method.startswith(("set", "with")) or method in ("password", "token", "apikey", "api_key")
            return self.is_credential and is_setter and not _PROMPT.match(self.text, self.start)
        if self.link == "tuple":
            if name.startswith("-"):
                return self.is_credential and _FLAG_IN_LIST.match(self.text, self.start) is not None
            before = self._before(self.name_start)[-40:]
            is_first = before.rstrip("\"'\\ ").endswith(("(", "[", "{"))
            return (is_first and is_header_name(name)) or _SETTER.search(before) is not None
        return not (self.link == "colon" and _NOT_A_SETTING.search(name))

    def _before(self, position: int) -> str:
        return self.text[max(0, position - _NEARBY) : position]

    def _line_before_name(self) -> str:
        return self._before(self.name_start).rpartition("\n")[2]

    def _if_secret(self, span: Span) -> Span | None:
        start, end = span
        value = self.text[start : min(end, start + _NEARBY)]
        if end - start < _NEARBY and not any(map(str.isalnum, value)):
            return None
        if is_reference(value) or is_literal(value) or (self.name.lower() == "pwd" and is_folder(value)):
            return None
        if self.is_credential:
            return span
        is_generated = looks_random(value) if self.name.lower() == "key" else looks_generated(value)
        return span if is_generated and not is_file_path(value) and "://" not in value else None

    def _container(self) -> Span | None:
        strings = _STRING.findall(self.text, self.start, self.start + _NEARBY)
        is_literal_list = (
            _LITERAL_CONTAINER.match(self.text, self.start) or self.text[self.start + 1 : self.start + 2].isdigit()
        )
        is_secret = self.is_credential or self.name.lower() == "cookies"
        if not (is_secret and is_literal_list) and not any(map(looks_generated, strings)):
            return None
        depth = 0
        for token in _BRACKET.finditer(self.text, self.start):
            depth += (token[0] in ("{", "[")) - (token[0] in ("}", "]"))
            if depth == 0:
                return self.start, token.end()
        return self.start, len(self.text)

    def _unquoted(self) -> Span | None:
        text, start = self.text, self.start
        header = self.name.lower() if self.link == "colon" else ""
        if scheme := (_ANY_SCHEME if header.endswith("authorization") else _SCHEME).match(text, start):
            start = scheme.end()
        shape = _BARE_IN_JSON if self.link == "json" else _BARE
        # The decision reads only the value's start, so that a long value that stays is not read again and again.
        head = shape.match(text, start, start + _NEARBY)
        if not head:
            return None
        word = _without_closers(head[0])
        end = start + len(word)
        if not word or self._is_code(word, start, end):
            return None
        if not scheme and self._is_setting_with_spaces(end):
            words = _WORDS_TO_LINE_END.match(text, start)
            return words.span() if words else None
        if not self._if_secret((start, end)) or (self.link == "colon" and self._is_prose(word, end)):
            return None
        whole = (_REST_OF_HEADER if header.endswith("cookie") else shape).match(text, start)
        return (start, start + len(_without_closers(whole[0]))) if whole else None

    def _is_code(self, word: str, start: int, end: int) -> bool:
        """Whether an unquoted value is a variable or an expression, judged by the syntax around it."""
        text, line = self.text, self._line_before_name()
        if self.link == "json" and _OPENS_BLOCK.match(text, self.name_start + len(self.name)):
            return not looks_generated(word)
        is_tight = self.link == "equals" and text[self.start - 1] == "="
        if self.link == "space" or (is_tight and (self.name.isupper() or self.name.startswith("-"))):
            return word.startswith(("os.environ", "os.getenv", "process.env")) or word in ("[]", "{}", "()")
        if expression := _EXPRESSION.match(text, start):
            return len(expression[0]) == 1 or not looks_generated(expression[0]) or "." in expression[0]
        if not _REFERENCE_IN_CODE.fullmatch(word):
            return False
        is_member = _MEMBER.search(word) is not None
        if not is_made_of_words(_DIGITS.sub("", word) if is_member or _NUMBERED_NAME.fullmatch(word) else word):
            return False
        closer = text[end : end + 2].strip()[:1]
        if is_tight:
            in_call = line.count("(") > line.count(")") or (line.isspace() and closer in (",", ")"))
            return in_call or self.name.startswith(("self.", "this.")) or word.startswith(("self.", "this."))
        if is_member or self.link == "typed" or _OPERATOR.match(text, end):
            return True
        if self.link == "equals":
            is_declared = line[:1].isspace() or _DECLARATION.search(line[-10:]) is not None
            is_field = self.name.startswith(("self.", "this."))
            is_variable = sounds_like_a_variable(word) and word not in ("secret", "password") and not _TITLE.match(word)
            return is_declared or is_field or is_variable or closer in (",", ")", ";")
        in_code = closer in (",", ")", ";", "}") or self.link == "json"
        return in_code and (closer == ";" or word[0].isupper() or sounds_like_a_variable(word) or self._recurs(word))

    def _recurs(self, word: str) -> bool:
        """A variable is defined before it is used."""
        return word in self.text[max(0, self.name_start - 10 * _NEARBY) : self.name_start]

    def _is_setting_with_spaces(self, first_word_end: int) -> bool:
        """In YAML, INI files and Makefiles, a value runs to the end of its line."""
        if self.link != "colon" and not (self.link == "equals" and self.text[self.start - 1] == " "):
            return False
        if not self.is_credential or not self.text.startswith(" ", first_word_end):
            return False
        if self._line_before_name().strip(" -") or self.name.lower().endswith(("authorization", "cookie")):
            return False
        words = _WORDS_TO_LINE_END.match(self.text, self.start, self.start + _NEARBY)
        return words is not None and " " in words[0] and not (_PROSE.match(words[0]) or is_literal(words[0].split()[0]))

    def _is_prose(self, word: str, end: int) -> bool:
        """Tells `password: hunter2` from a sentence such as "The key: be patient"."""
        if not PLAIN_WORD.fullmatch(word.rstrip("!?")):
            return False
        if not self.name.isalpha() or not self.name[1:].islower():
            return _PROSE.match(word + " ") is not None
        ends_value = _LINE_END.match(self.text, end) or "{" in self._line_before_name()
        return not ends_value or word.endswith((".", "!", "?"))


def _without_closers(value: str) -> str:
    """Leaves out the commas and brackets that belong to the text around a value."""
    unmatched = {closer: value.count(closer) - value.count(opener) for opener, closer in ("()", "[]", "{}")}
    unmatched["`"] = value.count("`") % 2
    end = len(value)
    while end:
        last = value[end - 1]
        if unmatched.get(last, 0) > 0:
            unmatched[last] -= 1
        elif last not in ",:":
            break
        end -= 1
    return value[:end]
