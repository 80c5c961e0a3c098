/**
 * The operations that a function made after the failure which a retry took back. They may have been caused by it, as a
 * compensation is, or be work that went on regardless. The function now makes its calls in another order, so their
 * numbers say nothing, and only a name can show that a call is one of these.
 */
import type { CallKind, CallOperation } from "../core/records.ts";

export interface Leftover extends CallOperation {
  /** Whether doing it again would repeat an effect. */
  hadEffect: boolean;
}

/** The names of other kinds are those of a store, a queue or a function, and do not tell one use from another. */
const NAMED_KINDS: readonly CallKind[] = ["step", "waitFor"];
const HARMLESS_KINDS: readonly CallKind[] = ["sleep", "lock", "unlock"];

export class Leftovers {
  private readonly byTitle: Map<string, Leftover[]> = new Map();
  private readonly calledTitles: Set<string> = new Set();

  add(leftover: Leftover): void {
    if (HARMLESS_KINDS.includes(leftover.kind)) return;
    const title = titleOf(leftover);
    if (!this.byTitle.get(title)?.push(leftover)) this.byTitle.set(title, [leftover]);
  }

  /** Call for each of the function's calls. Gives the old number of this same call, if it surely has one. */
  claim(kind: CallKind, name: string): number | "ambiguous" | undefined {
    const title = titleOf({ kind, name });
    const isRepeated = this.calledTitles.has(title);
    this.calledTitles.add(title);
    const alike = this.byTitle.get(title) ?? [];
    if (alike.length === 1 && !isRepeated && NAMED_KINDS.includes(kind)) return alike.pop()!.n;
    return alike.some(({ hadEffect }) => hadEffect) ? "ambiguous" : undefined;
  }
}

export function titleOf({ kind, name }: Pick<CallOperation, "kind" | "name">): string {
  return name === "" ? kind : `${kind} ${JSON.stringify(name)}`;
}
