import type { Rights } from "../../../packages/wire/rights.ts";
import { type AppendLane, LANE_KEPT_MS, type Service, type TokenIdentity } from "../contract/service.ts";
import type { CallerBudgets } from "../fairness/request-cost.ts";

const MAX_CALLERS = 10_000;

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
  private readonly byHeader: Map<string, Caller> = new Map();
  private timer: NodeJS.Timeout | undefined;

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
    if (this.byHeader.size >= MAX_CALLERS) this.clear();
    this.timer ??= setTimeout(() => this.clear(), LANE_KEPT_MS).unref();
    this.byHeader.set(header, { ...caller });
  }

  clear(): void {
    clearTimeout(this.timer);
    this.timer = undefined;
    this.byHeader.clear();
  }
}
