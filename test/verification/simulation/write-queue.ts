import type { Random } from "../../../testbed/random.ts";
import type { Clock } from "./clock.ts";

interface Step {
  write?: () => void;
  done?: () => void;
}

/** Writes that become durable in order, a commit at a time. */
export class WriteQueue {
  private steps: Step[] = [];
  private readonly clock: Clock;
  private readonly random: Random;
  private readonly syncMs: number;

  constructor(clock: Clock, random: Random, syncMs: number) {
    this.clock = clock;
    this.random = random;
    this.syncMs = syncMs;
  }

  add(step: Step) {
    if (this.steps.push(step) === 1) this.commitLater();
  }

  /** Some start of the unsynced writes survives. Returns how many did not. */
  crash() {
    const writes = this.steps.flatMap(({ write }) => write ?? []);
    this.steps = [];
    for (const write of writes.splice(0, this.random.integer(0, writes.length))) write();
    return writes.length;
  }

  private commitLater() {
    const { steps, random } = this;
    this.clock.after(this.syncMs * random.between(0.2, random.chance(0.03) ? 10 : 1), () => {
      if (steps !== this.steps) return;
      const committed = steps.splice(0, random.chance(0.7) ? steps.length : random.integer(1, steps.length));
      if (steps.length > 0) this.commitLater();
      for (const { write } of committed) write?.();
      for (const { done } of committed) done?.();
    });
  }
}
