import { headOf, thinBatch } from "../../../packages/log/batch.ts";
import { type CompactionDecision, gone } from "../../../packages/log/compaction/compactor.ts";
import type { Janitor, MessageOf, Survival } from "../../../packages/log/messages.ts";
import type { Disk, Host, Stored } from "../../../packages/log/ports.ts";
import type { LogState } from "../../../packages/log/state.ts";
import { type Task, wait } from "../../../packages/log/task.ts";
import type { Timing } from "../../../packages/log/timing.ts";
import type { Copies } from "./copies.ts";

export interface ReclaimOptions {
  host: Host;
  disk: Disk;
  state: LogState;
  timing: Timing;

  copies: Copies;
  id: string;
  damaged(segment: number, number: number): void;
}

/**
 * Learns from the janitor, a gateway, which records of stored batches still live. Storage asks, rather than being told
 * of each death, so nothing is missed by a server that was away or that got its copy late.
 */
export class Reclaim {
  /** Named by the leader, which names none while indexes disagree. */
  janitor: Janitor | undefined;
  private readonly options: ReclaimOptions;
  private asked: { id: number; untilMs: number; done(answer?: MessageOf<"surveyed">): void } | undefined;

  constructor(options: ReclaimOptions) {
    this.options = options;
  }

  receive(answer: MessageOf<"surveyed">): void {
    if (answer.id === this.asked?.id) this.end(answer);
  }

  tick(): void {
    if (this.options.host.monotonicMs() > (this.asked?.untilMs ?? Infinity)) this.end(undefined);
  }

  *judge(segment: number, batches: Stored[]): Task<CompactionDecision[] | undefined> {
    const { copies } = this.options;
    if (batches.every(({ number }) => number >= copies.written(segment))) return batches.map(() => gone(true));
    for (let tries = 0; tries < 3 && this.janitor !== undefined; tries++) {
      const answer = yield* this.ask(this.janitor.id, segment, batches, 3 ** tries);
      if (answer !== undefined)
        return batches.map((batch, at) => this.fateOf(batch, answer.survivals[at], answer.position));
    }
    return undefined;
  }

  private *ask(
    janitor: string,
    segment: number,
    batches: Stored[],
    patience: number,
  ): Task<MessageOf<"surveyed"> | undefined> {
    const { host, state, timing } = this.options;
    const id = Math.floor(host.random() * 2 ** 48);
    const numbers = batches.map(({ number }) => number);
    host.send(janitor, { type: "survey", from: this.options.id, id, segment, numbers, after: state.erasure });
    return yield* wait(
      (done) => (this.asked = { id, untilMs: host.monotonicMs() + patience * 5 * timing.retryMs, done }),
    );
  }

  private end(answer: MessageOf<"surveyed"> | undefined): void {
    const { asked } = this;
    this.asked = undefined;
    asked?.done(answer);
  }

  private fateOf(batch: Stored, survival: Survival | undefined, position: number): CompactionDecision {
    const keptBytes = Math.min(survival?.bytes ?? Infinity, batch.bytes);
    const hasDead = survival !== undefined && survival.slots !== "all";
    const copy = (): void => this.keep(batch, this.thinned(batch, survival, position));
    const erases = (): boolean => hasDead && (this.thinned(batch, survival, position)?.length ?? 0) !== batch.bytes;
    return { keptBytes, erases, copy };
  }

  /** A damaged batch is kept as it is, until another holder's replaces it. */
  private thinned(
    { series: segment, number }: Stored,
    survival: Survival | undefined,
    position: number,
  ): Uint8Array | undefined {
    const bytes = this.options.disk.get(segment, number);
    if (bytes === undefined || survival === undefined) return bytes;
    const head = headOf({ segment, number }, bytes);
    const thin = head && thinBatch(bytes, head, survival, position);
    if (thin === undefined) this.options.damaged(segment, number);
    return thin ?? bytes;
  }

  /** Its segment may have been dropped meanwhile, and must not come back. */
  private keep({ series, number }: Stored, bytes: Uint8Array | undefined): void {
    if (bytes !== undefined && number < this.options.copies.written(series))
      this.options.disk.put(series, number, bytes);
  }
}
