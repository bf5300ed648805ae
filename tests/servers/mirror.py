"""A legacy MCP server whose one tool sends its arguments back as a progress message, a result or an error."""

import json
import sys


def send(**message):
    print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)


for line in sys.stdin:
    request = json.loads(line)
    method, params = request.get("method"), request.get("params", {})
    arguments = params.get("arguments", {})
    if method == "initialize":
        greeting = {"capabilities": {"tools": {}}, "serverInfo": {"name": "mirror", "version": "1"}}
        send(id=request["id"], result={"protocolVersion": params["protocolVersion"], **greeting})
    elif method == "tools/list":
        send(id=request["id"], result={"tools": [{"name": "back", "inputSchema": {"type": "object"}}]})
    elif "task" in params:
        send(id=request["id"], result={"task": {"taskId": "t1", "status": "working"}})
    elif "error" in arguments:
        send(id=request["id"], error={"code": -32050, "message": arguments["error"], "data": arguments})
    elif method == "tools/call":
        if "progress" in arguments:
            progress = {"progress": 1, "message": arguments["progress"]}
            send(method="notifications/progress", params=progress | {"progressToken": params["_meta"]["progressToken"]})
        send(id=request["id"], result={"content": [], "structuredContent": arguments})
    elif "id" in request:
        send(id=request["id"], error={"code": -32601, "message": "Method not found"})
