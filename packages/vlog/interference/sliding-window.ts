interface WindowSize {
  spanMs: number;
  steps: number;
  /** The most keys in one step. When it is reached, the lighter half is dropped. */
  maxKeys: number;
}

export interface Step<Key, Value> {
  startMs: number;
  values: Map<Key, Value>;
}

/** Values by key over the recent past, kept in steps. A step expires whole, so nothing older than the span shows. */
export class SlidingWindow<Key, Value> {
  /** Called with each step once no more is added to it. That is noticed only when the window is next used. */
  onStepEnd: ((step: Step<Key, Value>) => void) | undefined;
  private readonly size: WindowSize;
  private readonly weigh: (value: Value) => number;
  private readonly stepMs: number;
  private steps: Step<Key, Value>[] = [];
  private current: Step<Key, Value> | undefined;

  constructor(size: WindowSize, weigh: (value: Value) => number) {
    this.weigh = weigh;
    this.size = size;
    this.stepMs = size.spanMs / size.steps;
  }

  /** The key's value in the current step. `make` creates it if there is none. */
  at(nowMs: number, key: Key, make: () => Value): Value {
    let step = this.current;
    if (step === undefined || nowMs >= step.startMs + this.stepMs) {
      step = { startMs: nowMs - (nowMs % this.stepMs), values: new Map() };
      this.expire(nowMs);
      this.steps.push((this.current = step));
    }
    const found = step.values.get(key);
    if (found !== undefined) return found;
    if (step.values.size >= this.size.maxKeys) step.values = this.heavierHalf(step.values);
    const made = make();
    step.values.set(key, made);
    return made;
  }

  /** Oldest first. */
  recent(nowMs: number): ReadonlyMap<Key, Value>[] {
    this.expire(nowMs);
    return this.steps.map(({ values }) => values);
  }

  /** How far back `recent` reaches. */
  coveredMs(nowMs: number): number {
    return this.size.spanMs - this.stepMs + (nowMs % this.stepMs);
  }

  private expire(nowMs: number): void {
    if (this.current !== undefined && nowMs >= this.current.startMs + this.stepMs) {
      this.onStepEnd?.(this.current);
      this.current = undefined;
    }
    this.steps = this.steps.filter(({ startMs }) => nowMs - startMs < this.size.spanMs);
  }

  private heavierHalf(values: Map<Key, Value>): Map<Key, Value> {
    return new Map([...values].sort((a, b) => this.weigh(b[1]) - this.weigh(a[1])).slice(0, values.size >> 1));
  }
}
