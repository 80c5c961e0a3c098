/** What the libraries' compactions share: how a failed one is reported, and how a full quota starts one. */
import { within } from "../../../primitives/abort.ts";
import { type Tenant, WeftlogError } from "../../index.ts";
import { hasCode } from "../../internal.ts";
import { isOutage } from "./retry.ts";
import { reworded } from "./reworded.ts";

/** Warns, unless the cause is normal: an outage, another handle that compacted first, a deletion or a close. */
export function warnCompactionFailed(tenant: Tenant, title: string, cause: unknown): void {
  if (tenant.closing.aborted || isOutage(cause) || hasCode(cause, "condition_failed", "trimmed", "not_found")) return;
  const message = `${title} could not free its room, and will try again: ${(cause as Error).message}`;
  tenant.warn(reworded(cause, message));
}

export function isStorageFull(error: unknown): error is WeftlogError {
  return hasCode(error, "quota_exceeded") && (error.details.field === "storedBytes" || error.details.field === "tags");
}

/** The longest that writes wait for a compaction. After that it continues in the background. */
const MAX_COMPACTION_WAIT_MS = 10_000;

/**
 * Sends one handle's writes. When a storage quota refuses one, the library compacts and the write is sent once more.
 * Writes are numbered in call order. One is not retried after a later one was sent, since that would reorder them.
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

  /** `compact` gives whether it freed anything, and never rejects. `advice` is added to a final quota error. */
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

  /** Compacts, and gives whether that freed anything. Callers that come while it runs share the one compaction. */
  reclaim(): Promise<boolean> {
    if (this.reclaiming !== undefined) return this.reclaiming;
    this.lastSentSinceReclaim = 0;
    const reclaiming = (this.reclaiming = within(MAX_COMPACTION_WAIT_MS, this.compact(), false));
    void reclaiming.then(() => (this.reclaiming = undefined));
    return reclaiming;
  }
}
