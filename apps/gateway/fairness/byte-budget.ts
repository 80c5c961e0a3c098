import { onAbort } from "../../../packages/primitives/abort.ts";
import { invariant } from "../../../packages/primitives/invariant.ts";
import { type Total, Totals } from "../../../packages/primitives/totals.ts";
import { WeftlogError } from "../../../packages/wire/errors.ts";

/** Once the total is used up, a key that holds less than this still has room, until `mostBytes` are held. */
const LIGHT_BYTES = 256 * 1024;

type Holding = Total<string>;

/**
 * Counts the bytes that each key holds, against a limit for one key and a total for all. A key with any room left may
 * take any amount, even past the limit, so that a large request does not wait for ever.
 */
export class ByteBudget {
  private readonly totalBytes: number;
  private readonly eachBytes: number;
  private readonly mostBytes: number;
  private readonly held: Totals<string> = new Totals();
  /** Each key's waiters, oldest first. Keys are served round-robin: one that was served moves to the end. */
  private readonly waiting: Map<string, Set<() => void>> = new Map();

  constructor(totalBytes: number, eachBytes: number = totalBytes, mostBytes: number = 2 * totalBytes) {
    this.totalBytes = totalBytes;
    this.eachBytes = eachBytes;
    this.mostBytes = mostBytes;
  }

  get heldBytes(): number {
    return this.held.total;
  }

  /** What the key holds. Ask again once it `isDropped`. */
  holdingOf(key: string): Holding {
    return this.held.find(key);
  }

  hasRoom({ amount }: Holding): boolean {
    if (this.heldBytes >= this.mostBytes) return false;
    return amount < (this.heldBytes < this.totalBytes ? this.eachBytes : LIGHT_BYTES);
  }

  /** Takes without waiting, whether there is room or not. */
  take(holding: Holding, bytes: number): void {
    this.held.addTo(holding, bytes);
    invariant(holding.amount >= 0, "no more bytes are given back to a budget than were taken");
  }

  /** Waits for room, and then takes. If aborted while it waits, it rejects and takes nothing. */
  async reserve(holding: Holding, bytes: number, signal: AbortSignal): Promise<void> {
    if (this.hasRoom(holding)) return this.take(holding, bytes);
    const { key } = holding;
    await new Promise<void>((resolve, reject) => {
      const waiters = this.waiting.get(key) ?? new Set();
      const admit = (): void => {
        stopListening();
        this.take(this.holdingOf(key), bytes);
        resolve();
      };
      this.waiting.set(key, waiters.add(admit));
      const stopListening = onAbort(signal, () => {
        if (waiters.delete(admit) && waiters.size === 0) this.waiting.delete(key);
        reject(new WeftlogError("unavailable", "the request was ended while it waited for its turn"));
      });
    });
  }

  give(holding: Holding, bytes: number): void {
    const wasUsedUp = this.heldBytes >= this.totalBytes;
    this.take(holding, -bytes);
    if (this.waiting.size === 0) return;
    // If the total was not used up, other keys are waiting at their own limits, and these bytes do not help them.
    if (!wasUsedUp) while (this.admitNext(holding.key));
    else for (const each of this.waiting.keys()) this.admitNext(each);
  }

  private admitNext(key: string): boolean {
    const waiters = this.waiting.get(key);
    if (waiters === undefined || !this.hasRoom(this.holdingOf(key))) return false;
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
  private readonly budget: ByteBudget;
  private readonly key: string;
  private cached: Holding | undefined;
  private readonly wider: BudgetChain | undefined;

  /** The narrowest budget comes first, so that whoever waits for a narrow one holds nothing of a wider one. */
  constructor(budget: ByteBudget, key: string, wider?: BudgetChain) {
    this.budget = budget;
    this.key = key;
    this.wider = wider;
  }

  get hasRoom(): boolean {
    return this.budget.hasRoom(this.holding) && this.wider?.hasRoom !== false;
  }

  take(bytes: number): void {
    this.budget.take(this.holding, bytes);
    this.wider?.take(bytes);
  }

  give(bytes: number): void {
    this.budget.give(this.holding, bytes);
    this.wider?.give(bytes);
  }

  /** As `ByteBudget.reserve`, with no promise if there is room now. */
  reserve(bytes: number, signal: AbortSignal): Promise<void> | undefined {
    if (!this.hasRoom) return this.reserveEach(bytes, signal);
    this.take(bytes);
    return undefined;
  }

  private get holding(): Holding {
    if (this.cached?.isDropped !== false) this.cached = this.budget.holdingOf(this.key);
    return this.cached;
  }

  private async reserveEach(bytes: number, signal: AbortSignal): Promise<void> {
    await this.budget.reserve(this.holding, bytes, signal);
    try {
      await this.wider?.reserveEach(bytes, signal);
    } catch (error) {
      this.budget.give(this.holding, bytes);
      throw error;
    }
  }
}
