// For a browser, bundlers replace `ws` by the stub that it ships, and this file is never loaded.
import type { Socket } from "node:net";
import WebSocket from "ws";
import { abortable } from "../../primitives/abort.ts";
import { WeftlogError } from "../../wire/errors.ts";
import { returnMemory } from "../../wire/message-memory.ts";
import type { ChannelListener } from "../../wire/socket.ts";
import type { MeteredChannel } from "./link.ts";

/** A little more than a full frame of small appends, so that such a frame is sent as one fragment. */
const FRAGMENT_BYTES = 320 * 1024;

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

/** Every status counts as transient, since a proxy may answer anything while its gateway restarts. */
function refusal(url: string, status: number): WeftlogError {
  return new WeftlogError("unavailable", `${url} answered HTTP ${status}; is that the address of a Weftlog gateway?`);
}

/**
 * Megabytes of an upload can wait in buffers, where their progress cannot be seen. So a large message is sent in
 * fragments with WebSocket pings between them. The pongs show that the server is still receiving.
 */
function channelOf(socket: WebSocket, tcp: Socket): MeteredChannel {
  let bytesSincePing = 0;

  function sendInFragments(message: Uint8Array, written: () => void): void {
    for (let at = 0; at < message.length; at += FRAGMENT_BYTES) {
      const fragment = message.subarray(at, at + FRAGMENT_BYTES);
      const fin = at + fragment.length === message.length;
      socket.send(fragment, { fin }, fin ? written : undefined);
      bytesSincePing += fragment.length;
      if (bytesSincePing < FRAGMENT_BYTES / 2) continue;
      bytesSincePing = 0;
      socket.ping();
    }
  }

  return {
    receivedBytes: () => tcp.bytesRead,
    send(message, sent) {
      sendInFragments(message, () => {
        returnMemory(message);
        sent?.();
      });
    },
    // No closing handshake: nobody waits for an answer by now, and a silent peer would hold up the process's exit.
    close: () => socket.terminate(),
  };
}
