import type { AsyncLocalStorage } from "node:async_hooks";

const node = (globalThis as { process?: Partial<NodeJS.Process> }).process;

/**
 * A value that code can find from anywhere inside a user's function, also after an `await`. A browser has no
 * `AsyncLocalStorage`, so there the scope ends at the first `await`.
 */
export class AsyncScope<Value> {
  private readonly storage: AsyncLocalStorage<Value> | undefined;
  private entered: Value | undefined;
  private running: number = 0;

  constructor() {
    const hooks = node?.getBuiltinModule?.("node:async_hooks");
    this.storage = hooks && new hooks.AsyncLocalStorage();
  }

  get value(): Value | undefined {
    return this.storage?.getStore() ?? this.entered;
  }

  async run<Result>(value: Value, body: () => Result | Promise<Result>): Promise<Result> {
    this.running++;
    try {
      return await (this.storage === undefined ? this.enter(value, body) : this.storage.run(value, body));
    } finally {
      // On Node 20 and 22 a storage that is enabled slows every promise in the process.
      if (--this.running === 0) this.storage?.disable();
    }
  }

  private enter<Result>(value: Value, body: () => Result): Result {
    const outer = this.entered;
    this.entered = value;
    try {
      return body();
    } finally {
      this.entered = outer;
    }
  }
}
