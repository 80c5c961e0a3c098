import { onAbort } from "../../../packages/primitives/abort.ts";
import { type MaybePromise, orElse } from "../../../packages/primitives/maybe-promise.ts";
import { overQuota } from "../../../packages/vlog/contract.ts";
import { WeftlogError } from "../../../packages/wire/errors.ts";
import { ALL_TENANTS } from "../../../packages/wire/requests.ts";
import type { TenantContext } from "../auth/tenant-context.ts";
import type { Claim, Service } from "../contract/service.ts";
import { traceWait } from "./read-trace.ts";

/**
 * The quotas of read rate and of subscriptions. A `Reader` sends claims from the gateway that has the client, and
 * `grantClaim` answers them on a gateway that indexes the tenant's log.
 */

/** A forwarded subscription that is not renewed, as when its gateway has died, stops counting after this long. */
export const LEASE_MS: number = 30_000;

export async function grantClaim(
  { log, vlog, tenant, rights }: TenantContext,
  claim: Claim,
  signal?: AbortSignal,
): Promise<void> {
  // A service's readers use none of the tenant's quota.
  if (rights.isService) return rights.require("read");
  const account = log.accounts.of(tenant.id);
  if (claim.type === "turn") return account.awaitReadTurn(signal ?? new AbortController().signal);
  rights.require("read");
  if (claim.type !== "follow") account.leases.delete(claim.id);
  if (claim.type === "unsubscribe") return;
  const { subscriptions: limit = Infinity } = vlog.quota(tenant);
  if (claim.type !== "renew" && account.total("subscriptions") >= limit) {
    throw WeftlogError.from(overQuota("subscriptions", limit));
  }
  if (claim.type !== "follow") return void account.leases.set(claim.id, performance.now() + LEASE_MS);
  account.localSubscriptions++;
  onAbort(signal, () => account.localSubscriptions--);
}

/** Keeps one reader within its tenant's quotas. */
export class QuotaReader {
  private readonly service: Service;
  private readonly token: string;
  private readonly tenant: string;

  constructor(service: Service, token: string, tenant: string) {
    this.service = service;
    this.token = token;
    this.tenant = tenant;
  }

  /** Repeats a read that the rate refuses, each time its turn comes. While it waits, it holds no memory for a page. */
  paced<Value>(read: () => MaybePromise<Value>, signal: AbortSignal, traceparent?: string): MaybePromise<Value> {
    return orElse(read(), async (error) => {
      if (!(error instanceof WeftlogError) || error.details.retryAfterMs === undefined) throw error;
      const turn = this.service.claim(this.token, { type: "turn", tenant: this.tenant }, signal);
      traceWait("quota", traceparent, turn);
      await turn;
      return this.paced(read, signal, traceparent);
    });
  }

  /** Counts as one of the tenant's subscriptions while `serve` runs. One across tenants counts for none. */
  async subscribed(serve: () => Promise<void>): Promise<void> {
    if (this.tenant === ALL_TENANTS) return serve();
    const ended = new AbortController();
    try {
      await this.service.claim(this.token, { type: "follow", tenant: this.tenant }, ended.signal);
      await serve();
    } finally {
      ended.abort(null);
    }
  }
}
