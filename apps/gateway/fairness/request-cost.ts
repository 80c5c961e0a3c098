/**
 * Bounds the memory that requests hold in a gateway, on the socket, over HTTP and as Durable Streams.
 *
 * Whatever a request holds is in one of three budgets, and counts against its token, its tenant and the gateway:
 *
 *   requests  the objects of an open request. It may stay open for long, so past the limit a new one is refused.
 *   bodies    what a client sent, from before it is read until it is answered. Past the limit, no more is read.
 *   replies   what a client gets, from before it is made until it has been sent. Past the limit, no more is made.
 *
 * To rule out deadlock, a request that holds bytes of one budget may wait only for a budget further down this list.
 */
import { getHeapStatistics } from "node:v8";
import { WeftlogError } from "../../../packages/wire/errors.ts";
import { MAX_LIST_BYTES, MAX_METADATA_BYTES, MAX_PARSED_ITEMS } from "../../../packages/wire/limits.ts";
import { ByteBudget, BudgetChain } from "./byte-budget.ts";

const MIB = 1024 * 1024;
/** The limits for a gateway and for a tenant. Each holds for bodies, and separately for replies. */
const GATEWAY_BYTES = 256 * MIB;
const TENANT_BYTES = 96 * MIB;
const TOKEN_BODY_BYTES = 64 * MIB;
/** The limit on replies for a tenant's token, and for one socket of the admin or a service. */
export const REPLY_BYTES: number = 32 * MIB;

/** The promises, closures and buffers of an open request, beside what was parsed for it. */
const OPEN_REQUEST_BYTES = 8 * 1024;
/** `[{},{},…]` takes this many times its length once it is parsed. */
const PARSED_FACTOR = 24;
/** What one value of JSON may take once it is parsed. */
export const PARSED_ITEM_BYTES: number = 72;

/** The three budgets, as they apply to one caller. */
export interface CallerBudgets {
  requests: BudgetChain;
  bodies: BudgetChain;
  replies: BudgetChain;
}

type Kind = keyof CallerBudgets;

export class MemoryBudgets {
  private readonly byToken: Record<Kind, ByteBudget>;
  private readonly byTenant: Record<Kind, ByteBudget>;
  private readonly limits: Record<Kind, [gatewayBytes: number, tenantBytes: number]>;
  /** By kind and token id. Whoever holds bytes of one keeps it alive. */
  private readonly ofServices: Map<string, WeakRef<ByteBudget>> = new Map();

  /** Open requests are objects and not buffers, so their budget follows the heap's size. */
  constructor(heapBytes: number = getHeapStatistics().heap_size_limit) {
    this.byToken = {
      requests: new ByteBudget(Infinity, heapBytes / 8),
      bodies: new ByteBudget(Infinity, TOKEN_BODY_BYTES),
      replies: new ByteBudget(Infinity, REPLY_BYTES),
    };
    this.limits = {
      requests: [heapBytes / 4, heapBytes / 6],
      bodies: [GATEWAY_BYTES, TENANT_BYTES],
      replies: [GATEWAY_BYTES, TENANT_BYTES],
    };
    this.byTenant = {
      requests: new ByteBudget(...this.limits.requests),
      bodies: new ByteBudget(...this.limits.bodies),
      replies: new ByteBudget(...this.limits.replies),
    };
  }

  /** What all callers together hold of each budget. */
  held(): [kind: string, bytes: number][] {
    return Object.entries(this.byTenant).map(([kind, { heldBytes }]) => [kind, heldBytes]);
  }

  /**
   * The admin and each service have a tenant's limits for each `name` that they act on. Those are counted apart from the
   * tenant's own, so that they can serve one with no room. Their replies also count in `socket`.
   */
  forCaller(
    token: string,
    { tenant, service }: { tenant?: string | undefined; service?: string | undefined },
    name: string,
    socket?: ByteBudget,
  ): CallerBudgets {
    const key = tenant ?? `$${service ?? "admin"} ${name}`;
    const budgetFor = (kind: Kind): BudgetChain => {
      const byTenant = new BudgetChain(this.byTenant[kind], key);
      if (tenant !== undefined) return new BudgetChain(this.byToken[kind], token, byTenant);
      const byCaller =
        service === undefined ? byTenant : new BudgetChain(this.ofService(service, kind), name, byTenant);
      return kind === "replies" && socket ? new BudgetChain(socket, name, byCaller) : byCaller;
    };
    return { requests: budgetFor("requests"), bodies: budgetFor("bodies"), replies: budgetFor("replies") };
  }

  /**
   * A service has half of the gateway's total over all names. Names that hold little are served up to three quarters, so
   * that a few stalled tenants stop neither its other tenants nor its heartbeats.
   */
  private ofService(service: string, kind: Kind): ByteBudget {
    const key = `${kind} ${service}`;
    const known = this.ofServices.get(key)?.deref();
    if (known !== undefined) return known;
    for (const [each, budget] of this.ofServices) if (budget.deref() === undefined) this.ofServices.delete(each);
    const [gatewayBytes, tenantBytes] = this.limits[kind];
    const budget = new ByteBudget(gatewayBytes / 2, tenantBytes, 0.75 * gatewayBytes);
    this.ofServices.set(key, new WeakRef(budget));
    return budget;
  }
}

/** Charges for an open request with `textBytes` of arguments. Returns the bytes, which the caller must give back. */
export function chargeRequest({ requests }: CallerBudgets, textBytes: number): number {
  if (!requests.hasRoom) throw tooManyOpen();
  const bytes =
    OPEN_REQUEST_BYTES + textBytes + Math.min(PARSED_FACTOR * textBytes, PARSED_ITEM_BYTES * MAX_PARSED_ITEMS);
  requests.take(bytes);
  return bytes;
}

export function tooManyOpen(): WeftlogError {
  const message = "the gateway holds as many requests and subscriptions for this token or tenant as it can; try again";
  return new WeftlogError("unavailable", message);
}

/** How large a call's answer can be, if it is not small: a page of a list, or a book's metadata. */
export type AnswerSize = "list" | "metadata" | undefined;

/**
 * Reserves memory for a call's answer, and returns the budget and the bytes to give back. Only a list waits for room
 * among the replies. Any other answer counts as part of its open request, since a write that a quota holds back must
 * not take the room that its token's reads need.
 */
export async function reserveAnswer(
  budgets: CallerBudgets,
  size: AnswerSize,
  signal: AbortSignal,
): Promise<[BudgetChain, number]> {
  if (size === "list") {
    await budgets.replies.reserve(MAX_LIST_BYTES, signal);
    return [budgets.replies, MAX_LIST_BYTES];
  }
  const bytes = size === "metadata" ? MAX_METADATA_BYTES : 0;
  budgets.requests.take(bytes);
  return [budgets.requests, bytes];
}
