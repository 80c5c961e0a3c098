import { IncomingMessage } from "node:http";
import type { Socket } from "node:net";
import type { Duplex } from "node:stream";
import { type WebSocket, WebSocketServer } from "ws";
import { unbundle } from "../../../packages/wire/bundle.ts";
import { NO_BYTES } from "../../../packages/wire/bytes.ts";
import { returnMemory } from "../../../packages/wire/message-memory.ts";
import { type Channel, MAX_MESSAGE_BYTES, SOCKET_PATH } from "../../../packages/wire/socket.ts";
import type { TokenIdentity } from "../contract/service.ts";
import type { HttpContext } from "../http/context.ts";
import { refuseConnection } from "../http/problem.ts";
import { ServerConnection, MAX_HELLO_BYTES } from "./connection.ts";
import { SocketIntake } from "./socket-intake.ts";

const GOING_AWAY = 1001;
const UNSUPPORTED_DATA = 1003;
/** How long a peer has to answer a close before its socket is cut. */
const CLOSE_TIMEOUT_MS = 2000;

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

/** Serves the SDK's WebSockets. The HTTP handshake needs no token: each connection gets one in its `hello`. */
export class SocketServer {
  private readonly context: HttpContext;
  private readonly silenceMs: number;
  private readonly open: Map<WebSocket, ServerConnection> = new Map();
  private count: number = 0;
  private readonly server: WebSocketServer = new WebSocketServer({
    noServer: true,
    clientTracking: false,
    maxPayload: MAX_MESSAGE_BYTES,
    autoPong: false,
  });

  /** A peer is dropped if, for `silenceMs`, it sends nothing despite pings, or reads no message sent to it. */
  constructor(context: HttpContext, silenceMs: number) {
    this.context = context;
    this.silenceMs = silenceMs;
    this.server.on("wsClientError", (_error, socket) => refuseConnection({ code: "WEBSOCKET_HANDSHAKE" }, socket));
  }

  upgrade(request: IncomingMessage, socket: Duplex, head: Buffer): void {
    if (this.context.openRequests.isStopping) return void socket.destroy();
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
    const { service, memory, connections } = this.context;
    const onBug = (error: unknown): void => void this.context.report(error);
    let intake: SocketIntake | undefined;
    const onWelcome = (token: string, identity: TokenIdentity): void => {
      // An admin's or service's message shows its tenant only once it is whole. Until then the socket is charged.
      const { bodies } = memory.forCaller(token, identity, `$socket-${++this.count}`);
      const tenant = identity.tenant ?? "";
      intake = new SocketIntake({ peer, connection, bodies, scheduler: this.context.scheduler(), tenant });
      connections.claim(socket as Socket, identity);
    };
    const end = (closeCode?: number): void => {
      intake?.close();
      connection.closed();
      if (closeCode !== undefined) close(peer, closeCode);
    };
    const traffic = { sentMessages: 0, isPaused: (): boolean => intake?.isPaused ?? false };
    const channel = channelOf(peer, traffic, end);
    const connection: ServerConnection = new ServerConnection({ service, memory, channel, onWelcome, onBug });
    this.open.set(peer, connection);
    peer.on("message", (data: Buffer, isBinary) => {
      if (isBinary) unbundle(data, intake ?? connection);
      else end(UNSUPPORTED_DATA);
    });
    peer.on("error", () => end(GOING_AWAY));
    peer.on("close", () => {
      this.open.delete(peer);
      end();
    });
    socket.on("data", (chunk: Buffer) => intake?.chunk(chunk.length));
    limitUnauthenticated(peer, socket, connection);
    answerPings(peer);
    dropWhenStuck(peer, socket, traffic, this.silenceMs);
  }
}

interface Traffic {
  sentMessages: number;
  /** Whether the server has stopped reading the socket, in which case silence is not the peer's fault. */
  isPaused(): boolean;
}

function channelOf(peer: WebSocket, traffic: Traffic, broken: () => void): Channel {
  return {
    send(message, sent) {
      peer.send(message, (error) => {
        // End at once. The `close` event comes later, and until then each failed page would cause another read.
        if (error) broken();
        else returnMemory(message);
        traffic.sentMessages++;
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

/** Limits the bytes before `hello` is accepted. Otherwise `ws` would buffer a full-size message with no token. */
function limitUnauthenticated(peer: WebSocket, socket: Duplex, connection: ServerConnection): void {
  let bytes = 0;
  socket.on("data", function count(chunk: Buffer) {
    bytes += chunk.length;
    if (connection.isWelcome) socket.off("data", count);
    else if (bytes > 2 * MAX_HELLO_BYTES) peer.terminate();
  });
}

/** Sends one pong at a time, for the latest ping, so that pongs cannot pile up for a peer that never reads. */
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

function dropWhenStuck(peer: WebSocket, socket: Duplex, traffic: Traffic, silenceMs: number): void {
  const checks = 4;
  let silentChecks = 0;
  let blockedChecks = 0;
  socket.on("data", () => (silentChecks = 0));
  const timer = setInterval(() => {
    silentChecks = traffic.isPaused() ? 0 : silentChecks + 1;
    blockedChecks = traffic.sentMessages === 0 && peer.bufferedAmount > 0 ? blockedChecks + 1 : 0;
    traffic.sentMessages = 0;
    if (silentChecks > checks || blockedChecks > checks) peer.terminate();
    else if (silentChecks > 1) peer.ping(NO_BYTES);
  }, silenceMs / checks);
  peer.on("close", () => clearInterval(timer));
}
