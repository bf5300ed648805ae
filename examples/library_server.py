"""A server on the official SDK with the hooks built in: lifecycle events, the subscription tools and its own event.

It reads the config that MCP_HOOKS_CONFIG names, or ./mcp.config.json, and serves stdio.
"""

from mcp.server import MCPServer

import mcp_hooks

server = MCPServer("orders", log_level="WARNING")
hooks = mcp_hooks.attach(server, events={"orders.shipped": "An order left the warehouse."})

ORDERS = {7: "a teapot", 8: "two cups"}


@server.tool()
async def ship(order_id: int) -> str:
    """Ship an order."""
    goods = ORDERS.pop(order_id)  # An unknown order throws, which sends tool_error.
    await hooks.emit("orders.shipped", order_id=order_id, goods=goods)
    return f"Shipped {goods}."


if __name__ == "__main__":
    server.run()
