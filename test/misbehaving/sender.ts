/** A client that keeps no rule, and looks at no more of a reply than its start. */

import { once } from "node:events";
import { connect } from "node:net";
import { WebSocket } from "ws";
import { unbundle } from "../../packages/wire/bundle.ts";
import {
  decodeServerMessage,
  encodeClientMessage,
  SOCKET_PATH,
  SOCKET_VERSION,
  withId,
} from "../../packages/wire/socket.ts";
import type { Request } from "./requests.ts";

export interface Sender {
  send(bytes: Uint8Array): void;
  /** The first reply's status, or its type or code on the socket; "closed" if there was none. */
  readonly outcome: Promise<string>;
  /** From now on it takes nothing from its connection. */
  stopReading(): void;
  leave(): void;
}

export function openSender({ via }: Request, url: string, token: string): Promise<Sender> {
  return via === "http" ? openHttp(url) : openSocket(url, token);
}

async function openHttp(url: string): Promise<Sender> {
  const socket = connect(Number(new URL(url).port), "127.0.0.1");
  await once(socket, "connect");
  const outcome = new Promise<string>((resolve) => {
    socket.on("error", () => {}).on("close", () => resolve("closed"));
    socket.once("data", (chunk: Buffer) => resolve(chunk.toString("latin1", 9, 12)));
  });
  return {
    outcome,
    send: (bytes) => socket.write(bytes),
    stopReading: () => socket.pause(),
    leave: () => socket.destroy(),
  };
}

async function openSocket(url: string, token: string): Promise<Sender> {
  // A mask of zeros saves this process the work of masking.
  const peer = new WebSocket(url.replace("http", "ws") + SOCKET_PATH, { generateMask: (mask) => mask.fill(0) });
  await once(peer, "open");
  peer.send(encodeClientMessage({ type: "hello", id: 0, version: SOCKET_VERSION, token }));
  await once(peer, "message");
  const outcome = new Promise<string>((resolve) => {
    peer.on("error", () => {}).on("close", () => resolve("closed"));
    const message = (bytes: Uint8Array) => {
      const reply = bytes.length < 64 * 1024 ? decodeServerMessage(bytes) : undefined;
      if (reply?.type === "pong") return;
      peer.removeAllListeners("message");
      resolve(reply?.type === "error" ? reply.problem.code : (reply?.type ?? "large"));
    };
    peer.on("message", (bytes: Buffer) => unbundle(bytes, { message }));
  });
  let lastId = 0;
  return {
    outcome,
    send: (bytes) => peer.send(withId(bytes, ++lastId)),
    stopReading: () => peer.pause(),
    leave: () => peer.terminate(),
  };
}
