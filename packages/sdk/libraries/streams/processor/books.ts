import type { Tenant } from "../../../index.ts";
import { ensureBook } from "../../bookkeeping/books.ts";
import { retryOutages } from "../../bookkeeping/retry.ts";
import { checkOutputBook, type Output } from "./output.ts";

const MAX_KNOWN_BOOKS = 10_000;

/** Creates output books before a step that emits to them is applied, so a bad book fails the step and not a commit. */
export class OutputBooks {
  private readonly tenant: Tenant;
  private readonly signal: AbortSignal;
  private readonly known: Set<string> = new Set();

  constructor(tenant: Tenant, signal: AbortSignal) {
    this.tenant = tenant;
    this.signal = signal;
  }

  /** Gives `undefined` in the usual case, where all the books are known, to save a promise. */
  ensure(outputs: readonly Output[]): Promise<void> | undefined {
    for (const { book } of outputs) if (!this.known.has(book)) return this.ensureAll(outputs);
    return undefined;
  }

  private async ensureAll(outputs: readonly Output[]): Promise<void> {
    if (this.known.size >= MAX_KNOWN_BOOKS) this.known.clear();
    for (const { book } of outputs) {
      if (this.known.has(book)) continue;
      checkOutputBook("book", book);
      await retryOutages(this.signal, () => ensureBook(this.tenant.book(book), this.signal));
      this.known.add(book);
    }
  }
}
