"""Requests of the MCP Events extension."""

META = {"io.modelcontextprotocol/protocolVersion": "2026-07-28", "io.modelcontextprotocol/clientCapabilities": {}}
ECHOES = {"name": "tool_call", "arguments": {"match": {"tool": "p_echo"}}}


async def ask(server, method, /, **params):
    """The result, or the error, of a modern request over stdio."""
    answer = await server.request(method, params | {"_meta": META})
    return answer.get("result") or answer["error"]


def post(http, token, method, /, headers=None, **params):
    ours = {"Accept": "application/json, text/event-stream", "MCP-Protocol-Version": "2026-07-28", "Mcp-Method": method}
    body = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params | {"_meta": META}}
    return http.build_request(
        "POST", "/mcp", json=body, headers=ours | {"Authorization": f"Bearer {token}"} | (headers or {})
    )
