import { JsonText, WeftlogError } from "../../../index.ts";
import { checkText, invalid, stringify, tooLarge, utf8 } from "../../../internal.ts";
import { type KeyedEntry, MAX_KEYED_BYTES } from "../../bookkeeping/entries.ts";
import type { PartitionState } from "../../membership/partition-state.ts";
import { type CheckedOutput, copyOutput, type Output, weighOutput } from "./output.ts";

/** The most that one commit carries. The rest of an append's limits is for cursors, notes and framing. */
export const MAX_COMMIT_OUTPUTS: number = 8000;
export const MAX_COMMIT_BYTES: number = 6 * 1024 * 1024;

/** Past this many writes, a transaction looks its own writes up in a map instead of scanning them. */
const FEW_WRITES = 8;
const ENTRY_FRAMING_BYTES = 12;
/** An empty list that all transactions share. Nothing is ever added to it: see `extended`. */
const NONE: never[] = [];

export interface TransactionContext {
  signal: AbortSignal;
  /** The value of `ORIGIN_HEADER`, where outputs carry it. */
  origin: string | undefined;
  tenant: string;
  /** Set across tenants. It is spread into the windows, timers and kept records that a handler is given. */
  ofTenant: { tenant: string } | undefined;
}

/** One try of a step. What it writes and emits stays here until the try has succeeded. */
export class StepTransaction {
  readonly partition: PartitionState;
  readonly key: string | undefined;
  writes: KeyedEntry[] = NONE;
  outputs: CheckedOutput[] = NONE;
  /** A bound on what the writes and outputs add to an append. */
  bytes: number = 0;
  /** The signal that the handler sees. With a time limit, it is replaced by one that also aborts at the limit. */
  signal: AbortSignal;
  readonly context: TransactionContext;
  private byKey: Map<string, KeyedEntry> | undefined;
  private hasEnded: boolean = false;

  constructor(context: TransactionContext, partition: PartitionState, key: string | undefined) {
    this.signal = context.signal;
    this.context = context;
    this.partition = partition;
    this.key = key;
  }

  /** Gives a copy. */
  get(space: string, key: string): unknown {
    this.checkOpen();
    const written = this.written(space, key);
    const text = written === undefined ? this.partition.get(space, key) : written[2];
    return text === undefined ? undefined : parse(text);
  }

  set(space: string, key: string, value: unknown): void {
    this.write(space, key, stringify("state", value));
  }

  delete(space: string, key: string): void {
    this.write(space, key, undefined);
  }

  emit(given: Output): void {
    this.checkOpen();
    const output = copyOutput(given, this.context.origin);
    const bytes = weighOutput(output, !(given.data instanceof JsonText), this.key);
    if (this.outputs.length === MAX_COMMIT_OUTPUTS) throw tooMuch(MAX_COMMIT_OUTPUTS, "outputs");
    this.grow(bytes + (output.book === this.outputs.at(-1)?.book ? 0 : 3 * output.book.length));
    this.outputs = extended(this.outputs, output);
  }

  end(): void {
    this.hasEnded = true;
  }

  private write(space: string, key: string, text: string | undefined): void {
    this.checkOpen();
    if (key !== this.key) checkText("key", key);
    const entry: KeyedEntry = [space, key, text];
    const bytes = weigh(space, key, text);
    if (bytes > MAX_KEYED_BYTES) throw tooLarge("state", MAX_KEYED_BYTES, "bytes for a key and its value");
    const written = this.written(space, key);
    this.grow(bytes - (written === undefined ? 0 : weigh(...written)));
    if (written !== undefined) {
      written[2] = text;
      return;
    }
    this.writes = extended(this.writes, entry);
    this.byKey?.set(nameOf(space, key), entry);
  }

  private written(space: string, key: string): KeyedEntry | undefined {
    if (this.writes.length > FEW_WRITES) {
      this.byKey ??= new Map(this.writes.map((entry) => [nameOf(entry[0], entry[1]), entry]));
      return this.byKey.get(nameOf(space, key));
    }
    for (const entry of this.writes) if (entry[1] === key && entry[0] === space) return entry;
    return undefined;
  }

  private grow(bytes: number): void {
    if (this.bytes + bytes > MAX_COMMIT_BYTES) throw tooMuch(MAX_COMMIT_BYTES, "bytes of outputs and state");
    this.bytes += bytes;
  }

  private checkOpen(): void {
    if (this.hasEnded) throw invalid("step", "was used after its handler had ended; await all that uses it");
  }
}

/** Adds an item. Most steps have one, and a `push` on an empty array would allocate space for seventeen. */
function extended<Item>(list: Item[], item: Item): Item[] {
  if (list.length === 0) return [item];
  list.push(item);
  return list;
}

/** Counters are the commonest state, and `JSON.parse` costs several times as much for one. */
function parse(text: string): unknown {
  const first = text.charCodeAt(0);
  return first >= 0x30 && first <= 0x39 ? Number(text) : JSON.parse(text);
}

function nameOf(space: string, key: string): string {
  return `${space}\n${key}`;
}

function weigh(space: string, key: string, text: string = ""): number {
  const length = space.length + key.length + text.length;
  return ENTRY_FRAMING_BYTES + (length < 1024 ? 3 * length : utf8(space + key + text).length);
}

function tooMuch(limit: number, unit: string): WeftlogError {
  const message =
    `one step is over the limit of ${limit} ${unit}, since it commits in one append; ` +
    "emit fewer records, and let a second processor split them";
  return new WeftlogError("too_large", message, { field: "step", limit });
}
