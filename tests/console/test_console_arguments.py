"""How the console turns a call's arguments into text that a person can read."""

import pytest

from mcp_hooks.console import blocks
from mcp_hooks.console.arguments import flattened
from mcp_hooks.events import headlines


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


@pytest.mark.parametrize(
    "text",
    [
        "é 日本語 שלום 🙂 U+202E",
        "one\r\ntwo\r\n",
        "\U0001f468\u200d\U0001f469\u200d\U0001f467 \u2764\ufe0f\u200d\U0001f525 \u26a0\ufe0f 1\ufe0f\u20e3",
        "\U0001f3f4\U000e0067\U000e0062\U000e0073\U000e0063\U000e0074\U000e007f",
        "\u0645\u06cc\u200c\u062e\u0648\u0627\u0647\u0645 \u0915\u094d\u200d\u0937",
    ],
    ids=["scripts", "CRLF", "emoji", "a flag", "joiners"],
)
def test_ordinary_text_of_any_script_is_not_marked(text):
    assert flattened({"text": text})[0].hidden_count == 0


@pytest.mark.parametrize("hidden", ["\ufe0f\ufe0f", "\u200d\u200d", "\U000e0067\U000e007f", "\u202e"])
def test_an_emoji_does_not_excuse_what_hides_behind_it(hidden):
    assert flattened({"text": f"\U0001f3f4{hidden}"})[0].hidden_count > 0


@pytest.mark.parametrize(
    "names", ["old_string new_string", "oldText newText", "old_str new_str", "oldString newString"]
)
def test_an_edit_is_one_diff_whose_text_stays_text(names):
    edit = dict(zip(names.split(), ["if not <b>:\r\n  go\r\n", "if <b>:\r\n  go\r\n"], strict=True))
    [block] = blocks.shown({"edits": [edit]}).blocks
    assert '<span class="removed">if <del>not </del>&lt;b&gt;:\n</span>' in block.whole
    assert (block.whole.count("<del>"), block.whole.count("<ins>"), block.preview) == (1, 0, None)


@pytest.mark.parametrize(
    "patch",
    ["*** Begin Patch\n*** Delete File: a <b>\n*** End Patch", "--- a/a <b>\n+++ /dev/null\n@@ -1 +0,0 @@\n-x"],
)
def test_a_patch_names_the_file_that_it_deletes(patch):
    assert blocks.shown({"command": patch}).deleted_files == ["a &lt;b&gt;"]


def test_a_patch_that_is_only_written_to_a_file_deletes_nothing():
    assert blocks.shown({"content": "--- a/a\n+++ /dev/null\n@@ -1 +0,0 @@\n-x"}).deleted_files == []


@pytest.mark.parametrize(
    ("old", "new", "wanted"),
    [
        ("check()\n" * 20, "refund_all()\n" * 20, ["<del>check</del>", "<ins>refund_all</ins>"]),
        ("x, " * 400 + "not paid", "x, " * 400 + "paid", ["x, not paid", "x, paid"]),
        ("\tif not paid:\n" + "x\n" * 20, "\tif paid:\n" + "x\n" * 20, ["<del>not </del>"]),
    ],
    ids=["many lines", "a long line", "tabs"],
)
def test_a_folded_edit_shows_both_sides_of_its_change(old, new, wanted):
    [block] = blocks.shown({"old_string": old, "new_string": new}).blocks
    assert [text for text in wanted if text not in block.preview] == []


@pytest.mark.parametrize(
    ("tool", "server", "name"),
    [
        ("mcp__hooks__p_mark", "p", "p_mark"),
        ("mcp_my_hooks_p_mark", "p", "p_mark"),
        ("mcp-hooks-p_mark", "p", "p_mark"),
        ("mcp__github__github_search", "github", "github_search"),
        ("hooks-gh_delete_github_repo", "github", "gh_delete_github_repo (github)"),
        ("mcp__prod__delete_product", "prod", "delete_product (prod)"),
        ("mcp__prod__query", "prod", "query (prod)"),
        ("prod-eu-query", "prod-eu", "query (prod-eu)"),
    ],
)
def test_a_tool_has_one_name_under_every_client_and_shares_it_with_no_other_servers(tool, server, name):
    assert headlines.tool_name({"tool": tool, "server": server, "kind": "mcp"}) == name


def test_a_folded_command_that_holds_a_patch_shows_its_start():
    command = "make clean\n" + "cd src\n" * 5 + "git apply <<EOF\n@@ -1 +1 @@\n" + "+x\n" * 20
    [block] = blocks.shown({"command": command}).blocks
    assert "make clean" in block.preview
