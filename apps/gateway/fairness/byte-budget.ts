import { onAbort } from "../../../packages/primitives/abort.ts";
import { invariant } from "../../../packages/primitives/invariant.ts";
import { WeftlogError } from "../../../packages/wire/errors.ts";

/** Once the total is used up, a key that holds less than this still has room, until twice the total is held. */
const LIGHT_BYTES = 256 * 1024;

/**
 * Counts the bytes that each key holds, against a limit for one key and a total for all. A key with any room left may
 * take any amount, even past the limit, so that a large request does not wait for ever.
 */
export class ByteBudget {
  heldBytes: number = 0;
  private readonly totalBytes: number;
  private readonly eachBytes: number;
  private readonly held: Map<string, number> = new Map();
  /** Each key's waiters, oldest first. Keys are served round-robin: one that was served moves to the end. */
  private readonly waiting: Map<string, Set<() => void>> = new Map();

  constructor(totalBytes: number, eachBytes: number = totalBytes) {
    this.totalBytes = totalBytes;
    this.eachBytes = eachBytes;
  }

  hasRoom(key: string): boolean {
    if (this.heldBytes >= 2 * this.totalBytes) return false;
    return (this.held.get(key) ?? 0) < (this.heldBytes < this.totalBytes ? this.eachBytes : LIGHT_BYTES);
  }

  /** Takes without waiting, whether there is room or not. */
  take(key: string, bytes: number): void {
    const heldBytes = (this.held.get(key) ?? 0) + bytes;
    invariant(heldBytes >= 0, "no more bytes are given back to a budget than were taken");
    if (heldBytes === 0) this.held.delete(key);
    else this.held.set(key, heldBytes);
    this.heldBytes += bytes;
  }

  /** Waits for room, and then takes. If aborted while it waits, it rejects and takes nothing. */
  async reserve(key: string, bytes: number, signal: AbortSignal): Promise<void> {
    if (this.hasRoom(key)) return this.take(key, bytes);
    await new Promise<void>((resolve, reject) => {
      const waiters = this.waiting.get(key) ?? new Set();
      const admit = (): void => {
        stopListening();
        this.take(key, bytes);
        resolve();
      };
      this.waiting.set(key, waiters.add(admit));
      const stopListening = onAbort(signal, () => {
        if (waiters.delete(admit) && waiters.size === 0) this.waiting.delete(key);
        reject(new WeftlogError("unavailable", "the request was ended while it waited for its turn"));
      });
    });
  }

  give(key: string, bytes: number): void {
    const wasUsedUp = this.heldBytes >= this.totalBytes;
    this.take(key, -bytes);
    // If the total was not used up, other keys are waiting at their own limits, and these bytes do not help them.
    if (!wasUsedUp) while (this.admitNext(key));
    else for (const each of this.waiting.keys()) this.admitNext(each);
  }

  private admitNext(key: string): boolean {
    const waiters = this.waiting.get(key);
    if (waiters === undefined || !this.hasRoom(key)) return false;
    const [admit] = waiters;
    waiters.delete(admit!);
    this.waiting.delete(key);
    if (waiters.size > 0) this.waiting.set(key, waiters);
    admit!();
    return true;
  }
}

/** The budgets that one caller's bytes count against, such as its token's and its tenant's. All must have room. */
export class BudgetChain {
  private readonly parts: readonly [budget: ByteBudget, key: string][];

  /** `parts` has the narrowest budget first, so that whoever waits for a narrow one holds nothing of a wider one. */
  constructor(parts: readonly [budget: ByteBudget, key: string][]) {
    this.parts = parts;
  }

  get hasRoom(): boolean {
    return this.parts.every(([budget, key]) => budget.hasRoom(key));
  }

  take(bytes: number): void {
    for (const [budget, key] of this.parts) budget.take(key, bytes);
  }

  give(bytes: number): void {
    for (const [budget, key] of this.parts) budget.give(key, bytes);
  }

  /** As `ByteBudget.reserve`, with no promise if there is room now. */
  reserve(bytes: number, signal: AbortSignal): Promise<void> | undefined {
    if (!this.hasRoom) return this.reserveEach(bytes, signal);
    this.take(bytes);
    return undefined;
  }

  private async reserveEach(bytes: number, signal: AbortSignal): Promise<void> {
    let reserved = 0;
    try {
      for (const [budget, key] of this.parts) {
        await budget.reserve(key, bytes, signal);
        reserved++;
      }
    } catch (error) {
      for (const [budget, key] of this.parts.slice(0, reserved)) budget.give(key, bytes);
      throw error;
    }
  }
}
