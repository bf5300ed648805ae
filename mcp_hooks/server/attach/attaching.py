"""`attach`: the hooks inside a server of your own, with no proxy."""

import hashlib
import inspect
import os
import re
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from mcp.server import MCPServer, Server
from mcp_types import ListToolsResult, PaginatedRequestParams
from platformdirs import user_state_path

from mcp_hooks import config as configuration
from mcp_hooks._util.logs import log
from mcp_hooks.config.loader import DEFAULT_NAME
from mcp_hooks.config.settings import CommandLine
from mcp_hooks.events.catalogue import custom_type
from mcp_hooks.hooks import Hooks
from mcp_hooks.protocol import sdk_internals
from mcp_hooks.protocol.eras import Context
from mcp_hooks.rules.idle_rules import warn_of_idle_rules
from mcp_hooks.runtime import Runtime
from mcp_hooks.server.attach.host_lifespan import HostExposure, SharedLifespan
from mcp_hooks.server.attach.host_tools import HostTools
from mcp_hooks.server.hooked_server import HookedServer
from mcp_hooks.server.plugin_wiring import connect_plugins


def attach(
    server: MCPServer[Any] | Server[Any],
    config: str | os.PathLike[str] | None = None,
    *,
    events: Mapping[str, str] | None = None,
) -> Hooks:
    """Give a server the lifecycle hooks, the permission gate and the subscription tools. Call it before it runs.

    Args:
        server: An `MCPServer` or a low-level `Server`, which must run on asyncio.
        config: The config file. The default is `MCP_HOOKS_CONFIG`, or else `mcp.config.json` beside the main script.
            Its `servers` and memory are not used, and only those of its plugins that check calls.
        events: The server's own event types, such as `orders.shipped`, each with a description. Declaring one lets
            agents subscribe before it is first emitted.

    Returns:
        The `Hooks`, whose `emit` sends those events.
    """
    if not isinstance(server, MCPServer | Server):
        given = f"{type(server).__module__}.{type(server).__name__}"
        raise TypeError(
            f"attach takes the official SDK's mcp.server.MCPServer or mcp.server.Server, and not a {given}. "
            "For any other server, put `mcp-hooks wrap --` before its command."
        )
    own_database = _own_database(server.name, attaching_file=inspect.stack(0)[1].filename)
    runtime = Runtime(configuration.load(config or _default_config(), CommandLine(own_database=own_database)))
    log.info("Config: %s. Database: %s.", runtime.config.current.path or "none", runtime.config.current.database_label)
    for problem in runtime.config.current.problems:
        log.warning(problem.message)
    runtime.catalogue.add(*(custom_type(name, description) for name, description in (events or {}).items()))

    plugins = connect_plugins(runtime)

    async def prepare() -> None:
        await plugins.reload()
        await check_rules()

    async def follow_edit(previous: configuration.Config, edited: configuration.Config) -> None:
        if edited.plugins_dir != previous.plugins_dir:
            await plugins.reload()
        await check_rules()

    async def check_rules() -> None:
        if isinstance(server, MCPServer):  # A low-level server lists its tools only to a client.
            names = [tool.name for tool in await server.list_tools()]
            warn_of_idle_rules(runtime.config.current.settings.permissions, [*hooked.toolbox, *names], ())

    inner = sdk_internals.low_level_server(server)
    if inner.get_request_handler("tools/list") is None:
        inner.add_request_handler("tools/list", PaginatedRequestParams, _no_tools)
    exposure = HostExposure(runtime.mark_exposed)
    inner.middleware.append(exposure)
    hooked = HookedServer(inner, runtime, HostTools(server))
    inner.lifespan = SharedLifespan(inner, hooked, exposure, prepare)
    runtime.config.follow(follow_edit)
    return Hooks(runtime.emitter)


def _main_script() -> Path | None:
    file = getattr(sys.modules["__main__"], "__file__", None)
    # A script that is read from stdin has the name `<stdin>`, which would lead to the working folder.
    return Path(file).resolve() if file and Path(file).is_file() else None


def _default_config() -> Path | None:
    """The working folder is never searched, because the client may start the server in a stranger's repository."""
    script = _main_script()
    beside = script.with_name(DEFAULT_NAME) if script and not os.environ.get("MCP_HOOKS_CONFIG") else None
    return beside if beside and beside.exists() else None


def _own_database(server_name: str, attaching_file: str) -> Path:
    """A database that no unrelated server shares. An installed package keeps it when its environment is made anew."""
    source = str(Path(attaching_file).resolve()).rpartition("site-packages")[2]
    script = _main_script()
    digest = hashlib.sha256(ascii((server_name, source, script and script.name)).encode()).hexdigest()[:16]
    return user_state_path("mcp-hooks") / f"{re.sub(r'[^A-Za-z0-9]+', '-', server_name)[:40].strip('-')}-{digest}.db"


async def _no_tools(ctx: Context, params: object) -> ListToolsResult:
    return ListToolsResult(tools=[])
