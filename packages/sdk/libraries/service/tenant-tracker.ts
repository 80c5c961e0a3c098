/** Tracks the tenants of a worker's partitions through their states: behind, open, due later, set aside, or forgotten. */
import { type Backoff, retryDelayMs } from "../../../primitives/backoff.ts";
import { Heap, type Placed } from "../../../primitives/heap.ts";
import { partitionOf, WeftlogError } from "../../index.ts";
import { hasCode, type TenantChange } from "../../internal.ts";
import type { Visit } from "../pool/visit.ts";
import type { OpenTenants } from "./open-tenants.ts";
import type { Listed, Roster } from "./roster.ts";
import { SERVICE_PARTITIONS } from "./service-book.ts";

export interface Tracked extends Listed, Placed {
  name: string | undefined;
  weight: number;
  /** The seq of its newest record that the feed has shown, and its name there. */
  wokenAt: number;
  wokenAs?: string;
  /** Whether its last visit found a book missing. */
  wasMissing: boolean;
}

/** The pause before a tenant that is set aside is tried again. */
const RETRY: Backoff = { backoffMs: 1000, maxBackoffMs: 30_000 };
/** The pause before another visit to a tenant whose partitions some other consumer holds in part. */
const SHARED_PAUSE_MS = 1000;
const MAX_CAUGHT_UP = 10_000;

export function tracked(listed: Listed): Tracked {
  return Object.assign(listed, { name: undefined, weight: 1, wokenAt: 0, wasMissing: false, place: 0 });
}

export class TenantTracker {
  private readonly roster: Roster;
  private readonly visits: OpenTenants<Tracked>;
  private readonly entries: Map<number, Tracked> = new Map();
  private readonly byName: Map<string, Tracked> = new Map();
  /** The tenants whose `dueAtMs` is above 0. Every other one is open, or waits to be. */
  private readonly due: Heap<Tracked> = new Heap<Tracked>((a, b) => a.dueAtMs - b.dueAtMs);
  /** How far recent visits got. The feed may be behind them, and its wake-ups up to there need no visit. */
  private readonly caughtUp: Map<number, number> = new Map();

  constructor(roster: Roster, visits: OpenTenants<Tracked>) {
    this.roster = roster;
    this.visits = visits;
  }

  get nextDueAtMs(): number {
    return this.due.first?.dueAtMs ?? Infinity;
  }

  owns(entry: Tracked): boolean {
    return this.entries.get(entry.id) === entry;
  }

  /** Takes over a tenant from the roster. */
  add(listed: Listed): void {
    const entry = tracked(listed);
    this.entries.set(entry.id, entry);
    if (entry.dueAtMs > 0) this.due.add(entry);
    else this.visits.request(entry);
  }

  /** Lets go of the tenants whose partitions the roster no longer has. */
  dropLost(): void {
    // What those visits found to be due later may not have been committed. The feed will then wake the tenants again.
    this.caughtUp.clear();
    for (const entry of this.entries.values()) if (!this.roster.has(entry.partition)) this.drop(entry);
  }

  wake(log: string, { id, name, weight, seq, time }: TenantChange): void {
    const partition = partitionOf({ key: name, seq: 0 }, SERVICE_PARTITIONS);
    if (seq <= this.roster.cursorOf(log, partition) || seq <= (this.caughtUp.get(id) ?? 0)) return;
    // The name was given to a new tenant, perhaps on another log. A visit by the old one's seqs would open that.
    const namesake = this.byName.get(name);
    if (namesake !== undefined && namesake.id > id) return;
    if (namesake !== undefined && namesake.id < id) this.forget(namesake);
    const entry = this.entries.get(id) ?? tracked({ id, partition, log, dueAtMs: 0 });
    // A visit that has listed its tenant for later is over, though it is still open for a moment.
    const visit = entry.dueAtMs === 0 ? this.visits.visitOf(entry) : undefined;
    this.entries.set(id, entry);
    this.byName.set((entry.wokenAs = name), entry);
    entry.wokenAt = seq;
    entry.weight = weight;
    entry.sinceMs ??= time;
    this.save(entry);
    if (visit !== undefined) {
      visit.seat.weight = weight;
      visit.wake(seq);
    } else if (entry.failures === undefined) {
      entry.name = name;
      this.schedule(entry, 0);
    }
  }

  /** Call when a log's seqs have started again from an earlier one. */
  forgetPositions(log: string): void {
    this.caughtUp.clear();
    for (const entry of this.entries.values()) {
      if (entry.log !== log) continue;
      entry.wokenAt = 0;
      this.visits.visitOf(entry)?.end();
    }
  }

  /** Queues the tenants that have fallen due. */
  wakeDue(logTimeMs: number): void {
    while (this.nextDueAtMs <= logTimeMs) {
      const entry = this.due.first!;
      entry.sinceMs ??= entry.dueAtMs;
      this.schedule(entry, 0);
    }
  }

  /** Call for an open tenant that works without failing. */
  isWell(entry: Tracked, isIdle: boolean): void {
    if (entry.failures === undefined && (!isIdle || entry.sinceMs === undefined)) return;
    entry.failures = entry.code = undefined;
    if (isIdle) entry.sinceMs = undefined;
    this.save(entry);
  }

  /** Call when a visit has ended with no error. */
  visited(entry: Tracked, { outcome, waitingAt }: Pick<Visit, "outcome" | "waitingAt">, logTimeMs: number): void {
    entry.failures = entry.code = undefined;
    entry.wasMissing = false;
    if ((outcome?.through ?? waitingAt ?? -1) < entry.wokenAt) return this.schedule(entry, 0);
    if (outcome === undefined) return this.schedule(entry, logTimeMs + SHARED_PAUSE_MS);
    this.caughtUp.delete(entry.id);
    this.caughtUp.set(entry.id, outcome.through);
    if (this.caughtUp.size > MAX_CAUGHT_UP) this.caughtUp.delete(this.caughtUp.keys().next().value!);
    entry.sinceMs = undefined;
    if (outcome.dueAtMs === Infinity) this.forget(entry);
    else this.schedule(entry, Math.max(Math.ceil(outcome.dueAtMs), 1));
  }

  /** Call when a visit has failed. Gives whether the tenant is set aside for it. */
  failed(entry: Tracked, error: unknown, logTimeMs: number): boolean {
    // The tenant or a book was probably deleted, and the next visit will find that there is nothing to do.
    if (hasCode(error, "not_found") && !entry.wasMissing) {
      entry.wasMissing = true;
      entry.name = undefined;
      this.schedule(entry, 0);
      return false;
    }
    entry.failures = (entry.failures ?? 0) + 1;
    entry.code = error instanceof WeftlogError ? error.code : undefined;
    this.schedule(entry, Math.ceil(logTimeMs + retryDelayMs(RETRY, entry.failures)));
    return true;
  }

  forget(entry: Tracked): void {
    this.drop(entry);
    this.roster.set(entry.id, entry.partition, undefined);
  }

  private schedule(entry: Tracked, dueAtMs: number): void {
    if (entry.dueAtMs > 0) this.due.remove(entry);
    entry.dueAtMs = dueAtMs;
    this.save(entry);
    if (dueAtMs === 0) return this.visits.request(entry);
    // By then the name may belong to another tenant.
    entry.name = undefined;
    this.due.add(entry);
  }

  private drop(entry: Tracked): void {
    if (entry.dueAtMs > 0) this.due.remove(entry);
    this.entries.delete(entry.id);
    if (entry.wokenAs !== undefined) this.byName.delete(entry.wokenAs);
    this.visits.withdraw(entry);
  }

  private save(entry: Tracked): void {
    this.roster.set(entry.id, entry.partition, entry);
  }
}
