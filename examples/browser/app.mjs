// A web app that writes an answer word by word, as a language model would, while a page reads it straight from Weftlog.
// Its second page is an inbox for each user who signs in: see users.mjs.
import { randomUUID } from "node:crypto";
import { readFileSync } from "node:fs";
import { createServer } from "node:http";
import { json } from "node:stream/consumers";
import { setTimeout as sleep } from "node:timers/promises";
import { connect } from "weftlog";
import { userRoutes } from "./users.mjs";

const [{ createFetchWithBackoff, DurableStream, IdempotentProducer }, { build }] = await Promise.all([
  import("@durable-streams/client"),
  import("esbuild"),
]).catch(() => quit("This example needs two more packages: npm install @durable-streams/client esbuild"));

const { WEFTLOG_URL: url = "http://127.0.0.1:4620", WEFTLOG_TOKEN: token, PORT: port = "4700" } = process.env;
if (!token) quit('Start a server, and set WEFTLOG_TOKEN to its admin token: WEFTLOG_TOKEN="$(cat data/admin-token)"');

const HOUR_SECONDS = 3600;
const MOST_LINES = 1000;
const client = await connect({ url, token }).catch((error) => quit(error.message));
const chat = client.tenant("chat");
await chat.create();
/** The paths of the answers that are still being written. */
const unfinished = new Set();

/** The page gets a token that can only read this one answer. */
async function beginAnswer() {
  const path = `answers/${randomUUID()}`;
  const stream = await DurableStream.create({
    url: `${url}/v1/tenants/chat/streams/${path}`,
    headers: { Authorization: `Bearer ${token}` },
    contentType: "text/plain",
    ttlSeconds: HOUR_SECONDS,
  });
  const expiresAt = new Date(Date.now() + 1000 * HOUR_SECONDS).toISOString();
  const reader = await chat.tokens.create({ scopes: ["read"], bookPrefix: path, expiresAt });
  unfinished.add(path);
  write(stream, path).catch(console.error);
  return { url, path, token: reader.token };
}

/** The producer numbers its appends, so one that is sent again after an outage is stored once. */
async function write(stream, path) {
  const retrying = createFetchWithBackoff(fetch, { initialDelay: 100, maxDelay: 1000, multiplier: 2 });
  const producer = new IdempotentProducer(stream, "writer", { fetch: retrying });
  for (let n = 1; n <= MOST_LINES && unfinished.has(path); n++) {
    for (const word of [`${n}`, " ×", ` ${n}`, " =", ` ${n * n}\n`]) {
      producer.append(word);
      await producer.flush();
      await sleep(50);
    }
  }
  unfinished.delete(path);
  await producer.close();
}

function page(file) {
  const html = readFileSync(new URL(file, import.meta.url));
  return () => ["text/html; charset=utf-8", html];
}

async function script(file) {
  const entryPoints = [`${import.meta.dirname}/${file}`];
  const { outputFiles } = await build({ entryPoints, bundle: true, format: "esm", write: false });
  return () => ["text/javascript; charset=utf-8", outputFiles[0].text];
}

const origin = () => `http://127.0.0.1:${server.address().port}`;

const ROUTES = {
  "GET /": page("index.html"),
  "GET /page.js": await script("page.mjs"),
  "POST /begin": async () => ["application/json", JSON.stringify(await beginAnswer())],
  "POST /finish": async (request) => ["application/json", JSON.stringify(unfinished.delete(await json(request)))],
  "GET /inbox": page("inbox.html"),
  "GET /inbox.js": await script("inbox.mjs"),
  ...(await userRoutes(chat, url, origin)),
};

const server = createServer(async (request, response) => {
  const route = ROUTES[`${request.method} ${request.url}`];
  if (route === undefined) return response.writeHead(404).end();
  try {
    const [type, body] = await route(request, response);
    response.writeHead(200, { "Content-Type": type }).end(body);
  } catch (error) {
    response.writeHead(error.status ?? 500, { "Content-Type": "text/plain; charset=utf-8" }).end(error.message);
  }
});
server.listen(Number(port), "127.0.0.1", () => {
  console.log(`Open ${origin()} and then reload the page, or restart Weftlog.`);
  console.log(`Sign in at ${origin()}/inbox to follow your own records.`);
});

function quit(message) {
  console.error(message);
  process.exit(1);
}
