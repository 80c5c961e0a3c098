/**
 * Spreads a busy tenant over the workers. The worker that has the tenant asks for help in its roster's mark, and each
 * worker with time to spare opens the tenant too. The tenant's own book then divides the work, as among any consumers.
 */
import { type Backoff, retryDelayMs } from "../../../primitives/backoff.ts";
import type { GroupState } from "../membership/group-state.ts";
import type { Visit } from "../pool/visit.ts";
import type { OpenTenant, OpenTenants } from "./open-tenants.ts";
import { type Listed, markOf } from "./roster.ts";
import { type TenantTracker, type Tracked, tracked } from "./tenant-tracker.ts";

/** A tenant that has had a backlog for this long is busy. */
const BUSY_MS = 150;
/** The most tenants for which one worker asks. Each costs every helper some requests a second. */
const MAX_ASKED = 8;
/** How long help stays after the backlog has gone. It doubles whenever a tenant needs help again in the same visit. */
const HOLD: Backoff = { backoffMs: 2000, maxBackoffMs: 60_000 };

export class Helping {
  /** This worker's own tenants that it asks help for. */
  readonly asked: Set<Tracked> = new Set();
  private readonly visits: OpenTenants<Tracked>;
  private readonly tracker: TenantTracker;
  /** How often help was asked for in each visit, and when its tenant was last busy. */
  private readonly needs: WeakMap<Visit, { times: number; busyAtMs: number }> = new WeakMap();
  /** Other workers' tenants that it has joined. One whose visit has ended stays here, so that it is not joined again. */
  private readonly helped: Map<number, Tracked> = new Map();

  constructor(visits: OpenTenants<Tracked>, tracker: TenantTracker) {
    this.visits = visits;
    this.tracker = tracker;
  }

  /** Updates `asked`, and gives whether it has changed. */
  ask(mayAsk: boolean, nowMs: number): boolean {
    let hasChanged = false;
    for (const { entry, visit } of mayAsk ? this.busy(nowMs) : []) {
      const isNew = !this.asked.has(entry);
      if (isNew && this.asked.size === MAX_ASKED) continue;
      this.needs.set(visit, { times: (this.needs.get(visit)?.times ?? 0) + Number(isNew), busyAtMs: nowMs });
      this.asked.add(entry);
      visit.share();
      hasChanged ||= isNew;
    }
    for (const entry of this.asked) {
      const open = this.visits.open.get(entry.id);
      const need = open?.entry === entry && !open.visit.ending.aborted ? this.needs.get(open.visit) : undefined;
      if (mayAsk && need !== undefined && nowMs - need.busyAtMs < retryDelayMs(HOLD, need.times)) continue;
      // The tenant stays open, to take back what the helpers leave.
      if (need !== undefined) open!.busyAtMs = nowMs;
      hasChanged = this.asked.delete(entry);
    }
    return hasChanged;
  }

  /** Joins and leaves the tenants that other members ask help for. */
  answer({ slots }: GroupState, member: string, nowMs: number): void {
    const wanted = new Map<number, Listed>();
    for (const [partition, { owner, note }] of slots.entries()) {
      if (owner === null || owner === member) continue;
      for (const [id, log] of markOf(note).help) wanted.set(id, { id, log, partition, dueAtMs: 0 });
    }
    for (const entry of this.helped.values()) {
      if (wanted.delete(entry.id)) continue;
      this.helped.delete(entry.id);
      this.visits.withdraw(entry);
    }
    if (wanted.size === 0 || this.visits.waiting > 0 || this.busy(nowMs).length > 0) return;
    for (const listed of wanted.values()) {
      const entry = tracked(listed);
      this.helped.set(entry.id, entry);
      this.visits.request(entry);
    }
  }

  private busy(nowMs: number): OpenTenant<Tracked>[] {
    return [...this.visits.open.values()].filter(
      ({ entry, visit, keptUpAtMs }) =>
        nowMs - keptUpAtMs > BUSY_MS && !visit.ending.aborted && this.tracker.owns(entry),
    );
  }
}
