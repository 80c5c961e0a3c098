import type { Rights } from "../../../packages/wire/rights.ts";
import { LaneCache } from "../contract/lane-cache.ts";
import type { AppendLane, Service, TokenIdentity } from "../contract/service.ts";
import type { CallerBudgets } from "../fairness/request-cost.ts";

/** What follows from a valid token. */
export interface Caller {
  token: string;
  identity: TokenIdentity;
  rights: Rights;
  budgets: CallerBudgets;
  /** Only a known caller has one. */
  lane: AppendLane | undefined;
}

/**
 * The tenants' tokens that were authenticated lately, by the `Authorization` header that carried them. A token's rights
 * never change, and a lane that is current shows that the token is still valid. So a revocation holds at once.
 */
export class KnownCallers {
  private readonly service: Service;
  private readonly byHeader: LaneCache<Caller> = new LaneCache();

  constructor(service: Service) {
    this.service = service;
  }

  find(header: string): Caller | undefined {
    const caller = this.byHeader.get(header);
    if (caller === undefined) return undefined;
    if (!caller.lane?.isCurrent) caller.lane = this.service.lane?.(caller.token, caller.identity.tenant!);
    if (caller.lane === undefined) return undefined;
    caller.identity.position = caller.lane.position;
    return caller;
  }

  add(header: string, caller: Caller): void {
    // A header that is padded with spaces could be kilobytes long.
    if (caller.identity.tenant === undefined || header.length > "Bearer ".length + caller.token.length) return;
    this.byHeader.set(header, { ...caller });
  }

  clear(): void {
    this.byHeader.clear();
  }
}
