/**
 * The ports of the protocol. A role is synchronous, and uses the bus, the disk, clocks and randomness only through
 * them, so the simulator can replay a cluster from a seed. A callback never runs before the call that took it returns.
 */
import type { Message } from "./messages.ts";
import type { Timing } from "./timing.ts";

/** A process's id, or one of the groups below. Never a user's text. */
export type Address = string;
export const EVERYONE: Address = "all";
export const GATEWAYS: Address = "gateways";
export const ORDERERS: Address = "orderers";
export const STORAGE: Address = "storage";
/** Only a cluster's metalog sends to this group: an `entry` message for each entry, once it is durable. */
export const FOLLOWERS: Address = "followers";

export type Level = "debug" | "info" | "warn" | "error";

/** What a role needs from its process. A host belongs to one log, and its addresses are those of that log. */
export interface Host {
  /** Never falls. For timeouts. */
  monotonicMs(): number;
  /** May jump either way. */
  wallMs(): number;
  /** At least 0, and less than 1. */
  random(): number;
  /** May lose, repeat, delay and reorder. */
  send(to: Address, message: Message): void;
  /** Has the effect of a `send` to each address, and may be cheaper. */
  sendToEach?(addresses: readonly Address[], message: Message): void;
  /** Runs `task` before any more I/O. */
  soon(task: () => void): void;
  /** Runs `task` after I/O has had a turn. */
  later(task: () => void): void;
  /** Writes a log line. `event` must be fixed text, so that events can be counted. */
  note(level: Level, event: string, fields?: Record<string, unknown>): void;
  /** Records a stage that ends now, as a span under each of these `traceparent`s. It has no effect on the protocol. */
  span?(name: string, parents: readonly string[], startMs: number, attributes: Record<string, string | number>): void;
  /** Stops the process. For a fault after which it could give wrong answers. */
  fail(reason: string): void;
}

export interface Role {
  readonly addresses: readonly Address[];
  receive(message: Message): void;
  /** Called every `TICK_MS`. An idle single process calls it less often. */
  tick(): void;
}

export const TICK_MS: number = 25;

/** Delivers bytes to a subject's current subscribers, the sender too. It may lose, repeat, delay and reorder. */
export interface Bus {
  /** The bytes may have any size, and must not change afterwards. `bulk` messages do not delay the others. */
  publish(subject: string, bytes: Uint8Array, bulk: boolean): void;
  /** Has the effect of a bulk `publish` to each subject. The subjects must be distinct. */
  publishToEach?(subjects: readonly string[], bytes: Uint8Array): void;
  /** Publishes a message without encoding or copying it. Only a bus within one process has this. */
  hand?(subject: string, message: Message): void;
  /** Returns a function that unsubscribes. */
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
   * Gives some durable entries from position `from` on, with no gap, or `undefined` if the read failed. A read may be
   * stale, so an empty answer does not prove that the list ends there.
   */
  read(from: number, done: (entries: Uint8Array[] | Trimmed | undefined) => void): void;
  /**
   * Gives each new entry once it is durable, until the function that it returns is called. It may lose, repeat, delay
   * and reorder them. A cluster's metalog has this.
   */
  follow?(listener: (position: number, entry: Uint8Array) => void): () => void;
  /** Deletes the entries before a position, if it can. The others keep their positions. */
  trim(before: number): void;
  /** The largest entry that it takes now, if it has a limit of its own. */
  maxEntryBytes?(): number | undefined;
  /** Why the last append, or else the last read, failed, if it did. */
  trouble?(): string | undefined;
}

/** The series of a `Disk` that holds metalog entries. Each other series is a segment, and has its id. */
export const ENTRY_SERIES: number = 0;

/**
 * One log's files: series of values numbered from 0, and a few small named values, the notes. Writes become durable
 * in the order in which they were made, and reads see only what is durable. A write that fails stops the process.
 */
export interface FileStore {
  put(series: number, number: number, value: Uint8Array): void;
  get(series: number, number: number): Uint8Array | undefined;
  /**
   * Lets `use` read ranges of a large value, without the cost of the rest. It is a shortcut that checks nothing: `use`
   * must verify what it reads, and where the result is `undefined`, only `get` can tell whether the value exists.
   */
  readRanges<Result>(series: number, number: number, use: (read: ReadRange) => Result): Result | undefined;
  /** Removes the values from `from` on. */
  drop(series: number, from: number): void;
  /** For each series, its highest number plus one. */
  counts(): Map<number, number>;
  putNote(name: string, value: Uint8Array): void;
  getNote(name: string): Uint8Array | undefined;
  /** Calls back once every write made so far is durable. */
  whenDurable(done: () => void): void;

  space(): Space;
  /** How often a file was found damaged. */
  readonly damages: number;

  /** The ids of the files, oldest first. A put goes to the newest file, and supersedes an older file's value. */
  files(): number[];
  describe(file: number): DiskFile;
  /** A file's next values, all of one series: at least one if any is left, and no more once a limit is reached. */
  list(file: number, after: StoredValue | undefined, maxValues: number, maxBytes: number): StoredValue[];
  /** Starts a new file. */
  roll(): void;
  /** Deletes a file that is not the newest, and with it the values that were not put again. Notes stay. */
  unlink(file: number): void;
}

/** A log's files with a journal in front. Reads see what is only in the journal, but `list` does not. */
export interface Disk extends FileStore {
  /** Moves what is only in the journal to the newest file. Like any write, it is done once `whenDurable` says so. */
  flush(): void;
  /** Flushes, and deletes the journal with the old bytes in it. A later write makes another. */
  removeJournal(): void;
}

/**
 * The file of a journal. It does one thing at a time, and calls back once that is durable. A failure stops the process.
 */
export interface JournalFile {
  /** What the last run left, if anything. */
  read(): Buffer | undefined;
  /** Makes the file, full of blank sectors, unless the disk has no room. */
  create(bytes: number, done: (isMade: boolean) => void): void;
  /** A crash may leave any of the write's sectors as they were. */
  write(offset: number, bytes: Uint8Array, done: () => void): void;
  remove(done: () => void): void;
}

/** Gives a value's bytes from `from` up to `to`, or fewer if it ends first. */
export type ReadRange = (from: number, to: number) => Uint8Array;

export interface Space {
  freeBytes: number;
  /** The free bytes less the reserve. Below 0 the disk counts as full, and only what frees space is written. */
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

export interface StoredValue {
  series: number;
  number: number;
  bytes: number;
  isSuperseded: boolean;
}

/** What every role is started with. */
export interface RoleSetup {
  host: Host;
  metalog: Metalog;
  timing: Timing;
  /** Its address on the bus. For storage it is the data directory's id. Other roles take a new one for each run. */
  id: string;
  /** What status and logs call the process. */
  name: string;
}
