/** What the two ends of a forwarded request agree on. */
import type { LogService } from "../contract/log-service.ts";

export type Method = keyof LogService;

/** Running one of these again does no harm, so its answer need not be kept for a repeat. */
const HARMLESS: ReadonlySet<string> = new Set<Method>([
  "authenticate",
  "read",
  "claim",
  "defaultQuota",
  "describe",
  "copy",
  "lookUp",
  "listDirectory",
]);

export function isHarmless(method: string): boolean {
  return HARMLESS.has(method);
}
