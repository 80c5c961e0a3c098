/** Producers push messages while workers handle and acknowledge them. */
import { expectEqual, runOf, type Side, type Way } from "../harness/contest.ts";
import { inLanes } from "../harness/measure.ts";

/** About 128 bytes as JSON. */
export interface Job {
  index: number;
  text: string;
}

const TEXT = "x".repeat(102);

export function jobOf(index: number): Job {
  return { index, text: TEXT };
}

export interface Crew {
  workers: number;
  /** Of each worker. */
  concurrency: number;
}

export interface QueueSystem {
  name: string;
  /** A new queue, whose workers are running. */
  open(name: string, crew: Crew, handle: (job: Job) => Promise<void>): Promise<OpenQueue>;
}

export interface OpenQueue {
  push(jobs: Job[]): Promise<unknown>;
  /** How many messages the server holds that are not acknowledged. */
  unfinished(): Promise<number>;
  close(): Promise<unknown>;
}

interface Load extends Crew {
  producers: number;
  batch: number;
}

const CREWS: Crew[] = [
  { workers: 1, concurrency: 128 },
  { workers: 4, concurrency: 32 },
  { workers: 16, concurrency: 16 },
  { workers: 4, concurrency: 1024 },
  { workers: 1, concurrency: 1024 },
];

export function queueSide(system: QueueSystem, quick: boolean): Side {
  const loads = CREWS.flatMap((crew) => [100, 1000].map((batch) => ({ ...crew, producers: 8, batch })));
  return {
    system: system.name,
    ways: (quick ? [loads[0]!, loads.at(-1)!] : loads).map((load) => wayOf(system, load)),
    lone: wayOf(system, { workers: 1, concurrency: 1, producers: 1, batch: 1 }),
  };
}

let queues = 0;

function wayOf(system: QueueSystem, load: Load): Way {
  return {
    name: `batches of ${load.batch}, ${load.workers} x ${load.concurrency} handlers`,
    async run(ms) {
      const ledger = new Ledger(load.batch);
      const queue = await system.open(`jobs-${++queues}`, load, async (job) => ledger.handle(job));
      const startMs = performance.now();
      const more = (): boolean => performance.now() < startMs + ms;
      const batches = await inLanes(load.producers, more, () => ledger.send(queue));
      while ((await queue.unfinished()) > 0);
      const elapsedMs = performance.now() - startMs;
      await queue.close();
      expectEqual("the number of messages handled", ledger.latenciesMs.length, batches * load.batch);
      return runOf(ledger.latenciesMs, elapsedMs);
    },
  };
}

interface Batch {
  sentMs: number;
  waiting: Set<number>;
  done(): void;
}

class Ledger {
  /** From push to handler, for every delivery, so that a repeated or damaged one spoils the count. */
  readonly latenciesMs: number[] = [];
  private readonly batches: Batch[] = [];
  private readonly size: number;

  constructor(size: number) {
    this.size = size;
  }

  /** Pushes a batch and waits until each of it is handled, which bounds the backlog. */
  async send(queue: OpenQueue): Promise<void> {
    const first = this.batches.length * this.size;
    const indexes = Array.from({ length: this.size }, (_, nth) => first + nth);
    const handled = new Promise<void>((done) => {
      this.batches.push({ sentMs: performance.now(), waiting: new Set(indexes), done });
    });
    await Promise.all([queue.push(indexes.map(jobOf)), handled]);
  }

  handle({ index, text }: Job): void {
    const batch = this.batches[Math.floor(index / this.size)]!;
    this.latenciesMs.push(performance.now() - batch.sentMs);
    expectEqual("a message's text", text, TEXT);
    batch.waiting.delete(index);
    if (batch.waiting.size === 0) batch.done();
  }
}
