"""Reads the plain cases in a short program, such as that of `python -c`: a deletion, a printed file, a shell line."""

import re
from collections.abc import Iterator

from mcp_hooks.shell.words import UNKNOWN

_STRING = re.compile(
    r""" \"{3}.*?\"{3} | '{3}.*?'{3} | "(?:[^"\\\n]|\\.)*+" | '(?:[^'\\\n]|\\.)*+' | `[^`]*+` """,
    re.VERBOSE | re.DOTALL,
)
_STRING_OR_COMMENT = re.compile(rf"{_STRING.pattern} | (?:^|(?<=\s))(?:\#|//)[^\n]*", re.VERBOSE | re.DOTALL)
_DELETES = re.compile(
    r"\b(rmtree|remove_tree|rm_rf?|rmSync|rmdirSync|removeSync|emptyDirSync|unlinkSync|unlink|rm|os\.remove|rimraf(Sync|\.sync)?)\("
)
_READS = re.compile(
    r"\b(open|readFileSync|readFile|File\.read|file_get_contents|dotenv_values|Path(?=\([^()]*\)\S*\.read_))\("
)
_WRITES = re.compile(r"\b(writeFileSync|writeFile|appendFileSync|File\.write|file_put_contents)\(")
_OPENS = re.compile(r"\bopen\(")
_MODE_FOR_WRITING = r"""\s*,\s*(mode=)?["'][wax]"""
_WRITING_METHOD = re.compile(r"(\b\w{1,40}(?:\([^()\n]{0,200}\))?|\([^\n]{1,200}\))\.write_(?:text|bytes)\(")
_RUNS = re.compile(r"\b(system|popen|execSync|check_call|check_output|subprocess\.(run|call|Popen))\(")
_PRINTS = re.compile(r"\b(print|pprint|console\.(log|dir)|stdout\.write|puts|echo)\b")
_PART = re.compile(
    rf"""(?P<home>\b(?:home|homedir)\(\)|Dir\.home|(?:environ|getenv|env|ENV)\W{{1,6}}(?:get\W\W)?HOME\b["']?)
      | (?P<here>\b(?:cwd|getcwd)\(\)|Dir\.pwd|__dirname) | (?P<temporary>\b(?:mkdtemp\w*|gettempdir|tmpdir)\b)
      | require\([^()]*\) | (?P<string>{_STRING.pattern}) | (?P<name>[A-Za-z_]\w*)""",
    re.VERBOSE | re.DOTALL,
)
_PATH_HELPERS = re.compile(
    r"os|path|pathlib|Path|File|join(path)?|resolve|expand_?(user|path|vars)|abspath|str|process|[rfb]|tempfile|fs"
)
_LONGEST_ARGUMENT = 300
_MOST_CALLS = 50


class Script:
    """A program in Python, JavaScript, Ruby, Perl or PHP. Their plain cases look alike."""

    def __init__(self, code: str, home: str) -> None:
        self._code, self._home = code, home
        self._bare = _STRING_OR_COMMENT.sub(lambda text: "'" * len(text[0]), code)
        """The code with its strings and comments blanked out, since a call that is only quoted does nothing."""

    def deleted(self) -> Iterator[str]:
        return (self._path(argument) for argument in self._arguments_of(_DELETES) if argument.strip())

    def printed(self, *, prints_result: bool) -> Iterator[str]:
        if prints_result or _PRINTS.search(self._bare):
            for argument in self._arguments_of(_READS, followed_by=f"(?!{_MODE_FOR_WRITING})"):
                yield self._path(argument)

    def written(self) -> Iterator[str]:
        yield from map(self._path, self._arguments_of(_WRITES))
        yield from map(self._path, self._arguments_of(_OPENS, followed_by=_MODE_FOR_WRITING))
        for method in list(_WRITING_METHOD.finditer(self._bare))[:_MOST_CALLS]:
            yield self._path(self._code[slice(*method.span(1))])

    def shell_lines(self) -> Iterator[str]:
        for argument in self._arguments_of(_RUNS):
            yield " ".join(_content_of(text) for text in _STRING.findall(argument))

    def _arguments_of(self, calls: re.Pattern[str], followed_by: str = "") -> Iterator[str]:
        """The first argument of each such call."""
        for call in list(calls.finditer(self._bare))[:_MOST_CALLS]:
            depth = 0
            for place, character in enumerate(self._bare[call.end() : call.end() + _LONGEST_ARGUMENT], call.end()):
                depth += (character in "([{") - (character in ")]}")
                if depth < 0 or (depth == 0 and character == ","):
                    if re.match(followed_by, self._code[place : place + 20]):
                        yield self._code[call.end() : place]
                    break

    def _path(self, expression: str, depth: int = 0) -> str:
        """Each part of the expression is taken for a part of the path."""
        parts = []
        for part in _PART.finditer(expression):
            if part["name"] and not _PATH_HELPERS.fullmatch(part["name"]):
                assigned = re.search(rf"\b{part['name']}\s*=(?!=)([^\n;]+)", self._bare)
                parts.append(
                    self._path(self._code[slice(*assigned.span(1))], depth + 1) if assigned and depth < 2 else UNKNOWN
                )
            elif part["string"]:
                parts.append(re.sub(r"^(~|\$HOME)", lambda _: self._home, _content_of(part["string"])))
            elif part["home"] or part["here"] or part["temporary"]:
                parts.append(self._home if part["home"] else "." if part["here"] else "/tmp/made")
        return "/".join(parts) or UNKNOWN


def _content_of(literal: str) -> str:
    quotes = 3 if literal[:3] in ('"""', "'''") else 1
    return re.sub(r"\$?\{[^{}]*\}", UNKNOWN, literal[quotes:-quotes])
