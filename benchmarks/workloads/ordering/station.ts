import { decodeMessage, encodeMessage } from "../../../packages/log/messages.ts";
import type { Disk, Host, Metalog, Role } from "../../../packages/log/ports.ts";

/** What the emulated processes share. The clock moves only when told, so nobody is suspected for being slow. */
export interface Shared {
  nowMs: number;
  entries: Uint8Array[];
}

/** Keeps nothing, so that only the protocol's own work is timed. */
export const NO_DISK: Disk = {
  put: () => {},
  get: () => undefined,
  readRanges: () => undefined,
  drop: () => {},
  counts: () => new Map(),
  putNote: () => {},
  getNote: () => undefined,
  whenDurable: () => {},
  flush: () => {},
  removeJournal: () => {},
  space: () => ({ freeBytes: Infinity, roomBytes: Infinity }),
  damages: 0,
  files: () => [1],
  describe: (id) => ({ id, bytes: 0, isNewest: true, hasRemoved: false, isDamaged: false }),
  list: () => [],
  roll: () => {},
  unlink: () => {},
};

/** One emulated process around a real role. Messages come and go as bytes, and the role's time is added up. */
export class Station<Running extends Pick<Role, "receive" | "tick">> {
  readonly role: Running;
  private readonly tasks: (() => void)[] = [];
  private readonly outbox: Uint8Array[] = [];
  private busyMs: number = 0;

  constructor(shared: Shared, start: (host: Host, metalog: Metalog) => Running) {
    const defer = (task: () => void): void => void this.tasks.push(task);
    const host: Host = {
      monotonicMs: () => shared.nowMs,
      wallMs: () => Date.now(),
      random: () => Math.random(),
      send: (_to, message) => void this.outbox.push(encodeMessage(message)),
      soon: defer,
      later: defer,
      note: () => {},
      fail: (reason) => {
        throw new Error(reason);
      },
    };
    this.role = start(host, {
      append: (after, entry, done) => {
        const wins = after === shared.entries.length;
        if (wins) shared.entries.push(entry);
        if (wins) this.outbox.push(encodeMessage({ type: "entry", position: after + 1, entry }));
        defer(() => done(wins ? "appended" : "conflict"));
      },
      read: (from, done) => defer(() => done(shared.entries.slice(from - 1))),
      trim: () => {},
    });
    this.work(() => {});
  }

  /** Gives it messages in one turn, and returns what it sends. */
  deliver(messages: readonly Uint8Array[]): Uint8Array[] {
    return this.work(() => {
      for (const bytes of messages) this.role.receive(decodeMessage(bytes)!);
    });
  }

  tick(): Uint8Array[] {
    return this.work(() => this.role.tick());
  }

  /** The time that it has worked since the last call. */
  takeBusyMs(): number {
    const { busyMs } = this;
    this.busyMs = 0;
    return busyMs;
  }

  private work(task: () => void): Uint8Array[] {
    const startMs = performance.now();
    task();
    while (this.tasks.length > 0) this.tasks.shift()!();
    this.busyMs += performance.now() - startMs;
    return this.outbox.splice(0);
  }
}
