import { invariant } from "../../primitives/invariant.ts";

/** What the server lets one connection leave unanswered. */
export interface WindowLimits {
  windowBytes: number;
  maxRequests: number;
}

/** The part of the window kept for tenants with little in flight. A quota may delay the others' requests for long. */
const RESERVE = 3 / 8;
/**
 * A request within this part of the window may exceed its tenant's share of bytes. That lets a call or a read pass the
 * tenant's delayed appends, which it may be meant to unblock.
 */
const SMALL = 1 / 8192;

/** So many requests take the server longer than a round trip does. */
const CONGESTED_REQUESTS = 256;
/** Up to this many tenants keep their entry while they have nothing in flight, since most will soon have more. */
const KEPT_TENANTS = 10_000;

interface Usage {
  bytes: number;
  requests: number;
}

/**
 * Shares a connection's flow-control window among tenants. Each may take half of what the others leave, so that some is
 * always left for the next. A subscription holds its part until it is cancelled, so subscriptions do not count against
 * their tenant's share, and have a limit of their own.
 */
export class SendWindow {
  private readonly limits: WindowLimits;
  private readonly total: Usage = { bytes: 0, requests: 0 };
  private readonly tenants: Map<string, Usage> = new Map();
  private subscriptions: number = 0;

  constructor(limits: WindowLimits) {
    this.limits = limits;
  }

  get usedBytes(): number {
    return this.total.bytes;
  }

  get isCongested(): boolean {
    return this.total.requests - this.subscriptions >= CONGESTED_REQUESTS;
  }

  get maxSubscriptions(): number {
    return Math.floor((this.limits.maxRequests * 3) / 4);
  }

  get takesSubscriptions(): boolean {
    return this.subscriptions < this.maxSubscriptions;
  }

  /** `tenant` is absent for a subscription. */
  tryAcquire(tenant: string | undefined, bytes: number): boolean {
    const freeBytes = this.limits.windowBytes - this.total.bytes;
    const freeRequests = this.limits.maxRequests - this.total.requests;
    if (bytes > freeBytes || freeRequests < 1) return false;
    const own = tenant === undefined ? undefined : this.tenants.get(tenant);
    if (own !== undefined && own.requests > 0) {
      if (own.requests + 1 > (own.requests + freeRequests) / 2) return false;
      // A tenant with little in flight may exceed its share. Otherwise a few small reads would block a large append.
      const holdsLittle = own.bytes < freeBytes / 64;
      const { windowBytes } = this.limits;
      const shareBytes = Math.min((freeBytes - own.bytes) / 2, freeBytes - RESERVE * windowBytes);
      if (!holdsLittle && bytes > Math.max(shareBytes, SMALL * windowBytes)) return false;
    }
    this.count(tenant, bytes, 1);
    return true;
  }

  release(tenant: string | undefined, bytes: number): void {
    invariant(this.total.requests > 0, "a request returns its share of the window only once");
    this.count(tenant, -bytes, -1);
  }

  private count(tenant: string | undefined, bytes: number, requests: number): void {
    this.total.bytes += bytes;
    this.total.requests += requests;
    if (tenant === undefined) return void (this.subscriptions += requests);
    let own = this.tenants.get(tenant);
    if (own === undefined) this.tenants.set(tenant, (own = { bytes: 0, requests: 0 }));
    own.bytes += bytes;
    own.requests += requests;
    if (own.requests === 0 && this.tenants.size > KEPT_TENANTS) this.tenants.delete(tenant);
  }
}
