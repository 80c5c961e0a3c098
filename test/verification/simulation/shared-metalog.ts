import { type AppendOutcome, FOLLOWERS, type Metalog, type Trimmed } from "../../../packages/log/ports.ts";
import type { Machine } from "./machine.ts";
import type { Process } from "./process.ts";
import type { World } from "./world.ts";

const TIMEOUT_MS = 60;

/** The chance that an append has an unknown outcome, and that a read is stale. */
export interface MetalogFaultRates {
  unknown: number;
  stale: number;
  /** How far behind a stale read is, and how late an append may land, at most. */
  lagMs: number;
}

export const NO_METALOG_FAULTS: MetalogFaultRates = { unknown: 0, stale: 0, lagMs: 0 };

/** A cluster's metalog. It keeps the port's promises, and no more than those. */
export class SharedMetalog {
  faultRates = NO_METALOG_FAULTS;
  /** Each says which machines cannot reach it. */
  readonly outages = new Set<(machine: Machine) => boolean>();
  readonly entries: { bytes: Uint8Array; atMs: number }[] = [];
  private first = 1;
  private readonly world: World;

  constructor(world: World) {
    this.world = world;
  }

  open(machine: Machine, process: Process): Metalog {
    const call = <Answer>(failure: Answer, done: (answer: Answer) => void, serve: () => Answer) => {
      this.world.clock.after(this.latencyMs(), () => {
        const answer = [...this.outages].some((cutsOff) => cutsOff(machine)) ? failure : serve();
        process.after(answer === failure ? this.world.random.between(1, TIMEOUT_MS) : this.latencyMs(), () =>
          done(answer),
        );
      });
    };
    return {
      append: (after, entry, done) => call<AppendOutcome>("unknown", done, () => this.append(machine, after, entry)),
      read: (from, done) => call<Uint8Array[] | Trimmed | undefined>(undefined, done, () => this.read(from)),
      trim: (before) =>
        call(
          0,
          () => {},
          () => (this.first = Math.max(this.first, before)),
        ),
    };
  }

  /**
   * Appends with no comparison, as something that is no orderer might. Followers hear of the entry as if from `author`,
   * so that partitions lose it.
   */
  push(bytes: Uint8Array, author = this.world.machines[0]!) {
    this.entries.push({ bytes, atMs: this.world.clock.nowMs });
    this.world.noteEntry(bytes);
    this.world.network.send(author, FOLLOWERS, { type: "entry", position: this.entries.length, entry: bytes });
  }

  private latencyMs() {
    return this.world.random.between(0.1, this.world.plan.metalogMs);
  }

  private append(author: Machine, after: number, entry: Uint8Array): AppendOutcome {
    const { random, clock, trace } = this.world;
    if (!random.chance(this.faultRates.unknown))
      return this.compareAndSet(author, after, entry) ? "appended" : "conflict";
    const outcome = random.pick(["lost", "landed", "late"]);
    if (outcome === "landed") this.compareAndSet(author, after, entry);
    if (outcome === "late") {
      clock.after(random.between(0, this.faultRates.lagMs), () => {
        if (this.compareAndSet(author, after, entry)) trace.event("metalog", "append lands late");
      });
    }
    return "unknown";
  }

  private compareAndSet(author: Machine, after: number, entry: Uint8Array) {
    if (after !== this.entries.length) return false;
    this.push(entry, author);
    return true;
  }

  private read(from: number) {
    if (from < this.first) return { first: this.first };
    const { random, clock, plan } = this.world;
    const seenMs = clock.nowMs - (random.chance(this.faultRates.stale) ? random.between(0, this.faultRates.lagMs) : 0);
    const page = this.entries.slice(from - 1, from - 1 + plan.metalogPage);
    return page.filter(({ atMs }) => atMs <= seenMs).map(({ bytes }) => bytes);
  }
}
