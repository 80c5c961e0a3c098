/** `search SEEDS PATTERN` runs seeds from 1 until one fails with only violations that match, and prints a `Search`. */
import { simulate } from "../simulation/simulate.ts";

export interface Search {
  found?: { seed: number; failure: string };
  /** A few failures that did not match, which tell what catches the bug instead. */
  others: string[];
}

const OTHERS_KEPT = 5;

function search(seeds: number, pattern: RegExp): Search {
  const others: string[] = [];
  for (let seed = 1; seed <= seeds; seed++) {
    const { failure } = simulate(seed);
    if (failure === undefined) continue;
    if (failure.split("\n").every((line) => pattern.test(line))) return { found: { seed, failure }, others };
    if (others.length < OTHERS_KEPT) others.push(`seed ${seed}: ${failure}`);
  }
  return { others };
}

console.log(JSON.stringify(search(Number(process.argv[2]), new RegExp(process.argv[3]!))));
