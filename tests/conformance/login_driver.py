"""The client that the suite's authorization scenarios run: a person who uses the real `serve` and `login`.

The person calls the server's tools, and logs in each time that mcp-hooks asks for it. The scenario's provider
redirects at once, so following the printed link is all that a browser would do.
"""

import asyncio
import json
import os
import sys
import tempfile
from pathlib import Path

import anyio
import httpx2
from mcp import MCPError

from tests.support.nginx import free_port
from tests.support.project import Project

# More than the scenario `scope-retry-limit` allows, so that it is mcp-hooks that must stop asking.
MOST_LOGINS = 5
# How long `serve` may go on giving the same error after a login, before the person logs in again.
PICK_UP_SECONDS = 20
# The suite expects this client id. Nothing fetches it.
METADATA_DOCUMENT = "https://conformance-test.local/client-metadata.json"


def oauth_block(scenario, context):
    """What an operator would write into the config, given what the scenario tells its client."""
    block = {"clientId": context.get("client_id"), "clientSecret": context.get("client_secret")}
    if scenario.startswith("auth/client-credentials"):
        block["grantType"] = "client_credentials"
    if scenario == "auth/basic-cimd":
        block |= {"clientMetadataUrl": METADATA_DOCUMENT, "callbackPort": free_port()}
    return {key: value for key, value in block.items() if value} or None


async def log_in(project):
    """Returns the command's error, if it fails."""
    async with project.start("login", "up", "--no-browser") as login, httpx2.AsyncClient(trust_env=False) as browser:
        async for line in login.process.stdout:
            if line.startswith(b"http"):
                await browser.get(line.decode().strip(), follow_redirects=True)
        return login.stderr.splitlines()[-1] if await login.exited() else None


async def use_tools(client):
    """Call every tool. Returns the error, if there is one."""
    try:
        names = [tool.name for tool in (await client.list_tools()).tools if tool.name.startswith("up_")]
        for name in names or ["up_anything"]:
            await client.call_tool(name, {})
    except MCPError as error:
        return error.message
    return None


def is_connecting(error):
    """The made-up tool is unknown if the server connected between an empty listing and the call."""
    signs = ("connecting again", "has not answered yet", "Unknown tool: up_anything")
    return error is not None and any(sign in error for sign in signs)


async def drive(project, era):
    """Returns the error that the person is left with, if any."""
    async with project.client(era=era) as client:
        error = await use_tools(client)
        for _ in range(MOST_LOGINS):
            if "needs a login" not in (error or ""):
                break
            if failure := await log_in(project):
                return failure
            with anyio.move_on_after(PICK_UP_SECONDS):
                stale = error
                while (error := await use_tools(client)) == stale or is_connecting(error):
                    await anyio.sleep(0.2)
    return error


def main():
    context = json.loads(os.environ.get("MCP_CONFORMANCE_CONTEXT", "{}"))
    version, url = sys.argv[1:]
    with tempfile.TemporaryDirectory() as folder:
        project = Project(Path(folder))
        entry = {"url": url, "oauth": oauth_block(os.environ["MCP_CONFORMANCE_SCENARIO"], context)}
        project.configure(servers={"up": entry}, startup_seconds=40)
        error = asyncio.run(drive(project, "legacy" if version < "2026" else "modern"))
    sys.exit(error)


main()
