"""How the console turns a call's arguments into text that a person can read."""

import pytest

from mcp_hooks.console.arguments import flattened


def text_of(pieces):
    return "".join(f"<{piece.text}>" if piece.hidden_name else piece.text for piece in pieces)


def shown(arguments):
    return [(text_of(value.path), [text_of(line) for line in value.lines]) for value in flattened(arguments)]


def test_every_value_is_listed_in_order_with_its_path_and_its_lines():
    arguments = {"edits": [{"new": "a\n\tb\n"}, [], {}], "edits.new": "", "force": True, "n": None, "x\ny": 1}
    assert shown(arguments) == [
        ("edits[0].new", ["a", "\tb", ""]),
        ("edits[1]", ["[]"]),
        ("edits[2]", ["{}"]),
        ('["edits.new"]', ['""']),
        ("force", ["true"]),
        ("n", ["null"]),
        ('["x\\ny"]', ["1"]),
    ]
    assert [value.is_text for value in flattened({"a": "true", "b": True})] == [True, False]


def test_neither_depth_nor_length_cuts_a_value():
    arguments = long = "x" * 100_000 + " end"
    for _ in range(2000):
        arguments = {"a": arguments}
    assert shown(arguments) == [(".".join("a" * 2000), [long])]


@pytest.mark.parametrize(
    "code", [0, 0x0D, 0x1B, 0xA0, 0xAD, 0x200B, 0x200D, 0x2028, 0x202E, 0x2066, 0x3164, 0xD800, 0xFE0F, 0xE0041]
)
def test_a_hidden_character_is_marked_in_a_value_and_in_a_name(code):
    [(path, lines)] = shown({f"k{chr(code)}": f"a{chr(code)}b"})
    assert lines == [f"a<U+{code:04X}>b"]
    assert path.isascii() and path.isprintable() and path != "k"


def test_ordinary_text_of_any_script_is_not_marked():
    assert flattened({"text": "é 日本語 שלום 🙂 U+202E"})[0].hidden_count == 0
