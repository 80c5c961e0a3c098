import { unlessAborted } from "../../../primitives/abort.ts";
import { type Condition, type Tenant, WeftlogError } from "../../index.ts";
import { invalid, MAX_CONDITIONS } from "../../internal.ts";
import { isConflict } from "../bookkeeping/backoff.ts";
import { isOutOfRoom } from "../bookkeeping/upkeep.ts";
import { noteWrite } from "./own-writes.ts";
import { Reads } from "./reads.ts";
import type { Shelf } from "./store-book.ts";
import type { TransactionOptions } from "./transact.ts";
import type { CarriedRecord } from "./transaction.ts";
import { writeOf } from "./versions.ts";
import type { Slot } from "./view.ts";

/** One run of a transaction's body, and its commit. */
export class Attempt {
  readonly reads: Reads;
  private readonly options: TransactionOptions;
  /** By slot id. No text is a delete. */
  private readonly writes: Map<string, { slot: Slot; text: string | undefined }> = new Map();
  private readonly carried: CarriedRecord[] = [];
  private readonly conditions: Condition[] = [];
  private readsInFlight: number = 0;
  private hasEnded: boolean = false;

  constructor(options: TransactionOptions, expected: readonly Slot[]) {
    this.options = options;
    this.reads = new Reads(expected);
  }

  async read(slots: readonly Slot[]): Promise<unknown[]> {
    this.checkRunning();
    // Own writes count as they are at the call.
    const own = slots.map(({ id }) => this.writes.get(id));
    this.readsInFlight++;
    try {
      const stored = (await this.reads.values(slots.filter((_, index) => own[index] === undefined))).values();
      return own.map((write): unknown =>
        write === undefined ? stored.next().value : write.text && JSON.parse(write.text),
      );
    } finally {
      this.readsInFlight--;
    }
  }

  write(slot: Slot, text: string | undefined): void {
    this.checkWritable();
    this.writes.set(slot.id, { slot, text });
  }

  carry(records: readonly CarriedRecord[], unless: readonly Condition[]): void {
    this.checkWritable();
    this.carried.push(...records);
    this.conditions.push(...unless);
  }

  end(): void {
    this.hasEnded = true;
  }

  /** Gives false after a conflict. Only a refusal leads to another try, so nothing is ever applied twice. */
  async commit(tenant: Tenant): Promise<boolean> {
    // What was to follow such a read can no longer be written, so the commit could be half of what was meant.
    if (this.readsInFlight > 0) throw invalid("body", "returned before one of its reads did; await every get");
    if (this.writes.size === 0 && this.carried.length === 0) return true;
    const { signal, onCommit } = this.options;
    const writes = [...this.writes.values()];
    const guarded = this.guarded();
    const shelves = [...new Set([...writes.map(({ slot }) => slot), ...guarded].map(({ shelf }) => shelf))];
    const records = writes.map(({ slot, text }) => ({ book: slot.shelf.book.name, ...writeOf(slot.key, text) }));
    await unlessAborted(signal, () => Promise.all(shelves.map((shelf) => shelf.ensure())));
    for (const { slot } of writes) noteWrite(slot);
    // Deletes are how a full store gets room.
    const overdraft =
      this.carried.length === 0 && writes.every(({ text }) => text === undefined) ? "upkeep" : undefined;
    for (let mayFreeRoom = true; ;) {
      const after = this.reads.position;
      const unless = [
        ...this.conditions,
        ...guarded.map(({ shelf, key }) => ({ book: shelf.book.name, tag: key, after })),
      ];
      const outcome = await tenant
        .append([...records, ...this.carried], { unless, overdraft, signal })
        .catch(async (error: unknown) => {
          if (mayFreeRoom && isOutOfRoom(error) && (await freeRoom(shelves))) return "freed" as const;
          if (shelves.filter((shelf) => shelf.isMissing(error)).length > 0) return "destroyed" as const;
          const isOurs = isConflict(error) && guarded.some(({ shelf }) => shelf.book.name === error.details.book);
          if (isOurs) return "refused" as const;
          throw error;
        });
      if (outcome === "destroyed") return false;
      if (outcome === "freed") {
        mayFreeRoom = false;
        continue;
      }
      if (outcome !== "refused") {
        for (const { slot, text } of writes) slot.shelf.upkeep.wrote(slot.key, text);
        onCommit?.(outcome);
        return true;
      }
      // Compaction's copies and trims fail conditions too, but change no value, so they need not cost a run.
      if (!(await this.reads.confirm(guarded))) return false;
    }
  }

  /** The keys that must not have been written since the snapshot. A body that read nothing has no snapshot. */
  private guarded(): Slot[] {
    if (this.reads.given.size === 0) return [];
    const isSerializable = this.options.isolation !== "snapshot";
    const slots = isSerializable
      ? [...this.reads.given.values()]
      : Array.from(this.writes.values(), ({ slot }) => slot);
    const limit = MAX_CONDITIONS - this.conditions.length;
    if (slots.length <= limit) return slots;
    const message = isSerializable
      ? `a serializable transaction that writes may read ${limit} keys, not ${slots.length}; split it, or use isolation: "snapshot"`
      : `a transaction under snapshot isolation may write ${limit} keys, not ${slots.length}; split it`;
    throw new WeftlogError("too_large", message, { field: "keys", limit });
  }

  private checkRunning(): void {
    if (this.hasEnded) throw invalid("tx", "was used after its transaction ended; await all work inside the body");
  }

  private checkWritable(): void {
    this.checkRunning();
    if (this.options.readOnly) throw invalid("readOnly", "is set, so the transaction cannot write");
  }
}

async function freeRoom(shelves: Shelf[]): Promise<boolean> {
  return (await Promise.all(shelves.map(({ room }) => room.free()))).includes(true);
}
