"""A login under a secret key, when the database is copied or the key is lost."""

import asyncio

import pytest

from mcp_hooks import config
from mcp_hooks.operations.logins import TOKENS
from mcp_hooks.store.tables.keys import WrongKey
from mcp_hooks.transfer import databases
from tests.support.logs import no_progress

pytestmark = pytest.mark.anyio

URL = "http://127.0.0.1:9/mcp"
KEY, OTHER_KEY = "the servers' key, of more than 32 characters", "another key, also of more than 32 characters"


async def store_a_login(project):
    async with project.hooks(False) as hooks:
        assert await hooks.logins.compare_and_set(URL, TOKENS, None, "the tokens", None)
        await hooks.logins.complete(URL)


async def copy(project, target):
    return await asyncio.to_thread(databases.copy, config.load(project.path), str(target), no_progress)


async def test_the_copy_of_a_login_names_its_key_and_not_an_unused_key_file(project, monkeypatch):
    async with project.hooks(False):
        pass  # Without the variable, this makes a key file.
    monkeypatch.setenv("MCP_HOOKS_SECRET_KEY", KEY)
    await store_a_login(project)
    assert (await copy(project, project.folder / "copy.db")).about_the_key == "It needs the same MCP_HOOKS_SECRET_KEY."


async def test_a_login_goes_to_postgres_and_back_though_a_wrong_key_is_tried_first(project, postgres, monkeypatch):
    monkeypatch.setenv("MCP_HOOKS_SECRET_KEY", KEY)
    await store_a_login(project)
    there, back = postgres.new_database(), project.folder / "back.db"
    await copy(project, there)
    monkeypatch.setenv("MCP_HOOKS_DB", there)
    with monkeypatch.context() as mistaken, pytest.raises(WrongKey):
        mistaken.setenv("MCP_HOOKS_SECRET_KEY", OTHER_KEY)
        async with project.hooks(False):
            pass
    await copy(project, back)
    for database in (there, back):
        monkeypatch.setenv("MCP_HOOKS_DB", str(database))
        async with project.hooks(False) as hooks:
            assert await hooks.logins.get(URL, TOKENS) == "the tokens"


async def test_logout_works_with_another_key_than_the_databases(project_on_postgres):
    project = project_on_postgres
    await store_a_login(project)
    done = await project.run("logout", URL, env={"MCP_HOOKS_SECRET_KEY": OTHER_KEY})
    assert (done.returncode, "Logged out" in done.stdout) == (0, True), done.stderr
    async with project.hooks(False) as hooks:
        assert await hooks.logins.get(URL, TOKENS) is None
