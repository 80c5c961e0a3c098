/** A promise that can be aborted. `start` may return a clean-up, which an abort calls after rejecting the promise. */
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
      // Reject first, because `stop` may fail the work with another error.
      reject(signal.reason);
      stop?.();
    });
  }).finally(() => release?.());
}

/** Awaits `start()` unless the signal aborts first. The work itself goes on, since others may share it. */
export function unlessAborted<Result>(signal: AbortSignal | undefined, start: () => Promise<Result>): Promise<Result> {
  return abortable(signal, (resolve, reject) => void start().then(resolve, reject));
}

/** Prevents an unhandled rejection of a promise that is awaited only later, or never if an earlier one fails. */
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
 * Calls `listener` on abort, at once if already aborted. Returns a function that removes it. Thousands of appends may
 * share a signal, and an `EventTarget` with so many listeners is slow and warns, so the signal itself gets only one.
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

/** The result of `work`, or `late` if that takes longer than `timeoutMs`. The work itself is not stopped. */
export function within<Result, Late = undefined>(
  timeoutMs: number,
  work: Promise<Result>,
  late?: Late,
): Promise<Result | Late> {
  return new Promise((resolve, reject) => {
    const timer = setTimeout(() => resolve(late as Late), timeoutMs);
    void work.then(resolve, reject).finally(() => clearTimeout(timer));
  });
}
