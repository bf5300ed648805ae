"""The fixture server's tools. Those that start with `test_` are the ones that the conformance suite calls."""

import json
from pathlib import Path

import anyio
from mcp import MCPError
from mcp.shared.message import ServerMessageMetadata
from mcp_types import (
    CreateMessageRequest,
    CreateMessageResult,
    ElicitRequest,
    ElicitResult,
    ListRootsRequest,
    ListRootsResult,
)
from mcp_types.version import MODERN_PROTOCOL_VERSIONS

PIXEL = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mP8z8DwHwAFBQIAX8jx0gAAAABJRU5ErkJggg=="
IMAGE = {"type": "image", "data": PIXEL, "mimeType": "image/png"}
AUDIO = {
    "type": "audio",
    "data": "UklGRiQAAABXQVZFZm10IBAAAAABAAEAQB8AAEAfAAABAAgAZGF0YQAAAAA=",
    "mimeType": "audio/wav",
}
ROOTS = {"method": "roots/list", "params": {}}
TOOLS = {}
FORGOTTEN = set()
_TYPES = {
    "elicitation/create": (ElicitRequest, ElicitResult),
    "sampling/createMessage": (CreateMessageRequest, CreateMessageResult),
    "roots/list": (ListRootsRequest, ListRootsResult),
}


def text(words):
    return {"type": "text", "text": words}


def embedded(uri):
    return {"type": "resource", "resource": {"uri": uri, "mimeType": "text/plain", "text": "Embedded."}}


def form(message, **fields):
    properties = {name: {"type": kind} if isinstance(kind, str) else kind for name, kind in fields.items()}
    schema = {"type": "object", "properties": properties}
    return {"method": "elicitation/create", "params": {"message": message, "requestedSchema": schema}}


def sample(prompt):
    params = {"messages": [{"role": "user", "content": text(prompt)}], "maxTokens": 100}
    return {"method": "sampling/createMessage", "params": params}


class InputRequired(Exception):
    """Its argument is the result."""


class Request:
    """What a tool can do, in the same way in both eras."""

    def __init__(self, ctx, announce):
        self.ctx = ctx
        self.session = ctx.session
        self.params = ctx.params
        self.arguments = ctx.params.get("arguments") or {}
        self.modern = ctx.protocol_version in MODERN_PROTOCOL_VERSIONS
        self.announce = announce

    async def ask(self, state=None, **questions):
        if not self.modern:
            return {key: await self._ask_now(question) for key, question in questions.items()}
        answers = self.params.get("inputResponses") or {}
        if questions.keys() <= answers.keys() and self.params.get("requestState") == state:
            return {key: answers[key] for key in questions}
        raise InputRequired({"resultType": "input_required", "inputRequests": questions, "requestState": state})

    async def _ask_now(self, question):
        request, result = _TYPES[question["method"]]
        related = ServerMessageMetadata(related_request_id=self.ctx.request_id)
        answer = await self.session.send_request(request.model_validate(question), result, metadata=related)
        return answer.model_dump(by_alias=True, mode="json", exclude_none=True)

    async def log(self, level, data):
        await self.session.send_log_message(level, data, related_request_id=self.ctx.request_id)


def tool(name=None, properties=None, **definition):
    """A tool returns a whole result, a list of content blocks, or a text."""

    def register(function):
        schema = {"type": "object", "properties": properties or {}}
        own_name = name or function.__name__
        TOOLS[own_name] = function, {"name": own_name, "description": own_name, "inputSchema": schema} | definition
        return function

    return register


def constant(name, result, **definition):
    @tool(name, **definition)
    async def answer(request):
        return result


def asking(name, state=None, **questions):
    @tool(name)
    async def answer(request):
        return f"{'state-ok' if state else 'Answers'}: {json.dumps(await request.ask(state, **questions))}"


def _titled(*values):
    return [{"const": value, "title": value.title()} for value in values]


constant("test_simple_text", "This is a simple text response for testing.")
constant("test_image_content", [IMAGE])
constant("test_audio_content", [AUDIO])
constant("test_embedded_resource", [embedded("test://embedded-resource")])
constant("test_multiple_content_types", [text("Several:"), IMAGE, embedded("test://mixed-content-resource")])
constant("test_error_handling", {"content": [text("This tool always fails.")], "isError": True})
constant("test_reconnection", "Done.")
constant("test_header", "Done.", properties={"region": {"type": "string", "x-mcp-header": "Region"}})
constant(
    "json_schema_2020_12_tool",
    "Done.",
    inputSchema={
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "type": "object",
        "$defs": {"address": {"$anchor": "addressDef", "type": "object", "properties": {"city": {"type": "string"}}}},
        "properties": {"name": {"type": "string"}, "address": {"$ref": "#/$defs/address"}},
        "allOf": [{"anyOf": [{"required": ["phone"]}, {"required": ["email"]}]}],
        "if": {"required": ["name"]},
        "then": {"required": ["phone"]},
        "else": {"required": ["email"]},
        "additionalProperties": False,
    },
)
constant(
    "rich",
    {
        "content": [
            text("é\u2028🙂") | {"annotations": {"audience": ["user"], "priority": 0.5}, "_meta": {"a/b": 1}},
            IMAGE,
            AUDIO,
            embedded("test://embedded-resource"),
            {"type": "resource_link", "uri": "test://linked", "name": "linked"},
        ],
        "structuredContent": {"count": 2**53 + 1, "nothing": None},
        "_meta": {"example.com/trace": "t1"},
    },
    title="Rich",
    outputSchema={"type": "object", "properties": {"count": {"type": "integer"}}},
    annotations={"readOnlyHint": True, "destructiveHint": False},
    icons=[{"src": f"data:image/png;base64,{PIXEL}"}],
    _meta={"example.com/owner": "fixture"},
)

_NAME, _CONFIRM = form("What is your name?", name="string"), form("Please confirm", ok="boolean")
asking("test_input_required_result_elicitation", user_name=_NAME)
asking("test_streaming_elicitation", user_name=_NAME)
asking("test_input_required_result_sampling", capital_question=sample("What is the capital of France?"))
asking("test_input_required_result_list_roots", client_roots=ROOTS)
asking("test_input_required_result_request_state", "asked", confirm=_CONFIRM)
asking("test_input_required_result_tampered_state", "asked", confirm=_CONFIRM)
asking(
    "test_input_required_result_multiple_inputs", "asked", user_name=_NAME, greeting=sample("Hi"), client_roots=ROOTS
)
asking(
    "test_elicitation_sep1034_defaults",
    answer=form(
        "Check these",
        name={"type": "string", "default": "John Doe"},
        age={"type": "integer", "default": 30},
        score={"type": "number", "default": 95.5},
        status={"type": "string", "enum": ["active", "inactive", "pending"], "default": "active"},
        verified={"type": "boolean", "default": True},
    ),
)
asking(
    "test_elicitation_sep1330_enums",
    answer=form(
        "Choose",
        untitledSingle={"type": "string", "enum": ["option1", "option2", "option3"]},
        titledSingle={"type": "string", "oneOf": _titled("value1", "value2", "value3")},
        legacyEnum={"type": "string", "enum": ["opt1", "opt2", "opt3"], "enumNames": ["One", "Two", "Three"]},
        untitledMulti={"type": "array", "items": {"type": "string", "enum": ["option1", "option2", "option3"]}},
        titledMulti={"type": "array", "items": {"anyOf": _titled("value1", "value2", "value3")}},
    ),
)


@tool(properties={"prompt": {"type": "string"}})
async def test_sampling(request):
    return json.dumps(await request.ask(answer=sample(request.arguments["prompt"])))


@tool(properties={"message": {"type": "string"}})
async def test_elicitation(request):
    return json.dumps(await request.ask(answer=form(request.arguments["message"], username="string", email="string")))


@tool()
async def test_input_required_result_multi_round(request):
    if request.params.get("requestState") != "second":
        await request.ask("first", step1=_NAME)
    return json.dumps(await request.ask("second", step2=form("What is your favorite color?", color="string")))


@tool()
async def test_input_required_result_capabilities(request):
    questions = {"sampling": sample("Hi"), "elicitation": _NAME}
    declared = {name: each for name, each in questions.items() if getattr(request.session.client_capabilities, name)}
    return json.dumps(await request.ask(**declared))


@tool()
async def test_missing_capability(request):
    if request.session.client_capabilities.sampling is None:
        raise MCPError(-32021, "This tool needs sampling.", {"requiredCapabilities": {"sampling": {}}})
    return "Done."


@tool()
@tool("test_logging_tool")
async def test_tool_with_logging(request):
    await request.log("debug", "Detail")
    for line in ("Tool execution started", "Tool processing data", "Tool execution completed"):
        await request.log("info", line)
    return "Done."


@tool()
async def test_tool_with_progress(request):
    for done in (0, 50, 100):
        await request.session.report_progress(done, 100, request.arguments.get("note"))
        await anyio.sleep(0.02)
    return "Done."


@tool()
async def test_trigger_tool_change(request):
    if name := request.arguments.get("add"):
        constant(name, "New.")
    await request.announce("notifications/tools/list_changed")
    return "Done."


@tool()
async def test_trigger_prompt_change(request):
    await request.announce("notifications/prompts/list_changed")
    return "Done."


@tool()
async def touch(request):
    await request.announce("notifications/resources/list_changed")
    await request.announce("notifications/resources/updated", {"uri": request.arguments["uri"]})
    return "Done."


@tool()
async def describe(request):
    """What the server sees of a request."""
    headers = request.ctx.request.headers if request.ctx.request else {}
    meta = {key: value for key, value in request.params.get("_meta", {}).items() if key.startswith("example.com/")}
    return json.dumps({"era": "modern" if request.modern else "legacy", "meta": meta, "team": headers.get("x-team")})


@tool()
async def client_extensions(request):
    return " ".join(request.session.client_capabilities.extensions)


@tool()
async def sign_in(request):
    params = {"mode": "url", "message": "Sign in", "url": "http://127.0.0.1/sign-in"}
    params |= {} if request.modern else {"elicitationId": "e1"}
    return json.dumps(await request.ask(link={"method": "elicitation/create", "params": params}))


@tool()
async def forget(request):
    """Forget this legacy HTTP session, as a server does when it restarts or a session expires."""
    FORGOTTEN.add(request.ctx.request.headers["mcp-session-id"])
    return "Done."


@tool()
async def throw(request):
    raise MCPError(-32050, "Out of cheese.", {"cheese": 0})


@tool()
async def size(request):
    return "x" * request.arguments.get("bytes", 0) + str(len(request.arguments.get("text", "")))


@tool()
async def hang(request):
    """Adds a line to the file `mark` when it starts, and another when it is cancelled."""
    with Path(request.arguments["mark"]).open("a", buffering=1) as mark:
        mark.write("started\n")
        try:
            await anyio.sleep_forever()
        finally:
            mark.write("cancelled\n")
