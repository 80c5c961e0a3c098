/** One tenant with one book, and the ways into it that the fault tests share. */
import { connect } from "../../packages/sdk/index.ts";
import { defer } from "../../testbed/cleanup.ts";
import { startServer } from "../../testbed/server.ts";

export const BOOK = "/v1/tenants/acme/books/orders";

export async function startWithBook(options = {}) {
  const server = await startServer(options);
  await call(server, "PUT", "/v1/tenants/acme");
  await call(server, "PUT", BOOK);
  return server;
}

export async function openBook({ url, token }) {
  const client = await connect({ url, token });
  defer(() => client.close());
  return client.tenant("acme").book("orders");
}

/** Gives the status and the JSON body. A connection that fails or closes is status 0. */
export async function request({ url, token }, method, path, body, headers = {}) {
  const json = body === undefined ? {} : { "content-type": "application/json" };
  try {
    const response = await fetch(url + path, {
      method,
      headers: { authorization: `Bearer ${token}`, ...json, ...headers },
      body: JSON.stringify(body),
    });
    return { status: response.status, body: await response.json() };
  } catch (error) {
    if (!(error instanceof TypeError)) throw error;
    return { status: 0, body: undefined };
  }
}

export async function call(server, method, path, body) {
  const reply = await request(server, method, path, body);
  if (reply.status < 200 || reply.status > 299) throw new Error(`${method} ${path}: ${JSON.stringify(reply)}`);
  return reply.body;
}

/** Appends one record, the start of whose data is also its idempotency key. */
export function post(server, data, options = {}) {
  const headers = { "idempotency-key": data.slice(0, 100) };
  return request(server, "POST", `${BOOK}/records`, { records: [{ data }], ...options }, headers);
}

export async function readAll(server) {
  const records = [];
  for (let page = { cursor: 0, more: true, records: [] }; page.more;) {
    page = await call(server, "GET", `${BOOK}/records?after=${page.cursor}&limit=10000`);
    records.push(...page.records.map(({ seq, data }) => ({ seq, data })));
  }
  return records;
}

/** Follows the book through the SDK, which resumes by itself. */
export function subscribe(book) {
  const seen = { records: [], error: undefined };
  const subscription = book.observe({}).subscribe({
    next: ({ seq, data }) => seen.records.push({ seq, data }),
    error: (error) => (seen.error = error),
  });
  defer(() => subscription.unsubscribe());
  return seen;
}

/** Follows the book over one SSE connection. `ended` says whether the server finished the stream or it broke. */
export async function listen({ url, token }) {
  const leave = new AbortController();
  defer(() => leave.abort());
  const headers = { authorization: `Bearer ${token}`, accept: "text/event-stream" };
  const response = await fetch(`${url}${BOOK}/records`, { headers, signal: leave.signal });
  const records = [];
  async function pump() {
    let rest = "";
    for await (const text of response.body.pipeThrough(new TextDecoderStream())) {
      const lines = (rest + text).split("\n");
      rest = lines.pop();
      for (const line of lines.filter((each) => each.startsWith("data:"))) {
        const { seq, data } = JSON.parse(line.slice("data:".length));
        if (seq !== undefined) records.push({ seq, data });
      }
    }
  }
  const ended = pump().then(
    () => "finished",
    () => "broke",
  );
  return { records, ended };
}
