import type { Policy } from "../../../packages/wire/status.ts";

export interface Search {
  /** A file in spec/, without its ending. */
  part: "ordering" | "repair";
  policy: Policy;
  sizes: Record<string, number>;
}

// Repair sees only copies and quorum, in which finalize and replace are alike, so one search stands for both.
export const SMALL_SEARCHES: readonly Search[] = [
  { part: "ordering", policy: "finalize", sizes: { FRAMES: 2, SEGMENTS: 2, LAG: 2 } },
  { part: "ordering", policy: "replace", sizes: { FRAMES: 2, SEGMENTS: 2, LAG: 2 } },
  { part: "ordering", policy: "mask", sizes: { FRAMES: 2, SEGMENTS: 2, LAG: 2 } },
  { part: "repair", policy: "replace", sizes: { BATCHES: 2, ENTRIES: 5 } },
  { part: "repair", policy: "mask", sizes: { BATCHES: 1, ENTRIES: 4 } },
];

export const LARGE_SEARCHES: readonly Search[] = [
  { part: "ordering", policy: "finalize", sizes: { FRAMES: 3, SEGMENTS: 3, LAG: 2 } },
  { part: "ordering", policy: "replace", sizes: { FRAMES: 3, SEGMENTS: 2, LAG: 3 } },
  { part: "ordering", policy: "mask", sizes: { FRAMES: 3, SEGMENTS: 2, LAG: 2 } },
  { part: "repair", policy: "replace", sizes: { BATCHES: 2, ENTRIES: 6 } },
  { part: "repair", policy: "mask", sizes: { BATCHES: 2, ENTRIES: 5 } },
];

export function nameOf({ part, policy, sizes }: Search): string {
  const policies = part === "repair" && policy === "replace" ? "finalize and replace" : policy;
  const sized = Object.entries(sizes).map(([name, size]) => `${name}=${size}`);
  return `${part} under ${policies} (${sized.join(" ")})`;
}
