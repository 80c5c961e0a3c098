import { WeftlogError } from "../../index.ts";
import type { EntryLog } from "./entry-log.ts";
import type { QueueAction } from "./records.ts";

interface Pending {
  action: QueueAction;
  resolve: (isAccepted: boolean) => void;
  reject: (error: unknown) => void;
}

/** This many actions fit in a record, even if each has the longest reason. */
const MAX_ENTRY_ACTIONS = 512;
const MAX_REASON_LENGTH = 300;
const MAX_ENTRIES_IN_FLIGHT = 4;
const GATHER_MS = 50;

export function reasonText(cause: unknown): string {
  const text = cause instanceof Error ? cause.message : typeof cause === "string" ? cause : "it failed";
  return text.slice(0, MAX_REASON_LENGTH).toWellFormed();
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

  /** Resolves with whether the action took effect. */
  send(action: QueueAction): Promise<boolean> {
    return new Promise((resolve, reject) => {
      const count = this.pending.push({ action, resolve, reject });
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
      const written: Promise<void> = this.write(this.pending.splice(0, MAX_ENTRY_ACTIONS)).then(() => {
        this.writing.delete(written);
        this.flush();
      });
      this.writing.add(written);
    }
  }

  private async write(batch: Pending[]): Promise<void> {
    try {
      const { outcome } = await this.log.write({ type: "act", actions: batch.map(({ action }) => action) });
      if (outcome === undefined) {
        throw new WeftlogError("outcome_unknown", "it was written, but trimmed before this handle read the result");
      }
      for (const [index, { resolve }] of batch.entries()) resolve(outcome.accepted[index]!);
    } catch (error) {
      for (const { reject } of batch) reject(error);
    }
  }
}
