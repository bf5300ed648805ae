// Verifies, drops repeats and acknowledges, in any signed format. It needs no package.
//
// Run: MCP_HOOKS_SECRET=... PORT=8787 node receiver.mjs

import { createHash, createHmac, timingSafeEqual } from "node:crypto";
import { createServer } from "node:http";

const secret = process.env.MCP_HOOKS_SECRET;
if (!secret) throw new Error("Set MCP_HOOKS_SECRET.");
const REMEMBER_MS = 30 * 3600 * 1000; // Longer than the retry schedule. Keep the ids in your database, with the work itself.
const seen = new Map();

function handle(event) {
  console.log("handled", event.event);
}

// The timestamp, the signatures that were sent, and the one that the secret gives.
function signatures(headers, body) {
  const mac = (key, prefix, encoding) => createHmac("sha256", key).update(prefix).update(body).digest(encoding);
  if (headers["webhook-signature"] && secret.startsWith("whsec_")) {
    const time = headers["webhook-timestamp"];
    const key = Buffer.from(secret.slice("whsec_".length), "base64");
    return [time, headers["webhook-signature"], "v1," + mac(key, `${headers["webhook-id"]}.${time}.`, "base64")];
  }
  if (headers["x-ai-memory-signature"]) {
    const time = headers["x-ai-memory-timestamp"];
    const key = createHash("sha256").update(secret).digest();
    return [time, headers["x-ai-memory-signature"], "sha256=" + mac(key, `${time}.`, "hex")];
  }
  const time = headers["x-evokore-timestamp"];
  return [time, headers["x-evokore-signature"] ?? "", mac(secret, `${time}.`, "hex")];
}

function isAuthentic(headers, body) {
  const [time, sent, expected] = signatures(headers, body);
  const ours = Buffer.from(expected);
  const matches = (theirs) => theirs.length === ours.length && timingSafeEqual(theirs, ours);
  return Math.abs(Date.now() / 1000 - Number(time)) <= 300 && sent.split(" ").map((each) => Buffer.from(each)).some(matches);
}

function receive(headers, body, response) {
  if (!isAuthentic(headers, body)) return response.writeHead(401).end();
  const event = JSON.parse(body);
  const id = event.correlation_id ?? event.id; // From the body, because only the standard format signs the id header.
  for (const [old, at] of seen) {
    if (at > Date.now() - REMEMBER_MS) break;
    seen.delete(old);
  }
  if (!seen.has(id)) {
    handle(event);
    seen.set(id, Date.now());
  }
  response.end(JSON.stringify({ status: "ack", correlation_id: id }));
}

const server = createServer((request, response) => {
  const chunks = [];
  let size = 0;
  request.on("data", (chunk) => ((size += chunk.length) > 256 * 1024 ? request.destroy() : chunks.push(chunk)));
  request.on("end", () => receive(request.headers, Buffer.concat(chunks), response));
});
server.listen(process.env.PORT ?? 8787, "127.0.0.1", () => {
  console.error(`Listening at http://127.0.0.1:${server.address().port}`);
});
