/** Runs `start`, which returns how to stop. An abort calls that, and rejects with the signal's reason. */
export function abortable<Value>(
  signal: AbortSignal | undefined,
  start: (resolve: (value: Value) => void, reject: (error: unknown) => void) => (() => void) | void,
): Promise<Value> {
  if (signal === undefined) return new Promise((resolve, reject) => void start(resolve, reject));
  let release: (() => void) | undefined;
  return new Promise<Value>((resolve, reject) => {
    signal.throwIfAborted();
    const stop = start(resolve, reject);
    release = onAbort(signal, () => {
      // First, because stopping may fail the work with another error.
      reject(signal.reason);
      stop?.();
    });
  }).finally(() => release?.());
}

/** Stops the waiting, and leaves the work to those who share it. */
export function unlessAborted<Result>(signal: AbortSignal | undefined, start: () => Promise<Result>): Promise<Result> {
  return abortable(signal, (resolve, reject) => void start().then(resolve, reject));
}

/** A user may start several things and await them in turn. If the first fails, the others must not end the process. */
export function handled<Result>(promise: Promise<Result>): Promise<Result> {
  promise.catch(() => {});
  return promise;
}

export function pause(ms: number, signal: AbortSignal | undefined): Promise<void> {
  return abortable(signal, (resolve) => {
    const timer = setTimeout(resolve, ms);
    return () => clearTimeout(timer);
  });
}

const listeners = new WeakMap<AbortSignal, Set<() => void>>();

/**
 * Calls `listener` on abort, at once if that has happened, and returns how to stop listening. Thousands of appends may
 * share a signal, and an event target is slow with so many listeners, and warns, so it gets only one.
 */
export function onAbort(signal: AbortSignal | undefined, listener: () => void): () => void {
  if (signal?.aborted) listener();
  if (signal === undefined || signal.aborted) return () => {};
  const all = listeners.get(signal) ?? listenTo(signal);
  all.add(listener);
  return () => void all.delete(listener);
}

function listenTo(signal: AbortSignal): Set<() => void> {
  const all = new Set<() => void>();
  signal.addEventListener("abort", () => all.forEach((listener) => listener()), { once: true });
  listeners.set(signal, all);
  return all;
}

/** A controller that is also aborted by any of the signals, until `release`. */
export function linkedAbort(...signals: (AbortSignal | undefined)[]): {
  controller: AbortController;
  release: () => void;
} {
  const controller = new AbortController();
  const releases = signals.map((signal) => onAbort(signal, () => controller.abort(signal?.reason)));
  return { controller, release: () => releases.forEach((release) => release()) };
}
