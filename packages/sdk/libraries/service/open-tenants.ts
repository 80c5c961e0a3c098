/** Decides which tenants a worker has open. It opens those that have work, and ends visits to keep within its memory. */
import { type ListedTenant, MAX_FOUND_TENANTS } from "../../internal.ts";
import type { Visit } from "../pool/visit.ts";

/** A tenant that wants a visit. */
export interface Candidate {
  readonly id: number;
  readonly log: string;
  /** Unknown for a tenant that was listed by its id. It is then looked up. */
  name: string | undefined;
  weight: number;
}

export interface VisitHost<Entry extends Candidate> {
  find(log: string, ids: number[]): Promise<ListedTenant[]>;
  /** Starts a visit. `ended` must not reject. */
  start(entry: Entry, name: string): { visit: Visit; ended: Promise<void> };
  /** The tenant no longer exists. */
  gone(entry: Entry): void;
  /** Called at each review. It gives how long the visit should stay open once it is idle, at least. */
  tend(open: OpenTenant<Entry>, nowMs: number): number;
  failed(error: unknown): void;
}

export interface OpenTenant<Entry> {
  readonly entry: Entry;
  readonly visit: Visit;
  readonly ended: Promise<void>;
  readonly openedAtMs: number;
  /** The seat's `usedMs` at the opening. */
  readonly usedMs: number;
  /** When it was last seen at work, and last seen with no backlog. */
  busyAtMs: number;
  keptUpAtMs: number;
  /** As of the last review. They cannot change while it is idle, so they are not asked for then. */
  isIdle: boolean;
  stateBytes: number;
  dueAtMs: number;
}

/** The memory for open tenants. */
const MAX_OPEN_BYTES = 64 * 1024 * 1024;
/** What an open tenant takes besides its state and its records. */
const TENANT_BYTES = 96 * 1024;
/**
 * How many tenants of one log may be open and not have had a turn yet, and for how long at most one counts as that.
 * Opening more would only take memory.
 */
const OPENING = { count: 16, mostMs: 1000 };
/** A tenant stays open for a second more for each of these in its state, since opening it again would read that. */
const STATE_BYTES_A_SECOND = 32 * 1024;
const MAX_LINGER_MS = 300_000;
/** While others wait for memory, a tenant gives way after this much of its handlers' time, or of a wait for the log. */
const TURN_MS = { handlers: 250, stuck: 5000 };
const UNSEEN = { isIdle: false, stateBytes: 0, dueAtMs: Infinity };

export class OpenTenants<Entry extends Candidate> {
  /** By tenant id. A tenant has one visit at a time. */
  readonly open: Map<number, OpenTenant<Entry>> = new Map();
  private readonly host: VisitHost<Entry>;
  /** By log, so that a log which is down holds up only its own tenants. */
  private readonly logs: Map<string, LogQueue<Entry>> = new Map();
  /** Tenants whose last visit has yet to end. */
  private readonly next: Map<number, Entry> = new Map();
  private bytes: number = 0;
  private isStopped: boolean = false;

  constructor(host: VisitHost<Entry>) {
    this.host = host;
  }

  /** How many tenants are ready to be opened. */
  get waiting(): number {
    return [...this.logs.values()].reduce((sum, { fresh, served }) => sum + fresh.size + served.size, 0);
  }

  /** Queues a tenant for a visit. One that has just had its turn waits behind those that have not. */
  request(entry: Entry, hadTurn: boolean = false): void {
    if (this.open.has(entry.id)) return void this.next.set(entry.id, entry);
    const queue = this.queueOf(entry.log);
    queue.unnamed.delete(entry);
    if (entry.name === undefined) queue.unnamed.add(entry);
    else if (!queue.served.has(entry) && !queue.fresh.has(entry)) (hadTurn ? queue.served : queue.fresh).add(entry);
  }

  /** Takes a tenant out of the queue, or ends its visit. */
  withdraw(entry: Entry): void {
    const { unnamed, fresh, served } = this.queueOf(entry.log);
    for (const queue of [unnamed, fresh, served]) queue.delete(entry);
    if (this.next.get(entry.id) === entry) this.next.delete(entry.id);
    this.visitOf(entry)?.end();
  }

  visitOf(entry: Entry): Visit | undefined {
    const open = this.open.get(entry.id);
    return open?.entry === entry ? open.visit : undefined;
  }

  /** Opens as many waiting tenants as the limits allow. */
  admit(): void {
    if (this.isStopped) return;
    for (const [log, queue] of this.logs) {
      if (queue.unnamed.size > 0 && !queue.isNaming) this.name(log, queue).catch((error) => this.host.failed(error));
      while (queue.opening.size < OPENING.count && this.bytes < MAX_OPEN_BYTES) {
        const entry = queue.take();
        if (entry === undefined) break;
        this.start(entry, queue);
      }
    }
  }

  /** Call at intervals while any tenant is open. It ends the visits that are idle, or must give way. */
  review(nowMs: number): void {
    const idle: OpenTenant<Entry>[] = [];
    const busy: OpenTenant<Entry>[] = [];
    // Lingering saves little while many tenants wait, and V8 sizes the heap at several times what is alive.
    const isCrowded = this.waiting > OPENING.count;
    this.bytes = 0;
    for (const open of this.open.values()) {
      const { entry, visit } = open;
      if (nowMs - open.openedAtMs > OPENING.mostMs) this.queueOf(entry.log).opening.delete(visit);
      // A visit that is ending does not count, or handlers that hang would keep every other tenant closed.
      if (visit.ending.aborted) continue;
      if (!open.isIdle || visit.hasStirred) look(open, nowMs);
      else open.keptUpAtMs = nowMs;
      const stateMs = Math.min((1000 * open.stateBytes) / STATE_BYTES_A_SECOND, MAX_LINGER_MS);
      const lingerMs = this.host.tend(open, nowMs);
      if (nowMs - open.busyAtMs > (isCrowded && lingerMs < Infinity ? 0 : lingerMs) + stateMs) visit.end();
      else {
        this.bytes += bytesOf(visit, open.stateBytes);
        (open.isIdle ? idle : busy).push(open);
      }
    }
    const goal = this.waiting > 0 ? 0.75 * MAX_OPEN_BYTES : MAX_OPEN_BYTES;
    if (this.bytes > goal) {
      idle.sort((a, b) => a.busyAtMs - b.busyAtMs);
      for (const { visit, stateBytes } of [
        ...idle,
        ...(this.waiting > 0 ? busy.filter((open) => hasHadTurn(open, nowMs)) : []),
      ]) {
        if (this.bytes <= goal) break;
        this.bytes -= bytesOf(visit, stateBytes);
        visit.end();
      }
    }
    this.admit();
  }

  /** Ends every visit, and opens no more. */
  async stop(): Promise<void> {
    this.isStopped = true;
    for (const { visit } of this.open.values()) visit.end();
    await Promise.all(Array.from(this.open.values(), ({ ended }) => ended));
  }

  private start(entry: Entry, queue: LogQueue<Entry>): void {
    if (this.open.has(entry.id)) return this.request(entry);
    const { visit, ended } = this.host.start(entry, entry.name!);
    const nowMs = performance.now();
    visit.onOpened = () => {
      if (!queue.opening.delete(visit)) return;
      this.bytes += bytesOf(visit, visit.state.bytes()) - TENANT_BYTES;
      this.admit();
    };
    const closed = ended.then(() => {
      const next = this.next.get(entry.id);
      this.open.delete(entry.id);
      this.next.delete(entry.id);
      queue.opening.delete(visit);
      if (this.open.size === 0) this.bytes = 0;
      if (next !== undefined) this.request(next, next === entry);
      this.admit();
    });
    const times = { openedAtMs: nowMs, busyAtMs: nowMs, keptUpAtMs: nowMs };
    this.open.set(entry.id, { entry, visit, ended: closed, usedMs: visit.seat.usedMs, ...times, ...UNSEEN });
    queue.opening.add(visit);
    this.bytes += TENANT_BYTES;
  }

  private async name(log: string, queue: LogQueue<Entry>): Promise<void> {
    const entries: Entry[] = [];
    for (const entry of queue.unnamed) if (entries.push(entry) === MAX_FOUND_TENANTS) break;
    const ids = entries.map(({ id }) => id);
    queue.isNaming = true;
    const found = new Map((await this.host.find(log, ids)).map((tenant) => [tenant.id, tenant]));
    queue.isNaming = false;
    for (const entry of entries) {
      const tenant = found.get(entry.id);
      if (!queue.unnamed.delete(entry)) continue;
      if (tenant === undefined) this.host.gone(entry);
      else this.request(Object.assign(entry, { name: tenant.name, weight: tenant.weight }));
    }
    this.admit();
  }

  private queueOf(log: string): LogQueue<Entry> {
    if (!this.logs.has(log)) this.logs.set(log, new LogQueue());
    return this.logs.get(log)!;
  }
}

/** The tenants of one log that wait for a visit. */
class LogQueue<Entry> {
  readonly unnamed: Set<Entry> = new Set();
  readonly fresh: Set<Entry> = new Set();
  readonly served: Set<Entry> = new Set();
  readonly opening: Set<Visit> = new Set();
  isNaming: boolean = false;
  private isServedNext: boolean = false;

  /** The two queues alternate, so that neither can starve the other. */
  take(): Entry | undefined {
    this.isServedNext = !this.isServedNext;
    const queue = this.fresh.size === 0 || (this.isServedNext && this.served.size > 0) ? this.served : this.fresh;
    const [entry] = queue;
    queue.delete(entry!);
    return entry;
  }
}

function look(open: OpenTenant<unknown>, nowMs: number): void {
  const { visit } = open;
  open.isIdle = visit.isIdle;
  open.stateBytes = visit.state.bytes();
  open.dueAtMs = visit.state.dueAtMs();
  open.busyAtMs = nowMs;
  visit.hasStirred = false;
  if (open.isIdle || !visit.state.hasBacklog()) open.keptUpAtMs = nowMs;
}

/** A very large tenant counts as a quarter, or it would have to close, and be read again, for each small one. */
function bytesOf(visit: Visit, stateBytes: number): number {
  return Math.min(TENANT_BYTES + visit.pageBytes + stateBytes, MAX_OPEN_BYTES / 4);
}

/** A tenant that only waits for a slot has not had its turn, however long that takes. */
function hasHadTurn({ visit: { seat }, usedMs, openedAtMs }: OpenTenant<unknown>, nowMs: number): boolean {
  return (
    (seat.usedMs - usedMs) / seat.weight > TURN_MS.handlers || (!seat.isQueued && nowMs - openedAtMs > TURN_MS.stuck)
  );
}
