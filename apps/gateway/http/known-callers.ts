import type { Rights } from "../../../packages/wire/rights.ts";
import type { AppendLane, Service, TokenIdentity } from "../contract/service.ts";
import type { CallerBudgets } from "../fairness/request-cost.ts";

const MAX_CALLERS = 10_000;
/** A lane keeps its log's index alive, even once that has been rebuilt, so none is kept for long. */
const KEPT_MS = 60_000;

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
    if (caller === undefined || caller.lane?.isCurrent) return caller;
    caller.lane = this.service.lane?.(caller.token, caller.identity.tenant!);
    return caller.lane?.isCurrent ? caller : undefined;
  }

  add(header: string, caller: Caller): void {
    // A header that is padded with spaces could be kilobytes long.
    if (caller.identity.tenant === undefined || header.length > "Bearer ".length + caller.token.length) return;
    if (this.byHeader.size >= MAX_CALLERS) this.clear();
    this.timer ??= setTimeout(() => this.clear(), KEPT_MS).unref();
    this.byHeader.set(header, { ...caller });
  }

  clear(): void {
    clearTimeout(this.timer);
    this.timer = undefined;
    this.byHeader.clear();
  }
}
