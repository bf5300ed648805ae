"""Answers a hook's request with a runtime, in the background process or in the hook's own."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import replace

from mcp_hooks import config as configuration
from mcp_hooks._util.errors import StoreError, describe
from mcp_hooks._util.logs import log, log_to_stderr
from mcp_hooks.agents import clients
from mcp_hooks.agents.hooks.news import WAIT_SECONDS
from mcp_hooks.agents.reports import HookAnswer, HookProcess, HookReport
from mcp_hooks.config import Config
from mcp_hooks.daemon.messages import HookFailed, Request
from mcp_hooks.events.callers import LOCAL, Caller
from mcp_hooks.runtime import FLUSH_SECONDS, Runtime
from mcp_hooks.server.plugin_wiring import connect_plugins

_REPLY_SECONDS = 0.5
_RECORD_SECONDS = 5


@asynccontextmanager
async def open_runtime(config: Config) -> AsyncIterator[Runtime]:
    """A runtime that delivers, and that has the plugins' checks. Raises StoreError if the database cannot be opened."""
    runtime = Runtime(config)
    async with runtime.open(deliver=True):
        log_to_stderr(runtime.config.redact)
        await connect_plugins(runtime).reload()
        yield runtime


@asynccontextmanager
async def open_runtime_anyway(config_file: str) -> AsyncIterator[Runtime]:
    """Like `open_runtime`, but it goes without a database that is full or away, so that the rules still apply."""
    config = configuration.load(config_file)
    log_to_stderr(config.redactor.text)
    for problem in config.problems:
        log.warning(problem.message)
    async with AsyncExitStack() as stack:
        try:
            runtime = await stack.enter_async_context(open_runtime(config))
        except StoreError as error:
            log.warning("%s Calls are judged without it.", error)
            runtime = await stack.enter_async_context(Runtime(config).open_without_database(str(error)))
            await connect_plugins(runtime).reload()
        yield runtime


async def answer(runtime: Runtime, request: Request, when_hook_waits: Callable[[], object] = lambda: None) -> bytes:
    """`when_hook_waits` is called once it is known that the work is of no use without its hook."""

    async def handle(report: HookReport) -> HookAnswer:
        seconds: float = _RECORD_SECONDS  # What has happened is recorded even if its hook no longer waits.
        if report.stage in ("turn_end", "question"):
            when_hook_waits()
            seconds += WAIT_SECONDS * 2
        elif report.stage == "before":
            when_hook_waits()
            left = max(0, request.deadline - time.time())
            seconds = left - min(_REPLY_SECONDS, left / 4)
        hook = HookProcess(request.started_at, request.can_wait, request.variables, request.parent_pid)
        report = replace(report, cwd=report.cwd or request.cwd, hook=hook)
        caller = caller_of(request, runtime.config.current)
        return await runtime.agent_calls.handle(report, caller, is_local=True, seconds=seconds)

    if request.client not in clients.CLIENTS:
        raise HookFailed(f"The background process knows no client {request.client!r}.")
    if runtime.config.current.settings.http.is_reserved(request.agent_id):
        raise HookFailed("MCP_HOOKS_AGENT_ID: only callers from http.oidc may have a name that starts with 'oidc:'.")
    return await clients.respond(request.client, request.event, request.payload, handle)


def caller_of(request: Request, config: Config) -> Caller:
    """The same caller that a stdio server would see in the hook's environment."""
    roles = config.roles
    if request.roles:
        roles = tuple(role.strip() for role in request.roles.split(",") if role.strip())
    agent_id = request.agent_id or config.agent_id
    return Caller(agent_id or LOCAL, agent_id or request.client, roles=roles)


def answer_in_this_process(config_file: str, request: Request) -> bytes:
    """For when there can be no background process. The hook loads the program, and makes due deliveries."""

    async def run() -> bytes:
        async with open_runtime_anyway(config_file) as runtime:
            return await answer(runtime, request)

    request.deadline -= FLUSH_SECONDS
    try:
        return asyncio.run(run())
    except Exception as error:
        raise HookFailed(describe(error)) from None
