"""What is done to schemas and instructions, so that strict clients take every server's."""

import json
import subprocess
from types import SimpleNamespace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from jsonschema import Draft202012Validator

from mcp_hooks.gateway import greeting
from mcp_hooks.gateway.greeting import Section
from mcp_hooks.gateway.listings import fetching
from mcp_hooks.gateway.listings.patterns import compiles_in_javascript
from mcp_hooks.gateway.listings.schema_repair import repaired
from tests.support.project import node_module

DRAFT_4, DRAFT_7 = (f"http://json-schema.org/draft-0{n}/schema#" for n in (4, 7))
INVALID = [
    ({"type": "object", "properties": []}, {"type": "object", "properties": {}}),
    ({"properties": {"a": [], "b": None, "c": "string"}}, {"properties": {"a": {}, "b": {}, "c": {"type": "string"}}}),
    ({"items": [], "additionalProperties": [], "anyOf": []}, {"additionalProperties": {}}),
    ({"type": "string", "required": True, "description": None, "default": None}, {"type": "string", "default": None}),
    ({"required": ["a", "a", 1]}, {"required": ["a"]}),
    ({"type": ["Int", "null"]}, {"type": ["integer", "null"]}),
    ({"type": "any", "enum": "a", "examples": "a", "multipleOf": 0, "minLength": -1}, {}),
    ({"minimum": 1, "exclusiveMinimum": True, "maximum": "5"}, {"exclusiveMinimum": 1, "maximum": 5}),
    ({"items": [{"type": "string"}]}, {"prefixItems": [{"type": "string"}]}),
    ({"$ref": "#/$defs/missing"}, {}),
    ({"pattern": "(?i)a"}, {}),
    ({"patternProperties": {"(": {}}, "additionalProperties": False}, {"patternProperties": {}}),
]
VALID_BUT_NOT_PORTABLE = [
    {"$schema": DRAFT_4, "properties": {"n": {"minimum": 0, "exclusiveMinimum": True}}},
    {"properties": {"a": {"pattern": r"^\p{L}+$"}, "b": {"nullable": True}, "c": {"enum": []}, "d": {"id": "d"}}},
    {"properties": {"a": True, "b": {"$ref": "other.json"}}},
]
VALID = [
    {"$schema": DRAFT_7, "properties": {"pair": {"items": [{}, {}], "additionalItems": False}}},
    {"properties": {"properties": {"const": {"properties": []}}, "required": {"default": [], "x-any": {"type": 1}}}},
    {"$defs": {"a/b": {"$anchor": "it"}}, "anyOf": [{"$ref": "#/$defs/a~1b"}, {"$ref": "#it"}, {"$ref": "#"}]},
    {"properties": {"id": {"type": "string", "nullable": True, "pattern": r"^[\w\-.[]{1,3}?(?:a|\/)+(?!b)$"}}},
]
PATTERNS = [
    r"\p{L}",
    r"(?<y>a)\k<y>",
    "[^]",
    "(?<=a+)b",
    r"[\[]",
    r"\_",
    r"a\-b",
    r"\Z",
    "(?P<a>b)",
    "a++",
    "a{",
    "[z-a]",
]


def nested(schema):
    return {"type": "object", "properties": {"rows": {"items": {"anyOf": [schema]}}}}


def in_node(script, value):
    done = subprocess.run(["node", "-e", script], input=json.dumps(value), capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


@pytest.mark.parametrize("portable", [True, False])
def test_an_invalid_schema_is_repaired_at_any_depth(portable):
    for faulty, right in INVALID:
        assert repaired(faulty, portable=portable) == right
        assert repaired(nested(faulty), portable=portable) == nested(right)


def test_a_valid_schema_is_unchanged_and_only_serve_makes_one_portable():
    assert [repaired(each, portable=True) for each in VALID] == VALID
    assert [repaired(each, portable=False) for each in VALID + VALID_BUT_NOT_PORTABLE] == VALID + VALID_BUT_NOT_PORTABLE


def test_ajv_compiles_what_is_offered_and_javascript_agrees_about_patterns():
    script = f"""
        const Ajv = require({json.dumps(node_module("ajv/dist/2020.js"))});
        const [schemas, patterns] = JSON.parse(require("fs").readFileSync(0));
        const works = (attempt) => {{ try {{ attempt(); return true }} catch {{ return false }} }};
        console.log(JSON.stringify([
            schemas.filter((schema) => !works(() => new Ajv({{strict: false}}).compile(schema))),
            patterns.map((pattern) => works(() => new RegExp(pattern, "u"))),
        ]));
    """
    schemas = [nested(faulty) for faulty, _ in INVALID] + VALID_BUT_NOT_PORTABLE
    refused, verdicts = in_node(script, [[repaired(each, portable=True) for each in schemas], PATTERNS])
    assert refused == []
    assert verdicts == [compiles_in_javascript(pattern) for pattern in PATTERNS]


KEYWORDS = st.sampled_from(
    "type properties items required enum anyOf not pattern patternProperties minimum exclusiveMinimum maxLength "  # noqa: SIM905
    "$ref $defs $id $anchor dependencies dependentRequired description uniqueItems multipleOf prefixItems".split()
)
LEAVES = st.sampled_from([None, True, False, -1, 0, 1.5, "", "(", "#/a", "object", "3"])
ANYTHING = st.recursive(
    LEAVES, lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYWORDS, inner, max_size=3)
)


@settings(max_examples=150)
@given(st.dictionaries(KEYWORDS, ANYTHING, max_size=4))
def test_whatever_a_server_lists_becomes_a_valid_schema(schema):
    Draft202012Validator.check_schema(repaired(schema, portable=True))


@pytest.mark.anyio
async def test_a_listing_keeps_the_tools_that_can_be_repaired_and_names_the_others():
    deep = {}
    for _ in range(2000):
        deep = {"not": deep}
    tools = [
        {"name": "php", "inputSchema": {"properties": []}, "outputSchema": {"required": 1}, "annotations": []},
        {"name": "nulls", "inputSchema": [], "outputSchema": [], "annotations": {"title": None}},
        {"name": "text", "inputSchema": {"type": "string"}},
        {"name": "deep", "inputSchema": deep},
    ]

    async def request(method, params):
        return {"tools": tools}

    warnings = []
    listing = await fetching.fetch(SimpleNamespace(request=request), fetching.TOOLS, warnings.append, portable=True)
    assert list(listing.items.values()) == [
        {"name": "php", "inputSchema": {"properties": {}, "type": "object"}, "outputSchema": {}, "annotations": {}},
        {"name": "nulls", "inputSchema": {"type": "object"}, "annotations": {}},
    ]
    assert sum("is left out" in warning for warning in warnings) == 2


@pytest.mark.parametrize("long_ones", [1, 3, 30])
def test_every_server_has_a_fair_share_of_the_first_2_kb_of_instructions_and_loses_nothing(long_ones):
    sections = [Section(f"s{n}", f"s{n}", f"«{n}» " * 600) for n in range(long_ones)] + [Section("z", "", "Be brief.")]
    text = greeting.join_instructions(sections)
    first = text.encode()[:2048].decode(errors="ignore")
    shares = [first.count(f"«{n}» ") * len(f"«{n}» ".encode()) for n in range(long_ones)]
    assert "Be brief." in first
    assert min(shares) > 2048 / long_ones / 2
    assert {text.count(f"«{n}»") for n in range(long_ones)} == {600}
