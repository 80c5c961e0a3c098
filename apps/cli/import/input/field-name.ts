import { quoted } from "../../terminal/printable.ts";
import { InputError } from "./row.ts";

const MAX_LISTED = 30;

export function foldName(name: string): string {
  return name.normalize("NFKC").trim().toLowerCase();
}

/** Finds a name exactly, or else the only one that differs just in case or surrounding space. Returns -1 for none. */
export function indexOfName(names: readonly string[], wanted: string, line: number): number {
  // If a JSON object repeats a name, the last one wins, as it will for readers of the record.
  const exact = names.lastIndexOf(wanted);
  if (exact >= 0) return exact;
  const folded = foldName(wanted);
  const alike = [...new Set(names.filter((name) => foldName(name) === folded))];
  if (alike.length > 1) {
    throw new InputError(line, `the field ${quoted(wanted)} could be any of ${listNames(alike)}. Spell it exactly.`);
  }
  return alike.length === 0 ? -1 : names.lastIndexOf(alike[0]!);
}

export function listNames(names: readonly string[]): string {
  return names.slice(0, MAX_LISTED).map(quoted).join(", ") + (names.length > MAX_LISTED ? ", …" : "");
}
