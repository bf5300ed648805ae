"""Copies a database with the command."""

import asyncio

from mcp_hooks import config
from mcp_hooks.transfer import databases
from tests.support.logs import no_progress


async def copy(project, target, progress=no_progress):
    return await asyncio.to_thread(databases.copy, config.load(project.path), str(target), progress)
