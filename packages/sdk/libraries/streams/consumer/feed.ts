import {
  type LogRecord,
  partitionOf,
  type ReadOptions,
  type RecordPage,
  type Tenant,
  WeftlogError,
} from "../../../index.ts";
import { hasCode } from "../../../internal.ts";
import type { Assignment } from "../../membership/assignment.ts";
import type { Control } from "../../membership/control.ts";
import { memoryOf, type Visit } from "../../pool/visit.ts";

export interface FeedPage<Data> {
  records: LogRecord<Data>[];
  /** Every matching record up to here has been given. Some partitions' own cursors may be further on. */
  cursor: number;
  /** Whether further records are known to wait. */
  more?: boolean | undefined;
}

/** A visit's pages are small, since many tenants hold one at once. */
const VISIT_PAGE_RECORDS = 1000;

/**
 * Follows an assignment's partitions from their own cursors, until `leaving` is aborted. With `whole` it gives the
 * records of every partition, from the lowest cursor.
 */
export async function* feed<Data>(
  control: Control<Data>,
  assignment: Assignment,
  { whole = false }: { whole?: boolean | undefined } = {},
): AsyncGenerator<FeedPage<Data>, void> {
  const { cursors, of, selection, began: trimsAfter, leaving: signal } = assignment;
  const after = Math.min(...cursors.values());
  const unevenThrough = whole ? 0 : Math.max(...cursors.values());
  const partition = whole || cursors.size === of ? undefined : { index: [...cursors.keys()], of };
  const isDue = (record: LogRecord<Data>): boolean => record.seq > cursors.get(partitionOf(record, of))!;
  try {
    const trims = control.onTrimmed === "skip" ? { onTrimmed: control.onTrimmed } : { trimsAfter };
    const options = { ...selection, ...trims, after, partition, signal };
    const pages = assignment.visit
      ? visitPages(control.source, options, assignment, assignment.visit)
      : control.source.pages({ ...options, follow: true });
    for await (const page of pages) {
      const records = page.records as LogRecord<Data>[];
      const isUneven = records.length > 0 && records[0]!.seq <= unevenThrough;
      yield { records: isUneven ? records.filter(isDue) : records, cursor: page.cursor, more: page.more };
    }
  } catch (error) {
    if (signal.aborted) return;
    if (!hasCode(error, "trimmed")) throw error;
    const way = control.kind === "group" ? "rewind it, or run it" : "to go on with its state, run it";
    const message =
      `${control.title} was overtaken by a trim through seq ${error.details.floor}, and has missed records: ` +
      `${way} with onTrimmed: "skip" (${error.message})`;
    throw new WeftlogError("trimmed", message, error.details, { cause: error });
  }
}

/** In place of a subscription, it reads to the present end, and again whenever the service's feed wakes the tenant. */
async function* visitPages(
  source: Pick<Tenant, "pages">,
  options: ReadOptions & { after: number; signal: AbortSignal },
  assignment: Assignment,
  visit: Visit,
): AsyncGenerator<RecordPage, void> {
  const { name: tenant } = visit.tenant;
  for (let { after } = options; ;) {
    let isAtEnd = true;
    for await (const page of source.pages({ ...options, after, position: visit.wokenAt, limit: VISIT_PAGE_RECORDS })) {
      const { records, cursor, more } = page;
      for (const record of records) record.tenant = tenant;
      visit.pageBytes = memoryOf(records);
      assignment.lastRead = records.at(-1)?.seq ?? assignment.lastRead;
      assignment.hasBacklog = more || records.length > 1;
      [after, isAtEnd] = [cursor, !more];
      yield page;
    }
    if (!isAtEnd) continue;
    assignment.hasBacklog = false;
    await visit.nextWake(after, options.signal);
  }
}
