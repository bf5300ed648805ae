"""Drives the real server through a real MCP client. Run it with `make demo`. It talks only to loopback."""

import asyncio
import json
import sys
import tempfile
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

from mcp import Client, StdioServerParameters

import mcp_hooks

COMMAND = [sys.executable, "-m", "mcp_hooks"]
CONFIG = {
    "servers": {"notes": {"command": sys.executable, "args": [str(Path(__file__).with_name("notes_server.py"))]}},
    "permissions": {"rules": {"notes_write": "require_approval"}},
}


class Receiver:
    """A webhook receiver that can be taken down and brought back."""

    def __init__(self):
        self.port, self.secret, self.events = 0, None, []

    def start(self):
        receiver = self

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                body = self.rfile.read(int(self.headers["Content-Length"]))
                receiver.events.append(mcp_hooks.verify(body, self.headers, receiver.secret))
                self.send_response(204)
                self.end_headers()

            def log_message(self, *_):
                pass

        self.server = HTTPServer(("127.0.0.1", self.port), Handler)
        self.port = self.server.server_port
        threading.Thread(target=self.server.serve_forever, args=[0.05], daemon=True).start()

    def stop(self):
        self.server.shutdown()
        self.server.server_close()

    async def show_next(self):
        async with asyncio.timeout(30):
            while not self.events:
                await asyncio.sleep(0.02)
        event = self.events.pop(0)
        print(
            f"   receiver verified {event['event']}: {event['data']['tool']} {json.dumps(event['data']['arguments'])}"
        )
        return event


async def call(client, tool, **arguments):
    result = await client.call_tool(tool, arguments)
    if result.is_error:
        sys.exit(f"{tool} failed: {result.content[0].text}")
    return result.structured_content


async def main(config):
    receiver = Receiver()
    receiver.start()
    server = StdioServerParameters(command=COMMAND[0], args=[*COMMAND[1:], "serve", "--config", config])
    async with Client(server) as client:
        print("\n1. The agent subscribes to the calls of the notes server.")
        url = f"http://127.0.0.1:{receiver.port}/"
        made = await call(
            client,
            "memory_subscribe",
            url=url,
            events="tool_call, approval_requested",
            match={"server": "notes"},
            ordered=True,
            retry_schedule=[0.2, 0.2],
        )
        receiver.secret, subscription = made["secret"], {"subscription_id": made["id"]}
        print(f"   {made['note']}")

        print("\n2. It calls a tool with a password. The tool gets it, and the webhook does not.")
        print("   tool said:", (await call(client, "notes_log_in", user="demo", password="correct horse"))["result"])
        await receiver.show_next()

        print("\n3. The receiver goes down. The call still works, and its webhook ends as a dead letter.")
        receiver.stop()
        print(
            "   tool said:",
            (await call(client, "notes_log_in", user="night shift", password="battery staple"))["result"],
        )
        async with asyncio.timeout(30):
            while not (letters := (await call(client, "memory_subscription_dlq_list", **subscription))["entries"]):
                await asyncio.sleep(0.1)
        print(f"   dead letter after {letters[0]['retry_count']} attempts: {letters[0]['last_error']}")

        print("\n4. The receiver is back, and the agent has the dead letter redelivered.")
        receiver.start()
        await call(client, "memory_subscription_redeliver", **subscription)
        await receiver.show_next()

        print("\n5. A write is held until a person approves it, from another process.")
        writing = asyncio.create_task(call(client, "notes_write", title="plan", text="ship it"))
        await receiver.show_next()
        request = (await receiver.show_next())["data"]["approval_id"][:8]
        print(f"   $ mcp-hooks approvals approve {request}")
        person = await asyncio.create_subprocess_exec(*COMMAND, "approvals", "approve", request, "--config", config)
        await person.wait()
        print("   tool said:", (await writing)["result"])
    receiver.stop()


if __name__ == "__main__":
    sys.stdout.reconfigure(line_buffering=True)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "mcp.config.json")
        path.write_text(json.dumps(CONFIG))
        asyncio.run(main(str(path)))
