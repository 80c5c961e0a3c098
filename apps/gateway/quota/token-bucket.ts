/** A bucket holds its rate for this much time, so a tenant cannot save up for a burst that others would feel. */
const BURST_MS = 100;

/** A token bucket that may be overdrawn, so that an amount larger than the bucket does not wait for ever. */
export class TokenBucket {
  /** Tokens per second. `Infinity` for no limit. */
  private rate: number = Infinity;
  private balance: number = 0;
  private atMs: number = 0;
  private refilled: number = 0;
  /** A burst too small to hurt anyone. A slow bucket holds this much, or a second's worth if that is less. */
  private readonly harmless: number;

  constructor(harmless: number) {
    this.harmless = harmless;
  }

  get capacity(): number {
    return Math.max((this.rate * BURST_MS) / 1000, Math.min(this.rate, this.harmless));
  }

  /** A full bucket is the same as a new one, so it can be dropped. */
  get isFull(): boolean {
    return this.rate === Infinity || this.balance >= this.capacity;
  }

  /** Brings the balance up to date, and sets the rate from now on. */
  refill(nowMs: number, rate: number = this.rate): void {
    const wasUnlimited = this.rate === Infinity;
    if (!wasUnlimited) {
      const added = Math.min(((nowMs - this.atMs) * this.rate) / 1000, this.capacity - this.balance);
      this.balance += added;
      this.refilled += Math.max(added, 0);
    }
    this.rate = rate;
    this.atMs = nowMs;
    if (rate !== Infinity) this.balance = wasUnlimited ? this.capacity : Math.min(this.balance, this.capacity);
  }

  /** A negative amount gives back. */
  take(amount: number): void {
    if (this.rate !== Infinity) this.balance = Math.min(this.balance - amount, this.capacity);
  }

  /** How long until it has `amount`, or is full if it cannot hold that much. */
  waitMs(amount: number): number {
    if (this.rate === Infinity) return 0;
    return Math.max((1000 * (Math.min(amount, this.capacity) - this.balance)) / this.rate, 0);
  }

  /**
   * How long a request that has paid can be delayed without lowering the tenant's rate: until the bucket could also pay
   * for the amount queued `behind` it, but only until it is half full, which leaves the rest for other delays.
   */
  slackMs(behind: number): number {
    return this.waitMs(Math.min(behind, (this.rate * BURST_MS) / 2000));
  }

  /** The tokens added since the last call. A full bucket gains none, so this measures use. */
  takeRefilled(): number {
    const { refilled } = this;
    this.refilled = 0;
    return refilled;
  }
}

/**
 * This gateway's max-min fair share of a rate: each other gateway that uses less than an equal share keeps what it
 * uses, and the rest is split evenly. No share is ever 0, so a gateway whose demand rises can show it, and gets more.
 */
export function shareOf(rate: number, others: readonly number[]): number {
  let left = rate;
  let sharers = others.length + 1;
  for (const used of others.toSorted((a, b) => a - b)) {
    if (used >= left / sharers) break;
    left -= used;
    sharers--;
  }
  return left / sharers;
}
