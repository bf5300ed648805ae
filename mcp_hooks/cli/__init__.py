"""The entry of the `mcp-hooks` command. It imports nothing early, because `hook` runs before each tool of an agent."""

import os
import sys


def main() -> None:
    command, arguments = sys.argv[1:2], sys.argv[2:]
    wants_help = "-h" in arguments or "--help" in arguments or (not arguments and os.isatty(0))
    if command == ["hook"] and not wants_help:
        from mcp_hooks.cli import hook

        hook.run(arguments)
    is_as_installed = os.environ.get("MCP_HOOKS_INSTALLED") == "serve" and arguments[:-1] == ["--config"]
    if command == ["serve"] and is_as_installed and os.name == "posix":
        from mcp_hooks.daemon import relay

        relay.run(os.path.abspath(os.path.expanduser(arguments[-1])))
    from mcp_hooks.cli import group

    group.main(prog_name="mcp-hooks")
