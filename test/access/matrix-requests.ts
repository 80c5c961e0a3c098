/** Turns a way of the table into a request, and its reply into a status and text. */
import { once } from "node:events";
import { Agent, type IncomingMessage, request } from "node:http";
import { text as textOf } from "node:stream/consumers";
import { Type } from "typebox";
import { CALLS } from "../../apps/gateway/calls/calls.ts";
import { pageJson } from "../../apps/gateway/http/page-text.ts";
import { ERROR_STATUS } from "../../packages/wire/errors.ts";
import { FrameBuilder } from "../../packages/wire/frame.ts";
import { type ServerMessage, SOCKET_VERSION } from "../../packages/wire/socket.ts";
import { defer } from "../../testbed/cleanup.ts";
import { EVENTS, MIB } from "../http/gateway.ts";
import { dial, problemIn } from "../http/raw-socket.ts";
import { BOOK } from "./matrix-fixtures.ts";
import type { Details, Params } from "./matrix-table.ts";
import type { Kind } from "./matrix-tokens.ts";

export interface Outcome {
  status: number;
  text: string;
  /** Whether it tells the log's position. */
  hasPosition: boolean;
}

type Socket = NonNullable<Kind["socket"]>;

/** For the parameters that a path or a call needs, and that its row leaves out. */
const NAMES: Params = {
  tenant: "acme",
  book: BOOK,
  name: BOOK,
  app: BOOK,
  log: "main",
  shard: "s1",
  server: "storage",
  schedule: "leap",
  signal: "go",
  "*": "any",
};

/** The way as the gateway names it. */
export function inFull(way: string): string {
  return way.replace(" B", " T/books/:book").replace(" T", " /v1/tenants/:tenant");
}

export function isRoute(way: string): boolean {
  return way.includes(" ");
}

export function askerOf(url: string): (way: string, kind: Kind, details: Details) => Promise<Outcome> {
  // `fetch` would take most of the test's time.
  const agent = new Agent({ keepAlive: true });
  defer(() => agent.destroy());
  return async (way, kind, details) => {
    if (isRoute(way)) return overHttp(url, agent, way, kind, details);
    return outcomeOf(await (way === "hello" ? hello(url, kind) : onSocket(kind.socket!, way, details.params ?? {})));
  };
}

async function overHttp(url: string, agent: Agent, way: string, kind: Kind, details: Details): Promise<Outcome> {
  const [verb, pattern] = way.split(" ") as [string, string];
  // The path says whether a read is for the latest records.
  const { latest: _latest, ...rest } = { ...details.params };
  const path = pattern.replaceAll(/:(\w+)|\*/g, (star, name = star) => {
    const value = rest[name] ?? NAMES[name];
    delete rest[name];
    return encodeURIComponent(value);
  });
  const hasBody = ["PUT", "POST", "PATCH"].includes(verb);
  const query = new URLSearchParams(details.query);
  for (const [name, value] of hasBody ? [] : Object.entries(rest))
    for (const each of [value].flat()) query.append(name === "tags" ? "tag" : name, each);
  const headers: Params = { ...(verb === "SSE" && EVENTS), ...(hasBody && { "content-type": "application/json" }) };
  if (kind.is.includes("inUrl")) query.set("access_token", kind.token!);
  else if (kind.token !== undefined) headers.authorization = `Bearer ${kind.token}`;
  const { body = rest } = details;
  // Under a book's path, records and conditions do not name their book.
  const json = JSON.stringify(body, (name, value) =>
    name === "book" && pattern.includes(":book") ? undefined : value,
  );
  const sending = request(`${url}${path}?${query.toString()}`, { agent, headers, method: verb.replace("SSE", "GET") });
  sending.end(hasBody && body !== "" ? json : undefined);
  const [response] = (await once(sending, "response")) as [IncomingMessage];
  const hasPosition = "weftlog-position" in response.headers;
  return { status: response.statusCode!, text: await textOf(response), hasPosition };
}

async function hello(url: string, { token }: Kind): Promise<ServerMessage> {
  const socket = await dial(url);
  socket.send({ type: "hello", id: 0, version: SOCKET_VERSION, token });
  return replyTo(socket, 0);
}

let lastId = 0;

async function onSocket(socket: Socket, way: string, params: Params): Promise<ServerMessage> {
  const id = way === "ping" ? 0 : ++lastId;
  for (const message of messagesOf(way, params)) socket.send({ ...message, id });
  const reply = await replyTo(socket, id);
  if (way === "subscribe" || way === "credit") socket.send({ type: "cancel", id });
  return reply;
}

function messagesOf(way: string, params: Params): object[] {
  const read = { tenant: NAMES.tenant, ...params };
  switch (way) {
    case "ping":
      return [{ type: way }];
    case "append":
      return [{ type: way, request: { tenant: read.tenant, frame: frameOf(params) } }];
    case "read":
    case "subscribe":
      return [{ type: way, request: read, creditBytes: MIB }];
    case "credit":
      return [
        { type: "subscribe", request: read, creditBytes: 0 },
        { type: way, creditBytes: MIB },
      ];
    case "cancel":
      // The call may have the subscription's id only if that has ended.
      return [{ type: "subscribe", request: read, creditBytes: 0 }, { type: way }, ...messagesOf("tenant.list", {})];
    default: {
      const needed = Object.entries(CALLS[way].params).filter(([, schema]) => !Type.IsOptional(schema));
      const names = Object.fromEntries(needed.map(([name]) => [name, NAMES[name]]));
      return [{ type: "call", name: way, params: { ...names, ...params } }];
    }
  }
}

function frameOf({ records, unless }: Params): Uint8Array {
  const builder = new FrameBuilder();
  builder.begin(records.length, unless);
  for (const { book, tags, data } of records) builder.record(book, { tags }, JSON.stringify(data), false);
  return builder.finish();
}

/** The socket's own `next` polls, which is too slow for thousands of replies. The id 0 is for the connection's end. */
async function replyTo({ inbox, peer }: Socket, id: number): Promise<ServerMessage> {
  for (;;) {
    const found = inbox.splice(0).find((message) => message.id === id || message.id === 0);
    if (found !== undefined) return found;
    await once(peer, "message");
  }
}

function outcomeOf(message: ServerMessage): Outcome {
  const problem = problemIn(message);
  if (problem !== undefined)
    return { status: ERROR_STATUS[problem.code], text: JSON.stringify(problem), hasPosition: "position" in problem };
  if (message.type !== "page") return { status: 200, text: JSON.stringify(message), hasPosition: true };
  let text = "";
  for (const slices = pageJson(message.page); ;) {
    const { value, done } = slices.next();
    text += value.toString();
    if (done) return { status: 200, text, hasPosition: true };
  }
}
