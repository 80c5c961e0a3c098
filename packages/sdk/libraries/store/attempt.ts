import { unlessAborted } from "../../../primitives/abort.ts";
import type { MaybePromise } from "../../../primitives/maybe-promise.ts";
import { type Condition, type Tenant, WeftlogError } from "../../index.ts";
import { inSpan, invalid, MAX_CONDITIONS, tracedCaller } from "../../internal.ts";
import { isStorageFull } from "../bookkeeping/compaction.ts";
import { isConflict } from "../bookkeeping/retry.ts";
import { noteWrite } from "./own-writes.ts";
import { ReadSet } from "./read-set.ts";
import type { KeyRef } from "./read-view.ts";
import type { StoreBook } from "./store-book.ts";
import type { TransactionOptions } from "./transact.ts";
import type { CarriedRecord } from "./transaction.ts";
import { writeOf } from "./versions.ts";

/** One run of a transaction's body, and its commit. */
export class TransactionAttempt {
  readonly reads: ReadSet;
  private readonly options: TransactionOptions;
  /** By the key's `id`. A write with no text is a delete. */
  private readonly writes: Map<string, { ref: KeyRef; text: string | undefined }> = new Map();
  private readonly carried: CarriedRecord[] = [];
  private readonly conditions: Condition[] = [];
  private readsInFlight: number = 0;
  private hasEnded: boolean = false;

  constructor(options: TransactionOptions, expected: readonly KeyRef[]) {
    this.options = options;
    this.reads = new ReadSet(expected);
  }

  async read(refs: readonly KeyRef[]): Promise<unknown[]> {
    this.checkRunning();
    // A read sees the transaction's own writes as they are at the call, and not those made while it waits.
    const own = refs.map(({ id }) => this.writes.get(id));
    this.readsInFlight++;
    try {
      const stored = (await this.reads.values(refs.filter((_, index) => own[index] === undefined))).values();
      return own.map((write): unknown =>
        write === undefined ? stored.next().value : write.text && JSON.parse(write.text),
      );
    } finally {
      this.readsInFlight--;
    }
  }

  write(ref: KeyRef, text: string | undefined): void {
    this.checkWritable();
    this.writes.set(ref.id, { ref, text });
  }

  carry(records: readonly CarriedRecord[], unless: readonly Condition[]): void {
    this.checkWritable();
    this.carried.push(...records);
    this.conditions.push(...unless);
  }

  end(): void {
    this.hasEnded = true;
  }

  /** Gives false after a conflict. Only a refused append is retried, so nothing is ever applied twice. */
  commit(tenant: Tenant): MaybePromise<boolean> {
    // The code after an unawaited read can no longer write, so the commit might hold only half of what was meant.
    if (this.readsInFlight > 0) throw invalid("body", "returned before one of its reads did; await every get");
    if (this.writes.size === 0 && this.carried.length === 0) return true;
    if (tracedCaller() === undefined) return this.append(tenant);
    return inSpan("commit", { "weftlog.writes": this.writes.size }, () => this.append(tenant));
  }

  private async append(tenant: Tenant): Promise<boolean> {
    const { signal, onCommit } = this.options;
    const writes = [...this.writes.values()];
    const guarded = this.guarded();
    const storeBooks = [...new Set([...writes.map(({ ref }) => ref), ...guarded].map(({ storeBook }) => storeBook))];
    const records = writes.map(({ ref, text }) => ({ book: ref.storeBook.book.name, ...writeOf(ref.key, text) }));
    await unlessAborted(signal, () => Promise.all(storeBooks.map((storeBook) => storeBook.ensure())));
    for (const { ref } of writes) noteWrite(ref);
    // Deletes may overdraw the quota, since they are how a full store frees space.
    const overdraft =
      this.carried.length === 0 && writes.every(({ text }) => text === undefined) ? "upkeep" : undefined;
    for (let mayReclaim = true; ;) {
      const after = this.reads.position;
      const unless = [
        ...this.conditions,
        ...guarded.map(({ storeBook, key }) => ({ book: storeBook.book.name, tag: key, after })),
      ];
      const outcome = await tenant
        .append([...records, ...this.carried], { unless, overdraft, signal })
        .catch(async (error: unknown) => {
          if (mayReclaim && isStorageFull(error) && (await reclaim(storeBooks))) return "freed" as const;
          if (storeBooks.filter((storeBook) => storeBook.isMissing(error)).length > 0) return "destroyed" as const;
          const isOurs =
            isConflict(error) && guarded.some(({ storeBook }) => storeBook.book.name === error.details.book);
          if (isOurs) return "refused" as const;
          throw error;
        });
      if (outcome === "destroyed") return false;
      if (outcome === "freed") {
        mayReclaim = false;
        continue;
      }
      if (outcome !== "refused") {
        for (const { ref, text } of writes) ref.storeBook.compactor.wrote(ref.key, text);
        onCommit?.(outcome);
        return true;
      }
      // Compaction's copies and trims also fail conditions. They change no value, so the body need not run again.
      if (!(await this.reads.confirm(guarded))) return false;
    }
  }

  /** The keys that must not have been written since the snapshot. A body that read nothing has no snapshot. */
  private guarded(): KeyRef[] {
    if (this.reads.given.size === 0) return [];
    const isSerializable = this.options.isolation !== "snapshot";
    const refs = isSerializable ? [...this.reads.given.values()] : Array.from(this.writes.values(), ({ ref }) => ref);
    const limit = MAX_CONDITIONS - this.conditions.length;
    if (refs.length <= limit) return refs;
    const message = isSerializable
      ? `a serializable transaction that writes may read ${limit} keys, not ${refs.length}; split it, or use isolation: "snapshot"`
      : `a transaction under snapshot isolation may write ${limit} keys, not ${refs.length}; split it`;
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

async function reclaim(storeBooks: StoreBook[]): Promise<boolean> {
  return (await Promise.all(storeBooks.map(({ writer }) => writer.reclaim()))).includes(true);
}
