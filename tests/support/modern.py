"""Requests of the modern era, sent by hand to a stdio server."""

META = {"io.modelcontextprotocol/protocolVersion": "2026-07-28", "io.modelcontextprotocol/clientCapabilities": {}}


async def ask(server, method, /, **params):
    answer = await server.request(method, params | {"_meta": META})
    assert "result" in answer, answer
    return answer["result"]


async def use(server, tool, /, **arguments):
    result = await ask(server, "tools/call", name=tool, arguments=arguments)
    assert not result.get("isError"), result
    return result.get("structuredContent")
