import type { Tenant } from "../../../index.ts";
import { ensureBook } from "../../bookkeeping/books.ts";
import { retryOutages } from "../../bookkeeping/retry.ts";
import { checkOutputBook, type Output } from "./output.ts";

const MAX_KNOWN_BOOKS = 10_000;

/** Makes sure of each book before a step that emits to it is applied, so that the step takes the blame for a bad one. */
export class OutputBooks {
  private readonly tenant: Tenant;
  private readonly signal: AbortSignal;
  private readonly known: Set<string> = new Set();

  constructor(tenant: Tenant, signal: AbortSignal) {
    this.tenant = tenant;
    this.signal = signal;
  }

  /** Gives no promise where there is nothing to wait for. */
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
