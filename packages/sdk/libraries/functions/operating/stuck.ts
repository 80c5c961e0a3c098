/** Finds stuck invocations by the tag that workers put on their records, however many others are kept or pending. */
import { isMissingBook } from "../../bookkeeping/books.ts";
import type { App } from "../core/app.ts";
import { itemOf } from "../core/lookup.ts";
import {
  idTag,
  type InvocationId,
  type JournalEntry,
  type StateEntry,
  storedIn,
  STUCK_TAG,
  stuckTag,
} from "../core/records.ts";
import { isStuck } from "../core/states.ts";
import { type InvocationFilter, type InvocationPage, matches, type PageRequest, parseCursor } from "./listing.ts";
import { explainedStatuses, type Status } from "./status.ts";

/** A page looks at this many tagged records. They stay in the book after their invocations have gone on. */
const SCANNED_RECORDS = 256;
/** Few, since reading a status loads the invocation's input or its result, which may be large. */
const STATUSES_AT_ONCE = 16;

/**
 * A stuck invocation gains a tagged record at each further try. To list it once, only the last of those counts, as of
 * the log position at which the first page was read. Its present status then says whether it is still stuck.
 */
export async function stuckPage(
  app: App,
  filter: InvocationFilter,
  { after, limit, signal }: PageRequest,
): Promise<InvocationPage> {
  const { book } = app;
  const [began, before] = parseCursor(after);
  const page = await book
    .page({
      tag: STUCK_TAG,
      before,
      limit: SCANNED_RECORDS,
      direction: "backward",
      position: began,
      onTrimmed: "skip",
      linearizable: true,
      signal,
    })
    .catch((error: unknown) => {
      if (!isMissingBook(error)) throw error;
    });
  const invocations: Status[] = [];
  if (page === undefined || page.records.length === 0) return { invocations };
  const position = began ?? page.position;
  const tags = [...new Set(page.records.map((record) => stuckTag(storedIn<JournalEntry>(record).run)))];
  const lasts = new Set((await book.latest({ tags, before: position + 1, signal })).records.map((last) => last?.seq));
  const left = page.records.filter(({ seq }) => lasts.has(seq));
  while (left.length > 0) {
    const records = left.splice(0, STATUSES_AT_ONCE);
    const found = await stillStuck(app, records.map(storedIn<JournalEntry>), filter, signal);
    for (const record of records) {
      const status = found.get(storedIn<JournalEntry>(record).run);
      if (status === undefined) continue;
      if (invocations.length === limit) return { invocations, next: `${position}-${record.seq + 1}` };
      invocations.push(status);
    }
  }
  return { invocations, ...(page.more && { next: `${position}-${page.cursor}` }) };
}

/** The statuses of those that are stuck now and match the filter, each under its invocation's `run`. */
async function stillStuck(
  app: App,
  invocations: InvocationId[],
  filter: InvocationFilter,
  signal: AbortSignal | undefined,
): Promise<Map<string, Status>> {
  const { records } = await app.book.latest({ tags: invocations.map(({ id }) => idTag(id)), signal });
  const heads = records
    .flatMap((record) => (record ? itemOf<StateEntry>(record) : []))
    .filter(({ entry }) => matches(entry, filter));
  const statuses = await explainedStatuses(app, heads, signal);
  return new Map(statuses.flatMap((status, at) => (isStuck(status) ? [[heads[at]!.entry.run, status]] : [])));
}
