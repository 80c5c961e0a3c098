import type { Host } from "./ports.ts";

/** A request while it is in the table. Its owner may move the deadline. */
export type Pending<Request> = Request & { readonly id: number; deadlineMs: number; resendAtMs: number };

export interface RequestHandlers<Request> {
  /** Sends the request, for the first time or again. Returns the milliseconds to wait before the next send. */
  send(request: Pending<Request>): number;
  /** Whether to give up before the deadline, for example because the peer has failed. Asked on every tick. */
  shouldGiveUp?(request: Pending<Request>): boolean;
  /** Called for a request that was given up, after it has left the table. */
  gaveUp(request: Pending<Request>): void;
}

/** Requests that await a reply over the bus, which may lose either. Each is resent until answered or given up. */
export class PendingRequests<Request extends object> {
  nextId: number = 1;
  private readonly host: Host;
  private readonly handlers: RequestHandlers<Request>;
  private readonly requests: Map<number, Pending<Request>> = new Map();

  constructor(host: Host, handlers: RequestHandlers<Request>) {
    this.host = host;
    this.handlers = handlers;
  }

  /** Adds a request, and sends it at once. */
  add(request: Request, timeoutMs: number, id: number = this.nextId++): Pending<Request> {
    const pending = Object.assign(request, { id, deadlineMs: this.host.monotonicMs() + timeoutMs, resendAtMs: 0 });
    this.requests.set(id, pending);
    this.send(pending);
    return pending;
  }

  get(id: number): Pending<Request> | undefined {
    return this.requests.get(id);
  }

  /** Removes a request and returns it. A late or repeated reply finds none. */
  take(id: number): Pending<Request> | undefined {
    const request = this.requests.get(id);
    this.requests.delete(id);
    return request;
  }

  values(): Iterable<Pending<Request>> {
    return this.requests.values();
  }

  /** Sends a request now, and restarts its wait for the next send. */
  send(request: Pending<Request>): void {
    request.resendAtMs = this.host.monotonicMs() + this.handlers.send(request);
  }

  tick(): void {
    const nowMs = this.host.monotonicMs();
    for (const request of this.requests.values()) {
      if (nowMs >= request.deadlineMs || this.handlers.shouldGiveUp?.(request)) {
        this.requests.delete(request.id);
        this.handlers.gaveUp(request);
      } else if (nowMs >= request.resendAtMs) this.send(request);
    }
  }
}
