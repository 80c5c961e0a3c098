// For a browser, bundlers replace `ws` by the stub that it ships, and this file is never loaded.
import type { Socket } from "node:net";
import WebSocket, * as ws from "ws";
import { abortable } from "../../primitives/abort.ts";
import { WeftlogError } from "../../wire/errors.ts";
import { returnMemory } from "../../wire/message-memory.ts";
import type { ChannelListener } from "../../wire/socket.ts";
import type { MeteredChannel } from "./link.ts";

/** A little more than a full frame of small appends, which so stays whole. */
const PIECE_BYTES = 320 * 1024;

const WORTH_A_WRITE_BYTES = 32 * 1024;

const CONTINUATION = 0;
const BINARY = 2;

/** `ws` exports this, and its types leave it out. */
interface Framing {
  Sender: { frame(data: Buffer, options: Record<string, number | boolean>): [head: Buffer, body: Buffer] };
}

export function dialNode(url: string, listener: ChannelListener, signal: AbortSignal): Promise<MeteredChannel> {
  return abortable(signal, (resolve, reject) => {
    const socket = new WebSocket(url, { perMessageDeflate: false });
    let tcp: Socket;
    let cause: Error | undefined;
    socket.on("upgrade", (response) => (tcp = response.socket));
    socket.on("unexpected-response", (_request, { statusCode = 0 }) => {
      cause = refusal(url, statusCode);
      socket.terminate();
    });
    socket.on("error", (error: Error & { code?: string }) => {
      cause ??= new Error(`${url}: ${error.message || error.code}`);
    });
    socket.on("close", () => {
      reject(cause);
      listener.closed(cause);
    });
    socket.on("message", (message) => listener.message(message as Uint8Array));
    socket.on("open", () => resolve(channelOf(socket, tcp)));
    return () => socket.terminate();
  });
}

/** A proxy may answer anything while its gateway restarts, so no status is taken as final. */
function refusal(url: string, status: number): WeftlogError {
  return new WeftlogError("unavailable", `${url} answered HTTP ${status}; is that the address of a Weftlog gateway?`);
}

/**
 * Megabytes of an upload can wait in buffers where its progress cannot be seen. So it goes in pieces with WebSocket
 * pings between them, whose pongs show that the server is still receiving.
 */
function channelOf(socket: WebSocket, tcp: Socket): MeteredChannel {
  let bytesSincePing = 0;

  function count(bytes: number): void {
    bytesSincePing += bytes;
    if (bytesSincePing < PIECE_BYTES / 2) return;
    bytesSincePing = 0;
    socket.ping();
  }

  function sendLarge(message: Uint8Array, sent: (() => void) | undefined): void {
    const written = (): void => {
      returnMemory(message);
      sent?.();
    };
    for (let at = 0; at < message.length; at += PIECE_BYTES) {
      const piece = message.subarray(at, at + PIECE_BYTES);
      const fin = at + piece.length === message.length;
      const [head, body] = frameInPlace(piece, at === 0 ? BINARY : CONTINUATION, fin);
      tcp.write(head);
      tcp.write(body, fin ? written : undefined);
      count(piece.length);
    }
    tcp.uncork();
  }

  return {
    receivedBytes: () => tcp.bytesRead,
    send(message, sent) {
      // The requests of one turn leave in one write.
      if (tcp.writableCorked === 0) {
        tcp.cork();
        process.nextTick(() => tcp.uncork());
      }
      if (message.length >= WORTH_A_WRITE_BYTES && socket.readyState === WebSocket.OPEN)
        return sendLarge(message, sent);
      socket.send(message, sent);
      count(message.length);
    },
    // No closing handshake: nobody waits for an answer by now, and a silent peer would hold up the process's exit.
    close: () => socket.terminate(),
  };
}

/**
 * Masks the piece where it lies. `socket.send` would mask it into new memory, and so make a busy program collect its
 * whole heap several times a second. With no compression `ws` queues nothing, so its frames and these stay in order.
 */
function frameInPlace(piece: Uint8Array, opcode: number, fin: boolean): [head: Buffer, body: Buffer] {
  const data = Buffer.from(piece.buffer, piece.byteOffset, piece.length);
  return (ws as unknown as Framing).Sender.frame(data, { opcode, fin, mask: true, readOnly: false });
}
