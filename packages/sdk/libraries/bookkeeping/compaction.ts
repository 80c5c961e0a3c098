/** How a library frees its own room: what it does about a full quota, and about a compaction that fails. */
import { within } from "../../../primitives/within.ts";
import { type Tenant, WeftlogError } from "../../index.ts";
import { hasCode, isOutage } from "./retry.ts";

/**
 * Warns, unless the cause is one that a sound system has: an outage, a rival that was faster, a deletion or a close.
 */
export function warnCompactionFailed(tenant: Tenant, title: string, cause: unknown): void {
  if (tenant.closing.aborted || isOutage(cause) || hasCode(cause, "condition_failed", "trimmed", "not_found")) return;
  const { code, details } = cause instanceof WeftlogError ? cause : { code: "internal" as const, details: {} };
  const message = `${title} could not free its room, and will try again: ${(cause as Error).message}`;
  tenant.warn(new WeftlogError(code, message, details, { cause }));
}

export function isStorageFull(error: unknown): error is WeftlogError {
  return hasCode(error, "quota_exceeded") && ["storedBytes", "tags"].includes(error.details.field!);
}

/** Writes wait this long for a compaction at most. It goes on without them. */
const MAX_COMPACTION_WAIT_MS = 10_000;

/**
 * One handle's writes. When a quota refuses one, the library compacts, and the write is sent once more. Writes are
 * numbered by their calls, and one is not sent again behind a later one, since that would change their order.
 */
export class CompactingWriter {
  private readonly compact: () => Promise<boolean>;
  private readonly advice: string;
  private reclaiming: Promise<boolean> | undefined;
  private calls: number = 0;
  private lastAccepted: number = 0;
  /**
   * The latest write sent since the compaction began. It may still be accepted, so no earlier write may be repeated.
   * Writes sent before the compaction have had their answers by its end, and `lastAccepted` covers them.
   */
  private lastSentSinceReclaim: number = 0;

  /** `compact` gives whether it freed anything, and never rejects. `advice` says what else would. */
  constructor(compact: () => Promise<boolean>, advice: string) {
    this.compact = compact;
    this.advice = advice;
  }

  async write<Result>(send: () => Promise<Result>): Promise<Result> {
    const call = ++this.calls;
    if (this.reclaiming !== undefined) await this.reclaiming;
    for (let isRepeat = false; ; isRepeat = true) {
      try {
        this.lastSentSinceReclaim = Math.max(this.lastSentSinceReclaim, call);
        const result = await send();
        this.lastAccepted = Math.max(this.lastAccepted, call);
        return result;
      } catch (error) {
        if (!isStorageFull(error)) throw error;
        const mayRepeat =
          !isRepeat && (await this.reclaim()) && Math.max(this.lastAccepted, this.lastSentSinceReclaim) <= call;
        if (!mayRepeat) throw new WeftlogError(error.code, `${error.message}. ${this.advice}`, error.details);
      }
    }
  }

  /** All who ask while a compaction runs share it. */
  reclaim(): Promise<boolean> {
    if (this.reclaiming !== undefined) return this.reclaiming;
    this.lastSentSinceReclaim = 0;
    const reclaiming = (this.reclaiming = within(MAX_COMPACTION_WAIT_MS, this.compact(), false));
    void reclaiming.then(() => (this.reclaiming = undefined));
    return reclaiming;
  }
}
