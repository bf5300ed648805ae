from mcp_hooks.cli import main

main(prog_name="mcp-hooks")
