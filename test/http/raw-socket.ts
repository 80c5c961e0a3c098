import { once } from "node:events";
import { WebSocket } from "ws";
import { unbundle } from "../../packages/wire/bundle.ts";
import { FrameBuilder } from "../../packages/wire/frame.ts";
import { unpackRefusals } from "../../packages/wire/refusals.ts";
import {
  type ClientMessage,
  decodeServerMessage,
  encodeClientMessage,
  type ServerMessage,
  SOCKET_PATH,
  SOCKET_VERSION,
} from "../../packages/wire/socket.ts";
import { defer } from "../../testbed/cleanup.ts";
import { until } from "../../testbed/until.ts";

/** A client of the socket that keeps no rule unless the test does. With a token it has been welcomed. */
export async function dial(url: string, token?: string, options?: WebSocket.ClientOptions) {
  const peer = new WebSocket(url.replace("http", "ws") + SOCKET_PATH, options);
  defer(() => peer.terminate());
  const inbox: ServerMessage[] = [];
  const message = (bytes: Uint8Array) => void inbox.push(decodeServerMessage(bytes));
  peer.on("message", (data: Buffer) => unbundle(data, { message })).on("error", () => {});
  const closed = new Promise<number>((resolve) => peer.on("close", resolve));
  await once(peer, "open");

  const send = (message: object) => peer.send(encodeClientMessage(message as ClientMessage));

  /** Takes the oldest message with that id. */
  async function next(id: number) {
    const message = await until(`a message with id ${id}`, () => inbox.find((message) => message.id === id));
    inbox.splice(inbox.indexOf(message), 1);
    return message;
  }

  let lastId = 1_000_000;
  function ask(message: object) {
    send({ ...message, id: ++lastId });
    return next(lastId);
  }

  if (token !== undefined) send({ type: "hello", id: 0, version: SOCKET_VERSION, token });
  const greeting = token === undefined ? undefined : await next(0);
  return { peer, inbox, closed, greeting, send, next, ask };
}

export function frameOf(data: string | Uint8Array, book = "orders") {
  const builder = new FrameBuilder();
  builder.begin(1);
  builder.record(book, {}, data, false);
  return builder.finish();
}

/** The problem of a request that failed, or of a frame's first refused append. */
export function problemIn(message: ServerMessage) {
  if (message.type === "verdict") return unpackRefusals(message.verdict.refusals)[0]?.problem;
  return message.type === "error" ? message.problem : undefined;
}
