import type { Host } from "./ports.ts";

/**
 * Long background work, written as a generator so that it reads in order and still needs no promise: each `yield`
 * hands over a function that starts something and calls back.
 */
export type Task<Result = void> = Generator<(resume: (value?: unknown) => void) => void, Result, unknown>;

/** Waits for a callback, which may come at once. */
export function* wait<Value = void>(start: (done: (value: Value) => void) => void): Task<Value> {
  return (yield start) as Value;
}

const STINT_MS = 1;

/** Runs a role's tasks, and gives them the passing of time. */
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

  /** Looks once a tick. */
  *until(holds: () => boolean): Task {
    if (!holds()) yield* wait((resume) => this.waiting.push({ holds, resume }));
  }

  *sleep(ms: number): Task {
    const endMs = this.host.monotonicMs() + ms;
    yield* this.until(() => this.host.monotonicMs() >= endMs);
  }

  /** For work that can wait: each call lets requests have a turn, and after a millisecond of it, the rest of the tick. */
  pace(): () => Task {
    const { host } = this;
    let sinceMs = host.monotonicMs();
    const rest = (resume: () => void): void => {
      if (host.monotonicMs() - sinceMs < STINT_MS) return host.later(resume);
      this.waiting.push({ holds: () => true, resume: () => ((sinceMs = host.monotonicMs()), resume()) });
    };
    return () => wait(rest);
  }

  /** Lets requests have a turn. */
  *breathe(): Task {
    yield* wait((resume) => this.host.later(resume));
  }
}
