/** A value that code can find from anywhere inside a user's function, also after an `await`. */
export interface AsyncScope<Value> {
  run<Result>(value: Value, body: () => Result): Result;
  getStore(): Value | undefined;
  /** Stops following promises until the next `run`. On Node 20 and 22, following them slows every one in the process. */
  disable(): void;
}

/** Node's `AsyncLocalStorage`. A browser has none, so there a scope ends at the body's first `await`. */
export function asyncScope<Value>(): AsyncScope<Value> {
  const node = (globalThis as { process?: Partial<NodeJS.Process> }).process;
  const hooks = node?.getBuiltinModule?.("node:async_hooks");
  if (hooks !== undefined) return new hooks.AsyncLocalStorage<Value>();
  let current: Value | undefined;
  return {
    run(value, body) {
      const outer = current;
      current = value;
      try {
        return body();
      } finally {
        current = outer;
      }
    },
    getStore: () => current,
    disable: () => {},
  };
}
