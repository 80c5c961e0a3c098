export interface SlidingOptions<Value> {
  spanMs: number;
  steps: number;
  /** For each step. Beyond it the lighter half is dropped. */
  maxKeys: number;
  weigh(value: Value): number;
}

/** Values by key for each step of the recent past. The oldest step leaves whole, so nothing older than the span shows. */
export class Sliding<Key, Value> {
  private readonly options: SlidingOptions<Value>;
  private readonly stepMs: number;
  private steps: { startMs: number; values: Map<Key, Value> }[] = [];

  constructor(options: SlidingOptions<Value>) {
    this.options = options;
    this.stepMs = options.spanMs / options.steps;
  }

  /** The key's value in the present step. */
  at(nowMs: number, key: Key, make: () => Value): Value {
    let step = this.steps.at(-1);
    if (step === undefined || nowMs >= step.startMs + this.stepMs) {
      step = { startMs: nowMs - (nowMs % this.stepMs), values: new Map() };
      this.expire(nowMs);
      this.steps.push(step);
    }
    const found = step.values.get(key);
    if (found !== undefined) return found;
    if (step.values.size >= this.options.maxKeys) step.values = this.heavierHalf(step.values);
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
    return this.options.spanMs - this.stepMs + (nowMs % this.stepMs);
  }

  private expire(nowMs: number): void {
    this.steps = this.steps.filter(({ startMs }) => nowMs - startMs < this.options.spanMs);
  }

  private heavierHalf(values: Map<Key, Value>): Map<Key, Value> {
    const { options } = this;
    return new Map([...values].sort((a, b) => options.weigh(b[1]) - options.weigh(a[1])).slice(0, values.size >> 1));
  }
}
