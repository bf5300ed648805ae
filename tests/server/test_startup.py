"""What a server leaves undone before its first answer, and that leaving it breaks nothing."""

import json
import subprocess
import sys

import pytest

from tests.support import DEADLINE
from tests.support.project import plain

# The SDK itself imports starlette, uvicorn and httpx2, so they cannot be on this list.
HEAVY = {
    *("aiohttp", "filelock", "jinja2", "jsonschema", "jwt", "prometheus_client", "psycopg", "rich", "tomlkit"),
    *("tree_sitter", "tree_sitter_bash", "yaml", "mcp_hooks.console", "mcp_hooks.server.http.serving"),
}

DEFERRED_SDK = """
import gc, json, sys
from typing import Any
from mcp_hooks._util import startup

with startup.without_garbage_collection():
    startup.import_sdk()

import mcp_types
from pydantic import BaseModel, RootModel, TypeAdapter

class Own(BaseModel):
    anything: Any

class OwnRoot(RootModel[int]):
    pass

found = {
    "unbuilt": not (mcp_types.TextContent.__pydantic_complete__ or mcp_types.client_request_adapter.pydantic_complete),
    "others_built": Own.__pydantic_complete__ and OwnRoot.__pydantic_complete__ and TypeAdapter(int).pydantic_complete,
    "collects": gc.isenabled(),
}
result = mcp_types.CallToolResult.model_validate({"content": [{"type": "text", "text": "hi"}]})
found["nested"] = Own(anything=result.content[0]).model_dump()["anything"]["text"]
for name, module in list(sys.modules.items()):
    for value in list(vars(module).values()) if name.partition(".")[0] in ("mcp", "mcp_types") else ():
        if isinstance(value, TypeAdapter):
            value.rebuild()
        elif isinstance(value, type) and issubclass(value, BaseModel) and value is not BaseModel:
            value.model_rebuild()
print(json.dumps(found))
"""


@pytest.mark.anyio
async def test_a_plain_stdio_server_lists_and_calls_without_importing_anything_heavy(project):
    project.configure(servers={"p": plain()})
    async with project.start("serve", env={"PYTHONPROFILEIMPORTTIME": "1"}) as server:
        await server.initialize()
        assert "result" in await server.request("tools/list")
        assert "result" in await server.call("p_echo")
    lines = [line for line in server.stderr.splitlines() if line.startswith("import time:")]
    imported = {line.rpartition("|")[2].strip() for line in lines}
    assert "mcp_hooks.server.stdio" in imported
    assert imported & HEAVY == set()


def test_the_sdks_validators_wait_for_their_first_use_and_nobody_elses_do():
    done = subprocess.run([sys.executable, "-c", DEFERRED_SDK], capture_output=True, text=True, timeout=DEADLINE)
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout) == {"unbuilt": True, "others_built": True, "collects": True, "nested": "hi"}
