/** What readers ask of their tenant's account. The two ends may be on different gateways. */
import { randomUUID } from "node:crypto";
import { overQuota } from "../../../packages/vlog/index/refusals.ts";
import { quotaOf } from "../../../packages/vlog/index/usage.ts";
import { WeftlogError } from "../../../packages/wire/errors.ts";
import type { Claim, Service } from "../service.ts";
import type { Visit } from "../service/visit.ts";

const RENEW_MS = 10_000;
/** Only a subscription whose end was never told, as when its gateway died, counts for this long. */
const LAPSE_MS = 3 * RENEW_MS;

export async function grant({ log, tenant, rights }: Visit, claim: Claim, signal?: AbortSignal): Promise<void> {
  const account = log.accounts.of(tenant.id);
  if (claim.type === "turn") return account.awaitReadTurn(signal ?? new AbortController().signal);
  rights.require("read");
  account.subscriptions.delete(claim.id);
  if (claim.type === "unsubscribe") return;
  const { subscriptions: limit = Infinity } = quotaOf(log.catalog, tenant);
  if (claim.type === "subscribe" && account.total("subscriptions") >= limit) {
    throw WeftlogError.from(overQuota("subscriptions", limit));
  }
  account.subscriptions.set(claim.id, performance.now() + LAPSE_MS);
}

/** One reader's way to its tenant's quotas. */
export class Reader {
  private readonly service: Service;
  private readonly token: string;
  private readonly tenant: string;

  constructor(service: Service, token: string, tenant: string) {
    this.service = service;
    this.token = token;
    this.tenant = tenant;
  }

  /** Repeats a read that the rate refuses, each time its turn comes. It waits outside `read`, so it holds nothing. */
  async paced<Value>(read: () => Promise<Value>, signal: AbortSignal): Promise<Value> {
    for (;;) {
      try {
        return await read();
      } catch (error) {
        if (!(error instanceof WeftlogError) || error.details.retryAfterMs === undefined) throw error;
      }
      await this.service.claim(this.token, { type: "turn", tenant: this.tenant }, signal);
    }
  }

  /** Counts as one of the tenant's subscriptions while `serve` runs. */
  async subscribed(serve: () => Promise<void>): Promise<void> {
    const { service, token, tenant } = this;
    const id = randomUUID();
    // What fails these also fails the subscription's next read, or lets it lapse.
    const tell = (type: "renew" | "unsubscribe"): void =>
      void service.claim(token, { type, tenant, id }).catch(() => {});
    await service.claim(token, { type: "subscribe", tenant, id });
    const timer = setInterval(() => tell("renew"), RENEW_MS).unref();
    try {
      await serve();
    } finally {
      clearInterval(timer);
      tell("unsubscribe");
    }
  }
}
