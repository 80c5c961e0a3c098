import type { WeftlogError } from "../../wire/errors.ts";

const PERIOD_MS = 60_000;
const MAX_PER_PERIOD = 20;

/** Prints a message once a minute at most, and only so many in all, since a thousand tenants may fail alike. */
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
