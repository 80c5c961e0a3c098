import type { WeftlogError } from "../../wire/errors.ts";

const PERIOD_MS = 60_000;
const MAX_PER_PERIOD = 20;

/** The default `onWarning`. It drops repeats and limits the rate, since a thousand tenants may fail in one way. */
export function consoleWarner(): (warning: WeftlogError) => void {
  const printed = new Set<string>();
  let periodEndsAtMs = 0;
  return ({ message }) => {
    if (performance.now() >= periodEndsAtMs) {
      printed.clear();
      periodEndsAtMs = performance.now() + PERIOD_MS;
    }
    if (printed.has(message) || printed.size === MAX_PER_PERIOD) return;
    printed.add(message);
    console.warn(`weftlog: ${message}`);
  };
}
