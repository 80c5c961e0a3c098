import type { Plan, Rate, Way } from "../../harness/contest.ts";
import { inLanes } from "../../harness/measure.ts";

export function planOf(quick: boolean, changes?: Partial<Plan>): Plan {
  return quick
    ? { warmUpMs: 0, trialMs: 1, runMs: 10, repeats: 1 }
    : { warmUpMs: 600, trialMs: 350, runMs: 1000, repeats: 5, ...changes };
}

/** `lanes` loops, each of which sends `size` records at a step and waits for the answer. */
export interface Load {
  name: string;
  lanes: number;
  size: number;
  send: (step: number) => Promise<unknown>;
  /** Waits for the rest of the timed work, once all of `count` records are answered. */
  settle?(count: number): Promise<unknown>;
  verify(count: number): Promise<void>;
}

/** A timer ends the run, so that no operation pays for a look at the clock. The timing ends with the last answer. */
export function wayOf(load: Load): Way<Rate> {
  return {
    name: load.name,
    async run(ms) {
      let isOver = false;
      setTimeout(() => (isOver = true), ms);
      const startMs = performance.now();
      const steps = await inLanes(
        load.lanes,
        () => !isOver,
        (step) => load.send(step),
      );
      await load.settle?.(steps * load.size);
      const perSecond = (1000 * steps * load.size) / (performance.now() - startMs);
      await load.verify(steps * load.size);
      return { perSecond };
    },
  };
}

/** A quick run tries only the first of each list of settings. */
export function tried<Setting>(settings: Setting[], quick: boolean): Setting[] {
  return quick ? settings.slice(0, 1) : settings;
}
