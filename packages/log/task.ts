import type { Host } from "./ports.ts";

/**
 * Long background work. It is a generator, which reads like an async function and needs no promise, so the simulator
 * can run it. Each `yield` gives a function that starts something, and that calls back to resume the task.
 */
export type Task<Result = void> = Generator<(resume: (value?: unknown) => void) => void, Result, unknown>;

/** Waits for a callback, which may come at once. */
export function* wait<Value = void>(start: (done: (value: Value) => void) => void): Task<Value> {
  return (yield start) as Value;
}

const SLICE_MS = 1;

/** Runs a role's tasks. The role must call `tick`, which wakes those that wait for a time or a condition. */
export class Tasks {
  private readonly host: Host;
  private waiting: { holds: () => boolean; resume: () => void }[] = [];

  constructor(host: Host) {
    this.host = host;
  }

  run(task: Task): void {
    const drive = (first: unknown): void => {
      // A loop, so that callbacks that come at once do not deepen the stack.
      for (let value = first, isReady = true; isReady;) {
        const step = task.next(value);
        if (step.done) return;
        let isStarting = true;
        isReady = false;
        step.value((result) => {
          if (isStarting) [value, isReady] = [result, true];
          else drive(result);
        });
        isStarting = false;
      }
    };
    this.host.soon(() => drive(undefined));
  }

  tick(): void {
    const waiting = this.waiting;
    this.waiting = [];
    for (const each of waiting) {
      if (each.holds()) each.resume();
      else this.waiting.push(each);
    }
  }

  /** Waits until `holds`, which is checked on every tick. */
  *until(holds: () => boolean): Task {
    if (!holds()) yield* wait((resume) => this.waiting.push({ holds, resume }));
  }

  *sleep(ms: number): Task {
    const endMs = this.host.monotonicMs() + ms;
    yield* this.until(() => this.host.monotonicMs() >= endMs);
  }

  /** Gives a pause for low-priority work. It lets I/O run, and after each `SLICE_MS` it waits for the next tick. */
  pace(): () => Task {
    const { host } = this;
    let sinceMs = host.monotonicMs();
    const pause = (resume: () => void): void => {
      if (host.monotonicMs() - sinceMs < SLICE_MS) return host.later(resume);
      this.waiting.push({ holds: () => true, resume: () => ((sinceMs = host.monotonicMs()), resume()) });
    };
    return () => wait(pause);
  }

  /** Pauses until I/O has had a turn. */
  *yieldToIo(): Task {
    yield* wait((resume) => this.host.later(resume));
  }
}
