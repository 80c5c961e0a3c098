import type { ServerResponse } from "node:http";
import type { Socket } from "node:net";
import { WeftlogError } from "../../../packages/wire/errors.ts";

/** Replies to pipelined requests wait in memory for their turn. */
const MAX_PIPELINED = 32;

/** The requests that have no whole reply yet. It tells them when their client leaves or the server stops. */
export class Exchanges {
  isStopping: boolean = false;
  /** Node tells only the reply whose turn it is that its socket closed, so the others are found through this. */
  private readonly bySocket: Map<Socket, Map<ServerResponse, AbortController | undefined>> = new Map();
  private count: number = 0;
  private whenIdle: (() => void) | undefined;

  /** Throws if the request cannot be taken on. */
  begin(response: ServerResponse): void {
    if (this.isStopping) throw new WeftlogError("unavailable", "the server is stopping");
    const open = this.openOn(response.req.socket);
    if (open.size >= MAX_PIPELINED) {
      throw new WeftlogError("unavailable", `a connection may have ${MAX_PIPELINED} requests unanswered`);
    }
    open.set(response, undefined);
    this.count++;
    response.on("close", () => this.end(open, response));
  }

  /** Aborts when the client has left or the server stops. */
  signalOf(response: ServerResponse): AbortSignal {
    const open = this.bySocket.get(response.req.socket);
    if (this.isStopping || open?.has(response) !== true) return AbortSignal.abort();
    const controller = open.get(response) ?? new AbortController();
    open.set(response, controller);
    return controller.signal;
  }

  /** Aborts what waits, and resolves once every request has had its reply. */
  async stop(): Promise<void> {
    this.isStopping = true;
    for (const open of this.bySocket.values()) {
      for (const [response, controller] of open) {
        if (!response.headersSent) response.setHeader("Connection", "close");
        controller?.abort();
      }
    }
    if (this.count > 0) await new Promise<void>((resolve) => (this.whenIdle = resolve));
  }

  private openOn(socket: Socket): Map<ServerResponse, AbortController | undefined> {
    const known = this.bySocket.get(socket);
    if (known !== undefined) return known;
    const open = new Map<ServerResponse, AbortController | undefined>();
    this.bySocket.set(socket, open);
    socket.once("close", () => {
      this.bySocket.delete(socket);
      for (const response of open.keys()) this.end(open, response);
    });
    return open;
  }

  private end(open: Map<ServerResponse, AbortController | undefined>, response: ServerResponse): void {
    open.get(response)?.abort();
    if (open.delete(response) && --this.count === 0) this.whenIdle?.();
  }
}
