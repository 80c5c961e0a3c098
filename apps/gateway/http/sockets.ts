import { IncomingMessage } from "node:http";
import type { Duplex } from "node:stream";
import { type WebSocket, WebSocketServer } from "ws";
import { NO_BYTES } from "../../../packages/wire/bytes.ts";
import { returnMemory } from "../../../packages/wire/message-memory.ts";
import { type Channel, MAX_MESSAGE_BYTES, SOCKET_PATH } from "../../../packages/wire/socket.ts";
import { Connection, MAX_HELLO_BYTES } from "../connection.ts";
import type { Context } from "./caller.ts";
import { refuseConnection } from "./problem.ts";

const GOING_AWAY = 1001;
const UNSUPPORTED_DATA = 1003;
/** How long a peer has to answer a close before its socket is cut. */
const CLOSE_TIMEOUT_MS = 2000;
/** Node would take in 2 MiB from one socket before it looked at the next. */
const SHARED_TURN_BYTES = 64 * 1024;

/**
 * Once a server takes upgrades, Node hands it every request with an Upgrade header. Java's client and `curl --http2`
 * put `Upgrade: h2c` on ordinary requests, which must still reach their routes.
 */
export class UpgradeOnlyToSocket extends IncomingMessage {
  declare private asksToUpgrade: boolean;

  get upgrade(): boolean {
    return this.asksToUpgrade && (this.method === "CONNECT" || this.url?.split("?", 1)[0] === SOCKET_PATH);
  }

  set upgrade(asks: boolean) {
    this.asksToUpgrade = asks;
  }
}

/** The SDK's WebSockets. Each carries a `Connection`, whose hello has the token, so the handshake needs none. */
export class Sockets {
  private readonly context: Context;
  private readonly silenceMs: number;
  private readonly open: Map<WebSocket, Connection> = new Map();
  private readonly server: WebSocketServer = new WebSocketServer({
    noServer: true,
    clientTracking: false,
    maxPayload: MAX_MESSAGE_BYTES,
    autoPong: false,
  });

  /** A peer is dropped when nothing has come from it for `silenceMs`, though it was pinged. */
  constructor(context: Context, silenceMs: number) {
    this.context = context;
    this.silenceMs = silenceMs;
    this.server.on("wsClientError", (_error, socket) => refuseConnection({ code: "WEBSOCKET_HANDSHAKE" }, socket));
  }

  upgrade(request: IncomingMessage, socket: Duplex, head: Buffer): void {
    if (this.context.exchanges.isStopping) return void socket.destroy();
    this.server.handleUpgrade(request, socket, head, (peer) => this.serve(peer, socket));
  }

  /** Resolves once every connection has answered its appends and closed. */
  async drain(): Promise<void> {
    const closings = Array.from(this.open.keys(), (peer) => new Promise((resolve) => peer.once("close", resolve)));
    for (const connection of this.open.values()) connection.drain();
    await Promise.all(closings);
  }

  cut(): void {
    for (const peer of this.open.keys()) peer.terminate();
  }

  private serve(peer: WebSocket, socket: Duplex): void {
    const { service } = this.context;
    const onBug = (error: unknown): void => void this.context.report(error);
    const channel = channelOf(peer, socket, () => connection.closed());
    const connection: Connection = new Connection({ service, channel, onBug });
    this.open.set(peer, connection);
    peer.on("message", (data: Buffer, isBinary) => {
      if (isBinary) return connection.message(new Uint8Array(data.buffer, data.byteOffset, data.length));
      connection.closed();
      close(peer, UNSUPPORTED_DATA);
    });
    peer.on("error", () => {
      connection.closed();
      close(peer, GOING_AWAY);
    });
    peer.on("close", () => {
      this.open.delete(peer);
      connection.closed();
    });
    limitStranger(peer, socket, connection);
    readInTurns(peer, socket, () => service.turns?.isShared ?? false);
    answerPings(peer);
    dropWhenSilent(peer, socket, this.silenceMs);
  }
}

/** Messages of one turn, such as the verdicts of a batch, leave in one write. */
function channelOf(peer: WebSocket, socket: Duplex, broken: () => void): Channel {
  return {
    send(message, sent) {
      if (socket.writableCorked === 0) {
        socket.cork();
        process.nextTick(() => socket.uncork());
      }
      peer.send(message, (error) => {
        // The close comes turns later, and until then each failed page would make room to read another.
        if (error) broken();
        else returnMemory(message);
        sent?.();
      });
    },
    close: () => close(peer, GOING_AWAY),
  };
}

function close(peer: WebSocket, code: number): void {
  peer.close(code);
  setTimeout(() => peer.terminate(), CLOSE_TIMEOUT_MS).unref();
}

/** `ws` would buffer a whole message of the largest size from someone who has shown no token. */
function limitStranger(peer: WebSocket, socket: Duplex, connection: Connection): void {
  let bytes = 0;
  socket.on("data", function count(chunk: Buffer) {
    bytes += chunk.length;
    if (connection.isWelcome) socket.off("data", count);
    else if (bytes > 2 * MAX_HELLO_BYTES) peer.terminate();
  });
}

function readInTurns(peer: WebSocket, socket: Duplex, isShared: () => boolean): void {
  socket.on("data", (chunk: Buffer) => {
    if (chunk.length < SHARED_TURN_BYTES || !isShared()) return;
    peer.pause();
    setImmediate(() => peer.resume());
  });
}

/** One pong at a time, for the latest ping, so that a peer that pings and never reads queues nothing. */
function answerPings(peer: WebSocket): void {
  let latest: Buffer | undefined;
  let isSending = false;
  const answer = (): void => {
    isSending = latest !== undefined && peer.readyState === peer.OPEN;
    if (isSending) peer.pong(latest, false, answer);
    latest = undefined;
  };
  peer.on("ping", (data) => {
    latest = data;
    if (!isSending) answer();
  });
}

function dropWhenSilent(peer: WebSocket, socket: Duplex, silenceMs: number): void {
  const checks = 4;
  let silentChecks = 0;
  socket.on("data", () => (silentChecks = 0));
  const timer = setInterval(() => {
    if (++silentChecks > checks) peer.terminate();
    else if (silentChecks > 1) peer.ping(NO_BYTES);
  }, silenceMs / checks);
  peer.on("close", () => clearInterval(timer));
}
