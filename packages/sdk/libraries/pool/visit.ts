import type { LogRecord, Tenant } from "../../index.ts";
import { ChangeNotifier, hasCode } from "../../internal.ts";
import type { Seat } from "./seat.ts";

/** The one lease that a worker holds for a whole service. It stands in for a lease in each tenant's own books. */
export interface ServiceLease {
  /** Names the service and the worker. */
  readonly holder: string;
  /** What `describe` calls the worker. */
  readonly name: string;
  readonly leaseMs: number;
  /** Until this monotonic time, no other worker can have found the lease expired. */
  readonly endsAtMs: number;
  /** The log's time now, or slightly less. */
  readonly logTimeMs: number;
  whenValid(signal: AbortSignal): Promise<void>;
  /** Those of the holders that were workers of this service, and are no longer. */
  lapsed(holders: string[], signal: AbortSignal): Promise<string[]>;
}

/** How the work on a tenant stands. The library that does the work provides it. */
export interface VisitState {
  /** Whether all that it has read is done. */
  isIdle(): boolean;
  /** Whether it knows of more work than it has started. */
  hasBacklog(): boolean;
  /** The log time at which it has work even if no record comes, or `Infinity`. */
  dueAtMs(): number;
  /** About how much memory its state takes. */
  bytes(): number;
}

/** The work on one tenant. It opens what exists, and resolves once `ending` has aborted and it has let go. */
export type VisitWork = (visit: Visit) => Promise<void>;

/** The tag of a record in a library's book that says why a service set the tenant aside. The library skips it. */
export const FAULT_TAG: string = "fault";

export const UNOPENED: VisitState = { isIdle: () => false, hasBacklog: () => false, dueAtMs: () => 0, bytes: () => 0 };

interface VisitContext {
  tenant: Tenant;
  /** Stands for the tenant's log. It is the same object for all of a worker's visits to that log. */
  log: object;
  seat: Seat;
  lease: ServiceLease;
  stop: AbortSignal;
}

/**
 * One worker's stay with one tenant, from a wake-up until the tenant is idle. It is all that a service and a library
 * know of each other. The library holds no subscription: it reads to the present end, and then calls `nextWake`.
 */
export class Visit {
  readonly tenant: Tenant;
  readonly log: object;
  readonly seat: Seat;
  readonly lease: ServiceLease;
  /** Aborted when the worker stops. */
  readonly stop: AbortSignal;
  private readonly changes: ChangeNotifier = new ChangeNotifier();
  private readonly endingController: AbortController = new AbortController();
  /** Aborted when the work should start nothing more, finish what runs, and commit. */
  readonly ending: AbortSignal = this.endingController.signal;
  /** The seq of the newest record that the feed has shown. */
  wokenAt: number = 0;
  /** Whether other workers are asked to help with the tenant. */
  isShared: boolean = false;
  onShared: () => void = () => {};
  hasFailed: boolean = false;
  onFailed: (error: unknown) => void = () => {};
  state: VisitState = UNOPENED;
  /** About how much memory the records that were read last take. */
  pageBytes: number = 0;
  /** Called whenever the work gets a turn, or finds nothing to do. */
  onOpened: () => void = () => {};
  /** While the work waits in `nextWake`, the position up to which it has read. */
  waitingAt: number | undefined;
  /** The work sets this as it ends, if all up to `through` is durably done and nothing is due before `dueAtMs`. */
  outcome: { through: number; dueAtMs: number } | undefined;
  /** Set by each wake-up and poke. Until then, an idle visit stays idle. */
  hasStirred: boolean = false;
  private isPoked: boolean = false;

  constructor({ tenant, log, seat, lease, stop }: VisitContext) {
    this.tenant = tenant;
    this.log = log;
    this.seat = seat;
    this.lease = lease;
    this.stop = stop;
  }

  get isIdle(): boolean {
    return (this.waitingAt ?? -1) >= this.wokenAt && !this.isPoked && this.state.isIdle();
  }

  wake(seq: number): void {
    this.wokenAt = Math.max(this.wokenAt, seq);
    this.hasStirred = true;
    this.changes.notify();
  }

  /** Makes the work look again, though the feed has shown nothing. */
  poke(): void {
    this.isPoked = this.hasStirred = true;
    this.changes.notify();
  }

  share(): void {
    this.isShared = true;
    this.onShared();
  }

  end(): void {
    // Any reason will do, and the default one is costly, since it captures a stack.
    this.endingController.abort(ENDED);
  }

  /** Sets the tenant aside at once, though its running handlers may take long to end. */
  fail(error: unknown): void {
    // A missing book is no fault if the tenant was deleted, which the visit's end shows.
    if (this.hasFailed || hasCode(error, "not_found")) return this.end();
    this.hasFailed = true;
    this.onFailed(error);
    this.end();
  }

  /** Resolves once there may be a record past `position`. */
  async nextWake(position: number, signal: AbortSignal): Promise<void> {
    this.waitingAt = position;
    this.onOpened();
    await this.changes.until(() => this.wokenAt > position || this.isPoked, signal);
    this.waitingAt = undefined;
    this.isPoked = false;
  }
}

const ENDED = new Error("the worker has left this tenant");

/** About how much memory decoded records take. */
export function memoryOf(records: readonly LogRecord[]): number {
  let bytes = 0;
  for (const { raw } of records) bytes += 256 + 3 * raw.length;
  return bytes;
}
