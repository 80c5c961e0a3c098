import type { ServerResponse } from "node:http";
import type { Socket } from "node:net";
import { WeftlogError } from "../../../packages/wire/errors.ts";
import type { BudgetChain } from "../fairness/byte-budget.ts";

/** Pipelined requests wait in memory. More than this are refused, and at twice as many the connection is closed. */
const MAX_PIPELINED = 32;

/** A request's abort signal and budgeted bytes. The bytes go back once its reply is over and its handler has ended. */
export class RequestLifetime {
  /** Whether the reply has been sent, or its client has left. */
  isOver: boolean = false;
  private isHandling: boolean = false;
  private isAborted: boolean = false;
  private controller: AbortController | undefined;
  private readonly held: [budget: BudgetChain, bytes: number][] = [];

  /** Aborts when the client has left or the server stops. */
  get signal(): AbortSignal {
    this.controller ??= new AbortController();
    if (this.isAborted) this.abort();
    return this.controller.signal;
  }

  /** Takes charge of bytes that were already taken from the budget, to give them back at the end. */
  keep(budget: BudgetChain, bytes: number): void {
    this.held.push([budget, bytes]);
    this.releaseIfDone();
  }

  /** Takes bytes until the end of the request, whether the budget has room or not. */
  take(budget: BudgetChain, bytes: number): void {
    budget.take(bytes);
    this.keep(budget, bytes);
  }

  /** Like `take`, but first waits for room. */
  async reserve(budget: BudgetChain, bytes: number): Promise<void> {
    await budget.reserve(bytes, this.signal);
    this.keep(budget, bytes);
  }

  /** The promise is the handler's own, since one more would delay each reply. */
  handle(handler: () => unknown): Promise<unknown> {
    this.isHandling = true;
    const ended = (): void => {
      this.isHandling = false;
      this.releaseIfDone();
    };
    let handling: Promise<unknown>;
    try {
      handling = Promise.resolve(handler());
    } catch (error) {
      handling = Promise.reject(error as Error);
    }
    handling.then(ended, ended);
    return handling;
  }

  /** Throws if the client has left. Unlike `signal`, it lets long work finish while the server stops. */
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
    if (this.isOver && !this.isHandling) for (const [budget, bytes] of this.held.splice(0)) budget.give(bytes);
  }
}

/** One abort reason for all: an error for each request would stall the server when thousands leave at once. */
const ENDED = new DOMException("the client has left, or the server is stopping", "AbortError");

/** Tracks the requests that are not fully answered, and aborts them when their client leaves or the server stops. */
export class OpenRequests {
  isStopping: boolean = false;
  /** When a socket closes, Node tells only the reply being written. This finds those pipelined behind it. */
  private readonly bySocket: Map<Socket, Map<ServerResponse, RequestLifetime>> = new Map();
  private count: number = 0;
  private whenIdle: (() => void) | undefined;

  /** Starts tracking a request. Returns false if its socket is closed, or has just been for pipelining too many. */
  begin(response: ServerResponse): boolean {
    const { socket } = response.req;
    if (socket.destroyed) return false;
    const open = this.openOn(socket);
    if (open.size >= 2 * MAX_PIPELINED) {
      socket.destroy();
      return false;
    }
    open.set(response, new RequestLifetime());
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

  /** For a request whose client has already left, it gives a lifetime that is over. */
  of(response: ServerResponse): RequestLifetime {
    const known = this.bySocket.get(response.req.socket)?.get(response);
    if (known !== undefined) return known;
    const over = new RequestLifetime();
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
      for (const [response, lifetime] of open) {
        if (!response.headersSent) response.setHeader("Connection", "close");
        lifetime.abort();
      }
    }
    if (this.count > 0) await new Promise<void>((resolve) => (this.whenIdle = resolve));
  }

  private openOn(socket: Socket): Map<ServerResponse, RequestLifetime> {
    const known = this.bySocket.get(socket);
    if (known !== undefined) return known;
    const open = new Map<ServerResponse, RequestLifetime>();
    this.bySocket.set(socket, open);
    socket.once("close", () => {
      this.bySocket.delete(socket);
      for (const response of open.keys()) this.end(open, response);
    });
    return open;
  }

  private end(open: Map<ServerResponse, RequestLifetime>, response: ServerResponse): void {
    open.get(response)?.end();
    if (open.delete(response) && --this.count === 0) this.whenIdle?.();
  }
}
