/**
 * What protocol logic may ask of the world. A role is synchronous and reaches the bus, the disk, the clock and chance
 * only through these, so one seed can replay a whole cluster. No callback runs before the call that took it returns.
 */
import type { Message } from "./messages.ts";

/** A process's id, or one of the groups below. Never a user's text. */
export type Address = string;
export const EVERYONE: Address = "all";
export const GATEWAYS: Address = "gateways";
export const ORDERERS: Address = "orderers";
/** Gateways that do not index the log, and forward its requests. */
export const FORWARDERS: Address = "forwarders";

export type Level = "debug" | "info" | "warn" | "error";

/** One role's view of its process. It belongs to one log, and so do the addresses. */
export interface Host {
  /** Never falls. For timeouts. */
  monotonicMs(): number;
  /** May jump either way. */
  wallMs(): number;
  /** From 0 up to 1. */
  random(): number;
  /** May lose, repeat, delay and reorder. */
  send(to: Address, message: Message): void;
  /** The same as a `send` to each, where that is cheaper. */
  sendToEach?(addresses: readonly Address[], message: Message): void;
  /** Runs `task` before any more I/O. */
  soon(task: () => void): void;
  /** Runs `task` after I/O has had a turn. */
  later(task: () => void): void;
  /** `event` is fixed text, so that events can be counted. */
  note(level: Level, event: string, fields?: Record<string, unknown>): void;
  /** Records a stage that ends now, as a span under each of these `traceparent`s. It has no effect on the protocol. */
  span?(name: string, parents: readonly string[], startMs: number, attributes: Record<string, string | number>): void;
  /** Stops the process: going on could give wrong answers. */
  fail(reason: string): void;
}

export interface Role {
  readonly addresses: readonly Address[];
  receive(message: Message): void;
  /** Called every `TICK_MS`, or in a single process that has no work, less often. */
  tick(): void;
}

export const TICK_MS: number = 25;

/** Carries bytes to whoever listens to a subject now, the sender too. It may lose, repeat, delay and reorder. */
export interface Bus {
  /** Any size. `bulk` traffic does not hold up the rest. The bytes must not change afterwards. */
  publish(subject: string, bytes: Uint8Array, bulk: boolean): void;
  /** The same as a `publish` of bulk to each of these subjects, which differ. */
  publishToEach?(subjects: readonly string[], bytes: Uint8Array): void;
  /** Only within one process: publishes a message as it is, which spares its bytes a copy. */
  hand?(subject: string, message: Message): void;
  /** Returns the way to stop listening. */
  subscribe(subject: string, listener: (payload: Uint8Array | Message) => void): () => void;
  /** Why this process is cut off, if that is known. */
  trouble?(): string | undefined;
}

/** After `conflict` or `unknown`, only a read tells whose entry has the position. */
export type AppendOutcome = "appended" | "conflict" | "unknown";

/** The answer to a read that starts before the oldest entry kept. */
export interface Trimmed {
  first: number;
}

/** A durable list with compare-and-set. Positions count from 1. */
export interface Metalog {
  /** Appends only if the list's length is `after`. `appended` means durable. */
  append(after: number, entry: Uint8Array, done: (outcome: AppendOutcome) => void): void;
  /**
   * Some durable entries from position `from` on, with no gap; `undefined` if the list cannot be read now. It may be
   * stale, so an empty answer does not prove that the list ends there.
   */
  read(from: number, done: (entries: Uint8Array[] | Trimmed | undefined) => void): void;
  /** Lets go of the entries before a position, if it can. Positions do not change. */
  trim(before: number): void;
  /** The largest entry that it takes now, if it has a limit of its own. */
  maxEntryBytes?(): number | undefined;
  /** Why the last append, or else the last read, failed, if it did. */
  trouble?(): string | undefined;
}

/** The series that holds metalog entries. Segments have the others, by id. */
export const ENTRY_SERIES: number = 0;

/**
 * One log's share of a data directory: series of values numbered from 0, and a few named notes. Writes become durable
 * in the order in which they were made, and reads see only what is durable. A write that fails stops the process.
 */
export interface Disk {
  put(series: number, number: number, value: Uint8Array): void;
  get(series: number, number: number): Uint8Array | undefined;
  /** Removes the values from `from` on. */
  drop(series: number, from: number): void;
  /** Each series with one more than its highest number. */
  counts(): Map<number, number>;
  putNote(name: string, value: Uint8Array): void;
  getNote(name: string): Uint8Array | undefined;
  /** Calls back once every write made so far is durable. */
  whenDurable(done: () => void): void;

  space(): Space;
  /** How often a file was found damaged. */
  readonly damages: number;

  /** The files that hold all this, oldest first. A put goes to the newest, and supersedes an older file's value. */
  files(): number[];
  describe(file: number): DiskFile;
  /** A file's next values after `after`, all of one series: at least one if there are any, and within the limits. */
  list(file: number, after: Stored | undefined, maxValues: number, maxBytes: number): Stored[];
  /** Starts a new file. */
  roll(): void;
  /** Deletes a file that is not the newest, and with it the values that were not put again. Notes stay. */
  unlink(file: number): void;
}

export interface Space {
  freeBytes: number;
  /** What records may still take. Below 0 the disk counts as full, and only what frees space is written. */
  roomBytes: number;
}

export interface DiskFile {
  id: number;
  bytes: number;
  isNewest: boolean;
  /** Values were dropped from it. Their bytes stay until it is unlinked. */
  hasRemoved: boolean;
  /** Some of its values may be lost. */
  isDamaged: boolean;
}

export interface Stored {
  series: number;
  number: number;
  bytes: number;
  isSuperseded: boolean;
}
