/** How a library frees its own room: what it does about a full quota, and about a compaction that fails. */
import { type Tenant, WeftlogError } from "../index.ts";
import { hasCode, isOutage } from "./backoff.ts";

/** Warns, unless the cause is one that a sound system has: an outage, a rival that was faster, a deletion or a close. */
export function reportUpkeep(tenant: Tenant, title: string, cause: unknown): void {
  if (tenant.closing.aborted || isOutage(cause) || hasCode(cause, "condition_failed", "trimmed", "not_found")) return;
  const { code, details } = cause instanceof WeftlogError ? cause : { code: "internal" as const, details: {} };
  const message = `${title} could not free its room, and will try again: ${(cause as Error).message}`;
  tenant.warn(new WeftlogError(code, message, details, { cause }));
}

export function isOutOfRoom(error: unknown): boolean {
  return hasCode(error, "quota_exceeded") && ["storedBytes", "tags"].includes(error.details.field!);
}

/** One handle's writes. When a quota refuses one, the library compacts, and the write is sent once more. */
export class Room {
  private readonly compact: () => Promise<boolean>;
  private freeing: Promise<boolean> | undefined;
  /** Writes are numbered by their calls. One is not sent again after a later one that has, or may have, taken effect. */
  private calls: number = 0;
  private lastAccepted: number = 0;
  private lastSentSinceFreeing: number = 0;

  /** `compact` gives whether there was anything to free, and never rejects. */
  constructor(compact: () => Promise<boolean>) {
    this.compact = compact;
  }

  async write<Result>(send: () => Promise<Result>): Promise<Result> {
    const call = ++this.calls;
    if (this.freeing !== undefined) await this.freeing;
    for (let isRepeat = false; ; isRepeat = true) {
      try {
        this.lastSentSinceFreeing = Math.max(this.lastSentSinceFreeing, call);
        const result = await send();
        this.lastAccepted = Math.max(this.lastAccepted, call);
        return result;
      } catch (error) {
        if (isRepeat || !isOutOfRoom(error) || !(await this.free())) throw error;
        if (Math.max(this.lastAccepted, this.lastSentSinceFreeing) > call) throw error;
      }
    }
  }

  /** All who ask while a compaction runs share it. */
  free(): Promise<boolean> {
    if (this.freeing !== undefined) return this.freeing;
    this.lastSentSinceFreeing = 0;
    const freeing = (this.freeing = this.compact());
    void freeing.then(() => (this.freeing = undefined));
    return freeing;
  }
}
