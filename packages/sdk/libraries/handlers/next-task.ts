/** Calls back in a later task of the event loop, once all promises that can settle now have done so. */
export function inNextTask(callback: () => void): void {
  if (typeof setImmediate === "function") setImmediate(callback);
  else setTimeout(callback);
}

let lastSlice: Promise<void> = Promise.resolve();

/** Call between the slices of long work. A task runs one slice in the whole process, however many are waiting. */
export async function nextSlice(signal: AbortSignal | undefined): Promise<void> {
  await (lastSlice = lastSlice.then(() => new Promise<void>(inNextTask)));
  signal?.throwIfAborted();
}
