/**
 * Notices a transaction's body that writes outside its `tx`, through a helper, and so would conflict with itself for
 * ever.
 */
import { AsyncScope } from "../handlers/async-scope.ts";
import type { Slot } from "./view.ts";

const bodies = new AsyncScope<Set<string>>();

function nameOf({ shelf, key }: Omit<Slot, "id">): string {
  return `${shelf.book.tenant.name}\n${shelf.book.name}\n${key}`;
}

export function noteWrite(slot: Omit<Slot, "id">): void {
  bodies.value?.add(nameOf(slot));
}

/** The keys that one run of a body has written, through any handle in this process. */
export class OwnWrites {
  private readonly names: Set<string> = new Set();

  watch<Result>(body: () => Promise<Result>): Promise<Result> {
    return bodies.run(this.names, body);
  }

  has(slot: Slot): boolean {
    return this.names.has(nameOf(slot));
  }
}
