import { linkedAbort, onAbort, pause } from "../../primitives/abort.ts";
import { type Problem, WeftlogError } from "../../wire/errors.ts";
import type { Page } from "../../wire/page.ts";
import { continued, type ReadRequest } from "../../wire/requests.ts";
import { pageCost } from "../../wire/socket.ts";
import { backoffMs, isRetryable } from "../internal/retry.ts";
import type { Consistency } from "../model/options.ts";
import type { Session } from "../session/session.ts";
import type { GatewayConnection, WaitingSender } from "../transport/connection.ts";
import { encode } from "../transport/exchange.ts";
import type { Link, Reply, LinkRequest, SentRequest } from "../transport/link.ts";

/** Flow control: how many bytes the server may send ahead of the consumer. The last page may exceed it. */
const CREDIT_BYTES = 1024 * 1024;
/** Well under the credit, so that the server reads the next pages while the consumer works on one. */
const PAGE_BYTES = CREDIT_BYTES / 4;

/** Credit is returned once this much is due, so that each small page does not cost a `credit` message. */
export const CREDIT_LOT_BYTES: number = CREDIT_BYTES / 16;

/** Follows a read, and subscribes again after a lost connection. It ends without an error if the client closes. */
export async function* subscribe(
  session: Session,
  first: ReadRequest,
  options: Consistency,
): AsyncGenerator<Page, void> {
  session.checkOpen();
  const { tenant, before = Infinity } = first;
  const { controller, release } = linkedAbort(options.signal, session.closing);
  let request = first;
  let consistency = options;
  let mayDropPosition = true;
  try {
    for (let failures = 1; ; failures++) {
      const { position, isImplicit } = session.positionFor(tenant, consistency);
      try {
        for await (const page of new OpenSubscription(session.connection, { ...request, position }).pages(
          controller.signal,
        )) {
          session.positions.saw(tenant, page.position, true);
          yield page;
          if (page.cursor >= before - 1) return;
          request = continued(request, page);
          consistency = {};
          mayDropPosition = true;
          failures = 1;
        }
      } catch (error) {
        if (controller.signal.aborted || !(error instanceof WeftlogError)) throw error;
        if (error.code === "stale_cursor" && isImplicit && mayDropPosition) {
          session.positions.forget(tenant);
          mayDropPosition = false;
        } else if (!isRetryable(error)) throw error;
      }
      await pause(backoffMs(failures), controller.signal);
    }
  } catch (error) {
    options.signal?.throwIfAborted();
    if (!session.closing.aborted) throw error;
  } finally {
    release();
  }
}

/** One `subscribe` request, and the pages that have arrived for it but are not yet consumed. */
class OpenSubscription implements WaitingSender {
  private readonly connection: GatewayConnection;
  private readonly request: LinkRequest<"subscribe">;
  private sent: SentRequest | undefined;
  private arrived: Page[] = [];
  private problem: Problem | undefined;
  private wake: (() => void) | undefined;

  constructor(connection: GatewayConnection, read: ReadRequest) {
    const request = { ...read, maxBytes: PAGE_BYTES };
    const message = { type: "subscribe", id: 0, request, creditBytes: CREDIT_BYTES } as const;
    const { bytes } = encode(message);
    this.connection = connection;
    this.request = { tenant: read.tenant, message, bytes, receive: (reply) => this.receive(reply) };
  }

  /** A page's credit is due when the consumer asks for the next page. The generator ends only by throwing. */
  async *pages(signal: AbortSignal): AsyncGenerator<Page, void> {
    signal.throwIfAborted();
    this.connection.send(this.request.tenant, this);
    // An abort frees everything at once, even if the consumer never asks again.
    const release = onAbort(signal, () => this.stop());
    try {
      for (let dueBytes = 0; ;) {
        signal.throwIfAborted();
        const page = this.arrived.shift();
        if (page !== undefined) {
          yield page;
          dueBytes += pageCost(page);
          if (dueBytes < CREDIT_LOT_BYTES) continue;
          this.sent?.credit(dueBytes);
          dueBytes = 0;
        } else if (this.problem !== undefined) throw WeftlogError.from(this.problem);
        else await new Promise<void>((resolve) => (this.wake = resolve));
      }
    } finally {
      release();
      this.stop();
    }
  }

  trySend(link: Link): boolean {
    if (link.window?.takesSubscriptions === false) {
      const limit = link.window.maxSubscriptions;
      const advice = "end some, read across the tenant, or use another client";
      const message = `a client can hold ${limit} subscriptions: ${advice}`;
      this.unreachable({ code: "too_large", message, field: "subscriptions", limit });
      return true;
    }
    this.sent = link.tryRequest(this.request);
    return this.sent !== undefined;
  }

  unreachable(problem: Problem): void {
    this.problem = problem;
    this.wake?.();
  }

  private receive(reply: Reply<"subscribe">): void {
    if (reply.type === "error") this.problem = reply.problem;
    else this.arrived.push(reply.page);
    this.wake?.();
  }

  private stop(): void {
    this.connection.withdraw(this.request.tenant, this);
    this.sent?.cancel();
    this.arrived = [];
    this.wake?.();
  }
}
