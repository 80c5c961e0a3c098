/**
 * Detects a transaction whose body writes a key outside its `tx`, as through a helper that calls `store.set`. If the
 * body also reads that key, it conflicts with itself on every run.
 */
import { AsyncScope } from "../handlers/async-scope.ts";
import type { KeyRef } from "./read-view.ts";

/** Holds the `writeNameOf` each key that the running body has written, through any handle in this process. */
export const ownWrites: AsyncScope<Set<string>> = new AsyncScope();

export function writeNameOf({ storeBook, key }: Omit<KeyRef, "id">): string {
  return `${storeBook.book.tenant.name}\n${storeBook.book.name}\n${key}`;
}

export function noteWrite(ref: Omit<KeyRef, "id">): void {
  ownWrites.value?.add(writeNameOf(ref));
}
