/** For code that answers synchronously when nothing makes it wait, which saves a small read most of its cost. */

export type MaybePromise<Value> = Value | Promise<Value>;

/** The body of such code. In place of `await x` it has `yield* awaited(x)`, or `yield x` if it needs no value. */
export type Steps<Result> = Generator<unknown, Result, unknown>;

export function* awaited<Value>(value: MaybePromise<Value>): Steps<Value> {
  return (yield value) as Value;
}

/** Runs the steps, and returns a promise only if one of them waits or throws. So a failure is always a rejection. */
export function eagerly<Result>(steps: Steps<Result>): MaybePromise<Result> {
  const resume = (method: "next" | "throw", input: unknown): MaybePromise<Result> => {
    let step = steps[method](input);
    while (!step.done && !(step.value instanceof Promise)) step = steps.next(step.value);
    if (step.done) return step.value;
    return (step.value as Promise<unknown>).then(
      (value) => resume("next", value),
      (error: unknown) => resume("throw", error),
    );
  };
  try {
    return resume("next", undefined);
  } catch (error) {
    return Promise.reject(error as Error);
  }
}

/** Like `then`, but synchronous for a value that is there already. */
export function andThen<Value, Next>(
  value: MaybePromise<Value>,
  next: (value: Value) => MaybePromise<Next>,
): MaybePromise<Next> {
  return value instanceof Promise ? value.then(next) : next(value);
}

/** Like `catch`. A value that is there already has not failed. */
export function orElse<Value>(
  value: MaybePromise<Value>,
  recover: (error: unknown) => Promise<Value>,
): MaybePromise<Value> {
  return value instanceof Promise ? value.catch(recover) : value;
}
