// For a browser, bundlers replace `ws` by the stub that it ships, and this file is never loaded.
import WebSocket from "ws";
import { WeftlogError } from "../wire/errors.ts";
import type { ChannelListener } from "../wire/socket.ts";
import type { MeteredChannel } from "./link.ts";
import { abortable } from "./waiting.ts";

/** Node tells only when a whole write is done, so an upload's progress shows only if it is written in pieces. */
const PIECE_BYTES = 320 * 1024;

export function dialNode(url: string, listener: ChannelListener, signal: AbortSignal): Promise<MeteredChannel> {
  return abortable(signal, (resolve, reject) => {
    const socket = new WebSocket(url, { perMessageDeflate: false });
    let receivedBytes = (): number => 0;
    let cause: Error | undefined;
    socket.on("upgrade", ({ socket: tcp }) => (receivedBytes = () => tcp.bytesRead));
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
    socket.on("open", () => resolve(new PiecewiseChannel(socket, receivedBytes)));
    return () => socket.terminate();
  });
}

/** A proxy may answer anything while its gateway restarts, so no status is taken as final. */
function refusal(url: string, status: number): WeftlogError {
  return new WeftlogError("unavailable", `${url} answered HTTP ${status}; is that the address of a Weftlog gateway?`);
}

class PiecewiseChannel implements MeteredChannel {
  readonly receivedBytes: () => number;
  private readonly socket: WebSocket;
  private readonly queue: { rest: Uint8Array; sent: (() => void) | undefined }[] = [];
  private queuedBytes: number = 0;
  private writingBytes: number = 0;

  constructor(socket: WebSocket, receivedBytes: () => number) {
    this.socket = socket;
    this.receivedBytes = receivedBytes;
  }

  send(message: Uint8Array, sent?: () => void): void {
    this.queue.push({ rest: message, sent });
    this.queuedBytes += message.length;
    this.write();
  }

  /** No closing handshake: nothing is unanswered that anyone waits for, and a silent peer would hold the process. */
  close(): void {
    this.socket.terminate();
  }

  unsentBytes(): number {
    return this.queuedBytes + this.writingBytes;
  }

  private write(): void {
    while (this.queue.length > 0 && this.writingBytes < PIECE_BYTES) {
      const head = this.queue[0]!;
      const piece = head.rest.subarray(0, PIECE_BYTES);
      head.rest = head.rest.subarray(piece.length);
      const fin = head.rest.length === 0;
      if (fin) this.queue.shift();
      this.queuedBytes -= piece.length;
      this.writingBytes += piece.length;
      this.socket.send(piece, { binary: true, fin }, () => {
        this.writingBytes -= piece.length;
        if (fin) head.sent?.();
        this.write();
      });
    }
  }
}
