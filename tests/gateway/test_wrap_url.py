"""`wrap --url` stands in front of a remote server."""

import json

import pytest
from click.testing import CliRunner

from mcp_hooks import config
from mcp_hooks.cli.group import main
from mcp_hooks.config.settings import CommandLine
from tests.servers import fixtures_on_http
from tests.support.project import call

URL = "http://127.0.0.1:9/mcp"


@pytest.mark.anyio
async def test_a_remote_server_keeps_its_names_and_gets_headers_that_are_never_stored(project):
    env = {"TEAM": "plain-looking-value", "MCP_HOOKS_HEADERS": "X-Team: ${TEAM}"}
    async with fixtures_on_http(project, "test") as remote:
        arguments = ["wrap", "--config", str(project.path), "--url", f"{remote.url}/test/mcp"]
        async with project.client(*arguments, env=env) as client:
            assert json.loads(await call(client, "describe"))["team"] == "plain-looking-value"
            await client.call_tool("describe", {"note": "remember plain-looking-value"})
    stored = project.stored_bytes()
    assert b"remember" in stored and b"plain-looking-value" not in stored


def test_a_header_s_token_is_secret_without_its_scheme_too(project):
    remote = {"url": URL, "headers": {"Authorization": "Bearer plain-looking-value"}}
    loaded = config.load(project.path, CommandLine(wrap=True, remote=remote))
    assert "plain-looking-value" not in loaded.redactor.text("It said plain-looking-value.")


@pytest.mark.parametrize(
    ("arguments", "sentence"),
    [
        ([], "either a COMMAND"),
        (["--url", URL, "--", "cat"], "either a COMMAND"),
        (["--header", "A: b", "--", "cat"], "--header needs --url"),
        (["--url", URL, "--header", "bare-secret"], "NAME: VALUE"),
        (["--url", URL, "--header", "A: ${NOT_SET_ANYWHERE}"], "NOT_SET_ANYWHERE is not set"),
        (["--url", "nowhere"], "--url or --header: url"),
    ],
)
def test_a_wrong_command_line_gets_a_sentence(arguments, sentence):
    result = CliRunner().invoke(main, ["wrap", *arguments], catch_exceptions=False)
    assert result.exit_code == 2 and sentence in result.output and "bare-secret" not in result.output
