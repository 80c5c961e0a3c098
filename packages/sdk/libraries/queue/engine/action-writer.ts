import { JsonText, WeftlogError } from "../../../index.ts";
import { utf8 } from "../../../internal.ts";
import { isStorageFull } from "../../bookkeeping/compaction.ts";
import { failureOf } from "../../handlers/failure.ts";
import { FAILURE_TAG, MAX_REASON_LENGTH, type QueueAction } from "../core/records.ts";
import type { EntryLog, WrittenEntry } from "./entry-log.ts";

/** An attempt's error, as the data of its record. */
export interface ErrorData {
  json: JsonText;
  bytes: number;
}

interface Pending {
  action: QueueAction;
  error: ErrorData | undefined;
  resolve: (isAccepted: boolean) => void;
  reject: (error: unknown) => void;
}

/** This many actions fit in a record, even if each has the longest reason. */
const MAX_ENTRY_ACTIONS = 512;
const MAX_ENTRY_ERROR_BYTES = 1024 * 1024;
/** An error whose JSON is longer loses its causes and its own fields. */
const MAX_ERROR_LENGTH = 16_384;
const MAX_ENTRIES_IN_FLIGHT = 4;
const GATHER_MS = 50;

export function reasonText(cause: unknown): string {
  const { message = cause } = Object(cause) as { message?: unknown };
  return (typeof message === "string" ? message : "it failed").slice(0, MAX_REASON_LENGTH).toWellFormed();
}

export function errorDataOf(thrown: unknown): ErrorData {
  const failure = failureOf(thrown);
  const { name, message, code, stack } = failure;
  const whole = JSON.stringify(failure);
  const text = whole.length > MAX_ERROR_LENGTH ? JSON.stringify({ name, message, code, stack }) : whole;
  return { json: new JsonText(text), bytes: utf8(text).length };
}

/** Writes actions such as acks and nacks. Those that are waiting together share one entry. */
export class ActionWriter {
  private readonly log: EntryLog;
  private readonly pending: Pending[] = [];
  private readonly writing: Set<Promise<void>> = new Set();
  private gathering: ReturnType<typeof setTimeout> | undefined;

  constructor(log: EntryLog) {
    this.log = log;
  }

  /** Resolves with whether the action took effect. `error` goes with a `nack` or a `bury`. */
  send(action: QueueAction, error?: ErrorData): Promise<boolean> {
    // Only dead letters show their errors, and with no limit on attempts a nack makes none.
    if (action[0] === "nack" && this.log.settings.maxAttempts === 0) error = undefined;
    return new Promise((resolve, reject) => {
      const count = this.pending.push({ action, error, resolve, reject });
      // A visit's quick jobs end in different tasks, since they take turns with other tenants'. They still share an entry.
      if (this.log.visit !== undefined && count < this.log.state.inFlight)
        this.gathering ??= setTimeout(() => this.flush(), GATHER_MS);
      else if (count === 1 || this.gathering !== undefined) queueMicrotask(() => this.flush());
    });
  }

  /** Gives a message back. If the write fails, the message returns anyway when its visibility ends. */
  release(id: number, claim: number): void {
    this.send(["release", id, claim]).catch(() => {});
  }

  async drained(): Promise<void> {
    for (this.flush(); this.writing.size > 0; this.flush()) await Promise.all(this.writing);
  }

  private flush(): void {
    clearTimeout(this.gathering);
    this.gathering = undefined;
    while (this.pending.length > 0 && this.writing.size < MAX_ENTRIES_IN_FLIGHT) {
      const written: Promise<void> = this.write(this.nextBatch()).then(() => {
        this.writing.delete(written);
        this.flush();
      });
      this.writing.add(written);
    }
  }

  private nextBatch(): Pending[] {
    let [count, errorBytes] = [0, 0];
    const most = Math.min(this.pending.length, MAX_ENTRY_ACTIONS);
    while (count < most && errorBytes < MAX_ENTRY_ERROR_BYTES) errorBytes += this.pending[count++]!.error?.bytes ?? 0;
    return this.pending.splice(0, count);
  }

  /** Errors must not use up the overdraft that acks and compaction need, so a tenant at its quota goes without them. */
  private async writeEntry(batch: Pending[]): Promise<WrittenEntry> {
    const errors = batch.flatMap(({ error }) => (error ? [{ tags: [FAILURE_TAG], data: error.json }] : []));
    if (errors.length > 0) {
      const actions = batch.map(({ action, error }) =>
        error ? ([...action, error.bytes] as unknown as QueueAction) : action,
      );
      try {
        return await this.log.write({ type: "act", actions }, errors, {});
      } catch (error) {
        if (!isStorageFull(error)) throw error;
      }
    }
    return this.log.write({ type: "act", actions: batch.map(({ action }) => action) });
  }

  private async write(batch: Pending[]): Promise<void> {
    try {
      const { outcome } = await this.writeEntry(batch);
      if (outcome === undefined) {
        throw new WeftlogError("outcome_unknown", "it was written, but trimmed before this handle read the result");
      }
      for (const [index, { resolve }] of batch.entries()) resolve(outcome.accepted[index]!);
    } catch (error) {
      for (const { reject } of batch) reject(error);
    }
  }
}
