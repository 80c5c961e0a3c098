import { onAbort } from "../../../packages/primitives/abort.ts";
import { WeftlogError } from "../../../packages/wire/errors.ts";

/** While others have used a budget up, a key that holds less than this still has room, up to twice the total. */
const LIGHT_BYTES = 256 * 1024;

/** Lends bytes to keys, within a limit for each and one for all. A taker may overdraw it, so no size waits for ever. */
export class ByteBudget {
  heldBytes: number = 0;
  private readonly totalBytes: number;
  private readonly eachBytes: number;
  private readonly held: Map<string, number> = new Map();
  /** Keys take turns: one that was served goes to the end. */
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
    if (heldBytes === 0) this.held.delete(key);
    else this.held.set(key, heldBytes);
    this.heldBytes += bytes;
  }

  /** Takes once there is room. Rejects, having taken nothing, if aborted while there is none. */
  async reserve(key: string, bytes: number, signal: AbortSignal): Promise<void> {
    if (this.hasRoom(key)) return this.take(key, bytes);
    await new Promise<void>((resolve, reject) => {
      const line = this.waiting.get(key) ?? new Set();
      const admit = (): void => {
        stopListening();
        this.take(key, bytes);
        resolve();
      };
      this.waiting.set(key, line.add(admit));
      const stopListening = onAbort(signal, () => {
        if (line.delete(admit) && line.size === 0) this.waiting.delete(key);
        reject(new WeftlogError("unavailable", "the request was ended while it waited for its turn"));
      });
    });
  }

  give(key: string, bytes: number): void {
    const wasUsedUp = this.heldBytes >= this.totalBytes;
    this.take(key, -bytes);
    // Unless the total was the limit, other keys wait for their own bytes.
    if (!wasUsedUp) while (this.admitNext(key));
    else for (const each of this.waiting.keys()) this.admitNext(each);
  }

  private admitNext(key: string): boolean {
    const line = this.waiting.get(key);
    if (line === undefined || !this.hasRoom(key)) return false;
    const [admit] = line;
    line.delete(admit!);
    this.waiting.delete(key);
    if (line.size > 0) this.waiting.set(key, line);
    admit!();
    return true;
  }
}

/** One caller's part in several budgets, each under its own key. It has room when all of them have. */
export class Share {
  private readonly parts: readonly [budget: ByteBudget, key: string][];

  /** Narrowest first, so that whoever waits for a narrow budget holds nothing of a wider one. */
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
