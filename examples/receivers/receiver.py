"""Verifies, drops repeats and acknowledges, in any signed format.

Run: MCP_HOOKS_SECRET=... PORT=8787 python receiver.py
"""

import json
import os
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from mcp_hooks import VerificationError, verify

SECRET = os.environ["MCP_HOOKS_SECRET"]
REMEMBER_SECONDS = 30 * 3600  # Longer than the retry schedule. Keep the ids in your database, with the work itself.
seen = {}
lock = threading.Lock()


def handle(event):
    print("handled", event["event"], flush=True)


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(min(int(self.headers.get("Content-Length", 0)), 256 * 1024))
        try:
            event = verify(body, self.headers, SECRET)
        except VerificationError as error:
            return self.answer(401, {"error": str(error)})
        # From the body, because only the standard format signs the id header.
        message_id = event.get("correlation_id") or event["id"]
        with lock:
            while seen and next(iter(seen.values())) < time.time() - REMEMBER_SECONDS:
                del seen[next(iter(seen))]
            if message_id not in seen:
                handle(event)
                seen[message_id] = time.time()
        return self.answer(200, {"status": "ack", "correlation_id": message_id})

    def answer(self, status, reply):
        self.send_response(status)
        self.end_headers()
        self.wfile.write(json.dumps(reply).encode())


server = ThreadingHTTPServer(("127.0.0.1", int(os.environ.get("PORT", "8787"))), Handler)
print(f"Listening at http://127.0.0.1:{server.server_port}", file=sys.stderr)
server.serve_forever()
