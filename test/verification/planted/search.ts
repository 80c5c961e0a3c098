/**
 * `search SEEDS PATTERN FIRST [one-tenant]` runs the seed FIRST and then those from 1, until one fails with only violations that
 * match, and prints a `Search`.
 */
import { simulate } from "../simulation/simulate.ts";

export interface Search {
  found?: { seed: number; failure: string };
  /** A few failures that did not match, which tell what catches the bug instead. */
  others: string[];
}

const OTHERS_KEPT = 5;

async function search(seeds: number, pattern: RegExp, first: number, oneTenant: boolean): Promise<Search> {
  const others: string[] = [];
  for (const seed of new Set([first, ...Array.from({ length: seeds }, (_, index) => index + 1)])) {
    const { failure } = await simulate(seed, { oneTenant });
    if (failure === undefined) continue;
    if (failure.split("\n").every((line) => pattern.test(line))) return { found: { seed, failure }, others };
    if (others.length < OTHERS_KEPT) others.push(`seed ${seed}: ${failure}`);
  }
  return { others };
}

const [seeds, pattern, first, mode] = process.argv.slice(2);
console.log(JSON.stringify(await search(Number(seeds), new RegExp(pattern!), Number(first), mode === "one-tenant")));
