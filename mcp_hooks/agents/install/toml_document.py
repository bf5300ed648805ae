"""Edits TOML, and leaves the rest of its text as it is."""

from difflib import SequenceMatcher
from typing import Any

import tomlkit
from tomlkit.exceptions import TOMLKitError
from tomlkit.items import Comment, InlineTable, Table, Whitespace

from mcp_hooks._util.json_document import Keys


class TomlDocument:
    """Gives TOML the methods of `JsonDocument`."""

    def __init__(self, text: str) -> None:
        # tomlkit ends new lines with LF, so a file that has only CRLF is converted on the way in and out.
        self._has_crlf = text.count("\r\n") == text.count("\n") > 0
        try:
            self._root = tomlkit.parse(text.replace("\r\n", "\n") if self._has_crlf else text)
        except TOMLKitError as error:
            raise ValueError(str(error)) from None

    @property
    def text(self) -> str:
        text = self._root.as_string()
        return text.replace("\n", "\r\n") if self._has_crlf else text

    @property
    def data(self) -> dict[str, Any]:
        return self._root.unwrap()

    def set(self, keys: Keys, value: Any) -> None:
        """Replace or add a value. Only the outermost table may be missing."""
        is_inline = isinstance(self._root.get(keys[0]), InlineTable)
        if len(keys) == 2 and keys[1] not in self._root.get(keys[0], {}) and not is_inline:
            # At the end of the file, a new table cannot come between another table and its keys or comments.
            text = self._root.as_string()
            table = tomlkit.dumps({str(keys[0]): {keys[1]: value}})
            self._root = tomlkit.parse(f"{text}\n{table}" if text else table)
            return
        if isinstance(value, dict):
            inline = tomlkit.inline_table()
            inline.update(value)
            value = inline
        parent = self._parent(keys)
        # tomlkit counts the comments above a table as the end of the table before, so a new key must go above them.
        body = parent.value.body if isinstance(parent, Table) else []
        ending: list[Any] = []
        while body and isinstance(body[-1][1], Comment | Whitespace):
            ending.insert(0, body.pop())
        parent[keys[-1]] = value
        body.extend(ending)

    def remove(self, keys: Keys) -> None:
        """Remove a value. Lines of comment stay, because tomlkit would also take those about the next table."""
        before = self._root.as_string().splitlines(keepends=True)
        self._parent(keys).pop(keys[-1], None)
        after = self._root.as_string().splitlines(keepends=True)
        lines = []
        for action, start, end, new_start, new_end in SequenceMatcher(None, before, after, False).get_opcodes():
            if action != "equal":
                lines += [line for line in before[start:end] if line.lstrip().startswith("#")]
            lines += after[new_start:new_end]
        self._root = tomlkit.parse("".join(lines))

    def _parent(self, keys: Keys) -> Any:
        parent: Any = self._root
        for key in keys[:-1]:
            parent = parent[key]
        return parent
