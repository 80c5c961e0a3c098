import { headOf, thinBatch } from "../../../packages/log/batch.ts";
import { type CompactionDecision, gone } from "../../../packages/log/compaction/compactor.ts";
import type { JanitorStatus, MessageOf, LiveParts } from "../../../packages/log/messages.ts";
import { PendingRequests } from "../../../packages/log/pending-requests.ts";
import type { StoredValue } from "../../../packages/log/ports.ts";
import { type Task, wait } from "../../../packages/log/task.ts";
import type { StorageContext } from "./copies.ts";
import type { Repair } from "./repair.ts";

interface ReclaimOptions extends StorageContext {
  id: string;
  repair: Repair;
}

interface LiveSlotsRequest {
  janitor: string;
  segment: number;
  numbers: number[];
  done: (answer: MessageOf<"live-slots-reply"> | undefined) => void;
}

/**
 * Asks the janitor, a gateway, which records of stored batches are still live. Storage asks instead of being told of
 * each deletion, so a server that was away, or that got its copy late, misses nothing.
 */
export class Reclaim {
  /** As the leader last announced it. The leader names none while the gateways' indexes disagree. */
  janitor: JanitorStatus | undefined;
  private readonly options: ReclaimOptions;
  private readonly requests: PendingRequests<LiveSlotsRequest>;

  constructor(options: ReclaimOptions) {
    const { host, state, id: from } = (this.options = options);
    this.requests = new PendingRequests(host, {
      send: ({ janitor, id, segment, numbers }) => {
        host.send(janitor, { type: "live-slots-request", from, id, segment, numbers, after: state.erasure });
        return Infinity;
      },
      gaveUp: ({ done }) => done(undefined),
    });
  }

  receive(answer: MessageOf<"live-slots-reply">): void {
    this.requests.take(answer.id)?.done(answer);
  }

  tick(): void {
    this.requests.tick();
  }

  *judge(segment: number, batches: StoredValue[]): Task<CompactionDecision[] | undefined> {
    const { host, timing, copies } = this.options;
    if (batches.every(({ number }) => number >= copies.written(segment))) return batches.map(() => gone(true));
    for (let tries = 0; tries < 3 && this.janitor !== undefined; tries++) {
      const request = { janitor: this.janitor.id, segment, numbers: batches.map(({ number }) => number) };
      // Each try has a random id, so that an answer to an earlier try, or to an earlier run, is never taken for it.
      const [id, timeoutMs] = [Math.floor(host.random() * 2 ** 48), 3 ** tries * 5 * timing.retryMs];
      const answer = yield* wait<MessageOf<"live-slots-reply"> | undefined>((done) =>
        this.requests.add({ ...request, done }, timeoutMs, id),
      );
      if (answer !== undefined)
        return batches.map((batch, at) => this.decisionFor(batch, answer.liveParts[at], answer.position));
    }
    return undefined;
  }

  private decisionFor(batch: StoredValue, live: LiveParts | undefined, position: number): CompactionDecision {
    const keptBytes = Math.min(live?.bytes ?? Infinity, batch.bytes);
    const stored = (): Uint8Array | undefined => this.options.disk.get(batch.series, batch.number);
    const copy = (): void => this.keep(batch, this.thinned(batch, stored(), live, position));
    const erases = (after: number): boolean => {
      if (live === undefined || live.erasedAt <= after) return false;
      // Lengths would not tell: a batch of format 1 may gain a table of blocks as large as what it loses.
      const bytes = stored();
      return bytes === undefined || this.thinned(batch, bytes, live, position) !== bytes;
    };
    return { keptBytes, erases, copy };
  }

  /** The batch without its dead parts. A damaged batch is kept as it is, until another holder's copy replaces it. */
  private thinned(
    batch: StoredValue,
    bytes: Uint8Array | undefined,
    live: LiveParts | undefined,
    position: number,
  ): Uint8Array | undefined {
    const { series: segment, number } = batch;
    if (bytes === undefined || live === undefined) return bytes;
    const head = headOf({ segment, number }, bytes);
    const thin = head && thinBatch(bytes, head, live, position);
    if (thin === undefined) this.options.repair.replaceDamaged({ segment, number });
    return thin ?? bytes;
  }

  /** Writes a batch to the newest file, unless its segment was dropped in the meantime. */
  private keep({ series, number }: StoredValue, bytes: Uint8Array | undefined): void {
    if (bytes !== undefined && number < this.options.copies.written(series))
      this.options.disk.put(series, number, bytes);
  }
}
