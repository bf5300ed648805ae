// Subscribes in every mode with the official client, makes three calls, and prints what each mode received.
// Arguments: the server's URL or command, and a folder with receiver.pem for the webhook endpoint.

import { readFileSync } from "node:fs";
import { createServer } from "node:https";
import { buffer } from "node:stream/consumers";
import { Client, StreamableHTTPClientTransport } from "@modelcontextprotocol/client";
import { EventsClientExtension } from "@modelcontextprotocol/client/ext/events";
import { StdioClientTransport } from "@modelcontextprotocol/client/stdio";

const [target, folder] = process.argv.slice(2);
const pem = readFileSync(`${folder}/receiver.pem`);
const endpoint = createServer({ key: pem, cert: pem }, async (incoming, outgoing) => {
  const options = { method: "POST", headers: incoming.headers, body: await buffer(incoming) };
  const response = await handler(new Request(url, options));
  outgoing.writeHead(response.status).end(await response.text());
});
await new Promise((resolve) => endpoint.listen(0, "127.0.0.1", resolve));
const url = `https://localhost:${endpoint.address().port}/hook`;

const events = new EventsClientExtension({ webhook: { url } });
const client = new Client({ name: "typescript", version: "1" }, { extensions: [events], versionNegotiation: { mode: "auto" } });
const handler = events.createWebhookHandler();
const errors = [];
client.onerror = (error) => errors.push(String(error));
await client.connect(
  target.startsWith("http")
    ? new StreamableHTTPClientTransport(new URL(target), { requestInit: { headers: { Authorization: "Bearer ann-token" } } })
    : new StdioClientTransport({ command: target, args: ["serve"], env: process.env }),
);

const received = { types: (await events.list()).events.length };
const subscriptions = [];
for (const delivery of ["poll", "push", "webhook"]) {
  subscriptions.push(await events.subscribe({ name: "tool_call", arguments: { match: { server: "p" } }, delivery }));
}
for (const n of [0, 1, 2]) await client.callTool({ name: "p_echo", arguments: { n } });
for (const subscription of subscriptions) {
  const numbers = (received[subscription.deliveryMode] = []);
  for await (const event of subscription) if (numbers.push(event.data.arguments.n) === 3) break;
  numbers.sort();
  await subscription.cancel();
}
console.log(JSON.stringify({ ...received, errors }));
await client.close();
process.exit(0);
