/** Calls back in a later task of the event loop, once all promises that can settle now have done so. */
export function inNextTask(callback: () => void): void {
  if (typeof setImmediate === "function") setImmediate(callback);
  else setTimeout(callback);
}
