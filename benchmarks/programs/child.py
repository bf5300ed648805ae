"""The upstream server: one tool that echoes, at almost no cost, so that what is measured is the proxy."""

import json
import sys

TOOLS = [{"name": "echo", "inputSchema": {"type": "object"}}]

for line in sys.stdin:
    request = json.loads(line)
    params = request.get("params", {})
    match request.get("method"):
        case "tools/call":
            answer = {"result": {"content": [{"type": "text", "text": params["arguments"]["text"]}]}}
        case "tools/list":
            answer = {"result": {"tools": TOOLS}}
        case "initialize":
            greeting = {"capabilities": {"tools": {}}, "serverInfo": {"name": "child", "version": "1"}}
            answer = {"result": {"protocolVersion": params["protocolVersion"], **greeting}}
        case _:
            answer = {"error": {"code": -32601, "message": "Method not found"}}
    if "id" in request:
        sys.stdout.write(json.dumps({"jsonrpc": "2.0", "id": request["id"], **answer}) + "\n")
        sys.stdout.flush()
