import { endTurn, isInTurn, withVirtualGlobals } from "./virtual-globals.ts";

interface Timer {
  atMs: number;
  order: number;
  task: () => void;
}

/** Virtual time: a heap of tasks, run by time and then in the order in which they were set. */
export class Clock {
  nowMs = 0;
  private readonly heap: Timer[] = [];
  private timers = 0;
  private failure: { error: unknown } | undefined;

  after(delayMs: number, task: () => void) {
    this.at(this.nowMs + delayMs, task);
  }

  at(atMs: number, task: () => void) {
    const { heap } = this;
    const timer = { atMs, order: this.timers++, task };
    let index = heap.length;
    while (index > 0 && isBefore(timer, heap[(index - 1) >> 1]!)) {
      heap[index] = heap[(index - 1) >> 1]!;
      index = (index - 1) >> 1;
    }
    heap[index] = timer;
  }

  /** Makes `runFor` throw. For code in a microtask, whose own exception would not get there. */
  fail(error: unknown) {
    this.failure ??= { error };
  }

  /** Runs the tasks that fall due. After a gateway's task, it lets that gateway's microtasks finish. */
  runFor(ms: number) {
    const endMs = this.nowMs + ms;
    return withVirtualGlobals(async () => {
      for (;;) {
        if (isInTurn()) await endTurn();
        if (this.failure !== undefined) throw this.failure.error;
        if (this.heap.length === 0 || this.heap[0]!.atMs > endMs) break;
        const { atMs, task } = this.takeFirst();
        this.nowMs = atMs;
        task();
      }
      this.nowMs = endMs;
    });
  }

  private takeFirst() {
    const { heap } = this;
    const first = heap[0]!;
    const last = heap.pop()!;
    if (heap.length === 0) return first;
    let index = 0;
    for (let child = 1; child < heap.length; child = 2 * index + 1) {
      if (child + 1 < heap.length && isBefore(heap[child + 1]!, heap[child]!)) child++;
      if (!isBefore(heap[child]!, last)) break;
      heap[index] = heap[child]!;
      index = child;
    }
    heap[index] = last;
    return first;
  }
}

function isBefore(a: Timer, b: Timer) {
  return a.atMs < b.atMs || (a.atMs === b.atMs && a.order < b.order);
}
