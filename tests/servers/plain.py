"""A small legacy MCP server that starts quickly. Each argument gives it one fault."""

import json
import os
import signal
import subprocess
import sys
import threading
import time

FAULTS = set(sys.argv[1:])
NAMES = ["echo", "fail", "throw", "wait", "size", "die", "env", "pid", "spawn", "grow", "mark", "ask", "hello"]
if "odd-names" in FAULTS:
    NAMES = ["a.b", "a_b", "read file/é", "x" * 80, "x" * 81, "memory_subscribe"]
lock = threading.Lock()
hello, answers = {}, {}


def send(**message):
    with lock:
        if "noisy" in FAULTS:
            print('Starting up...\n{"level": "info", "id": 1}\n[1, 2]')
        # The id goes last, as the TypeScript SDK writes it.
        print(
            json.dumps(dict(sorted({"jsonrpc": "2.0", **message}.items(), key=lambda item: item[0] == "id"))),
            flush=True,
        )


def list_tools(params):
    tools = [{"name": name, "inputSchema": {"type": "object"}, "x-vendor": name} for name in NAMES]
    page = int(params.get("cursor", 0))
    if "malformed" in FAULTS:
        tools += [
            {"name": "bare", "inputSchema": {}, "description": None},
            {"inputSchema": {}},
            7,
            {"name": "bad", "inputSchema": 1},
        ]
    if "paged" in FAULTS:
        return {"tools": tools[page : page + 2]} | ({"nextCursor": str(page + 2)} if tools[page + 2 :] else {})
    if "looping" in FAULTS or "endless" in FAULTS:
        return {"tools": tools, "nextCursor": str(page + 1 if "endless" in FAULTS else 1)}
    return {"tools": tools}


def run(name, arguments, meta):
    if "mark" in arguments:
        with open(arguments["mark"], "a") as file:  # noqa: PTH123
            file.write(name + "\n")
    match name:
        case "wait":
            send(
                method="notifications/progress",
                params={"progressToken": meta.get("progressToken"), "progress": 1, "message": arguments.get("note")},
            )
            while not os.path.exists(arguments["until"]):  # noqa: PTH110
                time.sleep(0.01)
        case "size":
            return "x" * arguments["bytes"]
        case "die":
            print("fatal: out of cheese", file=sys.stderr, flush=True)
            os._exit(3)
        case "env":
            return json.dumps({"cwd": os.getcwd(), **os.environ})  # noqa: PTH109
        case "pid":
            return str(os.getpid())
        case "spawn":
            return str(subprocess.Popen(["sh", "-c", "trap '' TERM; exec sleep 300"]).pid)
        case "grow":
            NAMES.append("grown")
            send(method="notifications/tools/list_changed")
        case "ask":
            key = f"ask-{time.monotonic_ns()}"
            send(
                id=key,
                method="elicitation/create",
                params={"message": arguments["question"], "requestedSchema": {"type": "object", "properties": {}}},
            )
            while key not in answers:
                time.sleep(0.01)
            return json.dumps(answers[key])
        case "hello":
            return json.dumps(hello)
    return name if "odd-names" in FAULTS else json.dumps(arguments)


def call_tool(request_id, params):
    name, arguments = params["name"], params.get("arguments", {})
    if name == "throw" or name not in NAMES:
        return send(id=request_id, error={"code": -32050, "message": f"no: {json.dumps(arguments)}", "data": {"n": 1}})
    text = run(name, arguments, params.get("_meta", {}))
    return send(
        id=request_id, result={"content": [{"type": "text", "text": text}], "isError": name == "fail", "x-vendor": 1}
    )


if "counts-starts" in FAULTS:
    with open("starts", "a") as starts:  # noqa: PTH123
        print(time.time(), file=starts)
if "says-go" in FAULTS:
    open("go", "w").close()  # noqa: PTH123
if "crash" in FAULTS:
    sys.exit("config error: API_URL is not set")
if "stubborn" in FAULTS:
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
while "late" in FAULTS and not os.path.exists("go"):  # noqa: PTH110
    time.sleep(0.02)
for line in sys.stdin:
    message = json.loads(line)
    method, params = message.get("method"), message.get("params", {})
    if "silent" in FAULTS or (method == "server/discover" and "ignores-probe" in FAULTS):
        continue
    if method is None:
        answers[message["id"]] = message.get("result") or message["error"]
    elif method == "notifications/cancelled":
        print("cancelled", file=sys.stderr, flush=True)
    elif method == "initialize":
        hello = params
        info = {"name": "plain", "version": "1"}
        greeting = {"capabilities": {"tools": {"listChanged": True}}, "serverInfo": info, "instructions": "Be plain."}
        send(id=message["id"], result={"protocolVersion": params["protocolVersion"], **greeting})
    elif method == "tools/list":
        send(id=message["id"], result=list_tools(params))
    elif method == "tools/call":
        threading.Thread(target=call_tool, args=[message["id"], params], daemon=True).start()
    elif "dies-of-probe" in FAULTS and not hello:
        sys.exit("expected initialize")
    elif "id" in message:
        send(id=message["id"], error={"code": -32601, "message": "Method not found"})
if "stubborn" in FAULTS:
    time.sleep(300)
