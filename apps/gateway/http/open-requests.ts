import type { ServerResponse } from "node:http";
import type { Socket } from "node:net";
import { WeftlogError } from "../../../packages/wire/errors.ts";
import type { Share } from "../fairness/byte-budget.ts";

/** Pipelined requests wait in memory for their turn. */
const MAX_PIPELINED = 32;

/** One request and its reply. What it holds goes back once the reply has been sent and its handler has ended. */
export class Exchange {
  /** Whether the reply has been sent, or its client has left. */
  isOver: boolean = false;
  private isHandling: boolean = false;
  private isAborted: boolean = false;
  private controller: AbortController | undefined;
  private readonly held: [share: Share, bytes: number][] = [];

  /** Aborts when the client has left or the server stops. */
  get signal(): AbortSignal {
    this.controller ??= new AbortController();
    if (this.isAborted) this.abort();
    return this.controller.signal;
  }

  /** For bytes that have been taken from the share already. */
  keep(share: Share, bytes: number): void {
    this.held.push([share, bytes]);
    this.releaseIfDone();
  }

  /** Whether the share has room or not. */
  take(share: Share, bytes: number): void {
    share.take(bytes);
    this.keep(share, bytes);
  }

  /** Waits for room in the share. */
  async reserve(share: Share, bytes: number): Promise<void> {
    if (share.hasRoom) return this.take(share, bytes);
    await share.reserve(bytes, this.signal);
    this.keep(share, bytes);
  }

  async handle<Result>(handler: () => Promise<Result>): Promise<Result> {
    this.isHandling = true;
    try {
      return await handler();
    } finally {
      this.isHandling = false;
      this.releaseIfDone();
    }
  }

  /** For long work that is worth finishing while the server stops, but not once its client has left. */
  readonly stopIfOver: () => void = () => {
    if (this.isOver) throw new WeftlogError("unavailable", "the client has left");
  };

  abort(): void {
    this.isAborted = true;
    this.controller?.abort(ENDED);
  }

  end(): void {
    this.isOver = true;
    this.abort();
    this.releaseIfDone();
  }

  private releaseIfDone(): void {
    if (this.isOver && !this.isHandling) for (const [share, bytes] of this.held.splice(0)) share.give(bytes);
  }
}

/** Shared, since making an error for each would stall the server when thousands of clients leave at once. */
const ENDED = new DOMException("the client has left, or the server is stopping", "AbortError");

/** The requests that have no whole reply yet. It tells them when their client leaves or the server stops. */
export class Exchanges {
  isStopping: boolean = false;
  /** Node tells only the reply whose turn it is that its socket closed, so the others are found through this. */
  private readonly bySocket: Map<Socket, Map<ServerResponse, Exchange>> = new Map();
  private count: number = 0;
  private whenIdle: (() => void) | undefined;

  /** Says whether the request is taken on. If it is one too many for its connection, that is closed. */
  begin(response: ServerResponse): boolean {
    const { socket } = response.req;
    if (socket.destroyed) return false;
    const open = this.openOn(socket);
    if (open.size >= 2 * MAX_PIPELINED) {
      socket.destroy();
      return false;
    }
    open.set(response, new Exchange());
    this.count++;
    response.on("close", () => this.end(open, response));
    return true;
  }

  /** Throws if the request must be refused, whatever it asks for. */
  check(response: ServerResponse): void {
    if (this.isStopping) throw new WeftlogError("unavailable", "the server is stopping");
    if ((this.bySocket.get(response.req.socket)?.size ?? 0) > MAX_PIPELINED) {
      throw new WeftlogError("unavailable", `a connection may have ${MAX_PIPELINED} requests unanswered`);
    }
  }

  of(response: ServerResponse): Exchange {
    const known = this.bySocket.get(response.req.socket)?.get(response);
    if (known !== undefined) return known;
    const over = new Exchange();
    over.end();
    return over;
  }

  /** Whether the connection waits for the server, and not for its client. */
  isServing(socket: Socket): boolean {
    return socket.writableLength === 0 && (this.bySocket.get(socket)?.size ?? 0) > 0;
  }

  /** Aborts what waits, and resolves once every request has had its reply. */
  async stop(): Promise<void> {
    this.isStopping = true;
    for (const open of this.bySocket.values()) {
      for (const [response, exchange] of open) {
        if (!response.headersSent) response.setHeader("Connection", "close");
        exchange.abort();
      }
    }
    if (this.count > 0) await new Promise<void>((resolve) => (this.whenIdle = resolve));
  }

  private openOn(socket: Socket): Map<ServerResponse, Exchange> {
    const known = this.bySocket.get(socket);
    if (known !== undefined) return known;
    const open = new Map<ServerResponse, Exchange>();
    this.bySocket.set(socket, open);
    socket.once("close", () => {
      this.bySocket.delete(socket);
      for (const response of open.keys()) this.end(open, response);
    });
    return open;
  }

  private end(open: Map<ServerResponse, Exchange>, response: ServerResponse): void {
    open.get(response)?.end();
    if (open.delete(response) && --this.count === 0) this.whenIdle?.();
  }
}
