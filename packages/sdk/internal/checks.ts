/** Checks of the options that a program passes to the SDK and its libraries. */
import { invalid } from "../../wire/errors.ts";

/** Throws on an unknown field. Ignoring a misspelt one could turn a conditional append into a plain one. */
export function checkFields(what: string, value: unknown, known: readonly string[]): void {
  if (typeof value !== "object" || value === null || Array.isArray(value)) throw invalid(what, "must be an object");
  for (const field in value) {
    if (!known.includes(field)) throw invalid(field, `is not known in ${what}; use ${known.join(", ")}`);
  }
}

export function checkInteger(field: string, value: number | undefined, least: number): void {
  if (value === undefined || (Number.isSafeInteger(value) && value >= least)) return;
  throw invalid(field, `must be an integer of at least ${least}`);
}
