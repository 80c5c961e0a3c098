import type { Abortable, Tenant } from "../../index.ts";
import { checkFields, checkInteger, checkText, HIDDEN_MARK, invalid } from "../../internal.ts";
import { queueBookName } from "../bookkeeping/book-names.ts";

export interface QueueInfo {
  name: string;
  createdAt: string;
}

export interface ListQueuesOptions extends Abortable {
  /** For paging: the name of the last queue of the previous page. */
  after?: string | undefined;
  limit?: number | undefined;
}

const SUFFIX = queueBookName("");

/** Lists a tenant's queues in the order of their books' names. Those that functions keep for themselves are left out. */
export async function* listQueues(tenant: Tenant, options: ListQueuesOptions = {}): AsyncGenerator<QueueInfo, void> {
  if (typeof (tenant as Partial<Tenant> | null)?.books !== "function") throw invalid("tenant", "must be a tenant");
  checkFields("options", options, ["after", "limit", "signal"]);
  checkInteger("limit", options.limit, 1);
  if (options.after !== undefined) checkText("after", options.after);
  const [after, { signal }] = [options.after && queueBookName(options.after), options];
  let left = options.limit ?? Infinity;
  for await (const book of tenant.books({ contains: SUFFIX, hidden: true, after, linearizable: true, signal })) {
    const name = book.name.slice(0, book.name.indexOf(HIDDEN_MARK));
    if (book.name !== queueBookName(name) || book.metadata?.format === undefined) continue;
    yield { name, createdAt: book.createdAt };
    if (--left === 0) return;
  }
}
