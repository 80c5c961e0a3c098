/** Lists an app's invocations, and a tenant's apps. */
import type { Abortable, LogRecord, Tail, Tenant } from "../../../index.ts";
import { checkFields, invalid, MAX_TAGS } from "../../../internal.ts";
import { appBookName, queueBookName } from "../../bookkeeping/book-names.ts";
import { isMissingBook, unescapeName } from "../../bookkeeping/books.ts";
import type { App } from "../core/app.ts";
import { findHead, type Head, itemOf, type JournalItem } from "../core/lookup.ts";
import { type AppRecord, formatOf, idTag, type StateEntry, stateOf, stateTag, storedIn } from "../core/records.ts";
import { INVOCATION_STATES, type InvocationState } from "../core/states.ts";
import { checkLabel } from "../core/values.ts";
import { explainedStatuses, type Status } from "./status.ts";

export interface InvocationFilter {
  state?: InvocationState | undefined;
  function?: string | undefined;
  /** Only those that wait for code that fits, or are at a step's fifth try or later. */
  stuck?: boolean | undefined;
}

export interface PageRequest extends Abortable {
  after: string | undefined;
  limit: number;
}

export interface InvocationPage {
  invocations: Status[];
  /** Gives the next page as `after`. A page may be short, or empty, and still have one. */
  next?: string;
}

export interface AppInfo {
  name: string;
  /** Those that have been served or started. */
  functions: string[];
}

/** Each pending invocation takes three tags of one `latest` request. */
export const MAX_LISTED_INVOCATIONS: number = 256;
/** A page ends once it has read this much. Pending invocations are found among all that were started. */
const MAX_SCANNED_BYTES = 4 * 1024 * 1024;
const MAX_SCAN_RECORDS = 2048;

/**
 * Newest first, by each invocation's last start, retry or end. `after` has the position at which the listing began, so
 * that an invocation which changes meanwhile is met once, at the place that it had then.
 */
export async function invocationPage(
  app: App,
  filter: InvocationFilter,
  { after, limit, signal }: PageRequest,
): Promise<InvocationPage> {
  const { book } = app;
  const oldest = await book.readNext({ onTrimmed: "skip", linearizable: true, signal }).catch((error: unknown) => {
    if (!isMissingBook(error)) throw error;
  });
  if (oldest === undefined) return { invocations: [] };
  const states = filter.state === undefined ? INVOCATION_STATES : [filter.state];
  // Records of format 1 lack the tags, so the whole book is read until they have been swept.
  const tag = formatOf(storedIn(oldest)) === 1 ? undefined : states.map((state) => stateTag(state, filter.function));
  let [position, before] = parseCursor(after);
  const heads: JournalItem<StateEntry>[] = [];
  const met = new Set<string>();
  let isDone = false;
  for (let bytes = 0, scanned = 0; !isDone && heads.length < limit && bytes < MAX_SCANNED_BYTES;) {
    // It reads as many records for each missing invocation as those found so far took, and at first two.
    const size = Math.min((limit - heads.length) * Math.ceil((scanned + 2) / (heads.length + 1)), MAX_SCAN_RECORDS);
    const page = await book.page({
      tag,
      before,
      limit: size,
      direction: "backward",
      position,
      onTrimmed: "skip",
      signal,
    });
    position ??= page.position;
    const records = page.records.filter((record) => {
      const stored = storedIn(record);
      return matches(stored, filter) && !met.has(stored.id) && met.add(stored.id);
    });
    const lasts = await lastSeqsOf(app, records, signal);
    [before, isDone] = [page.cursor, !page.more];
    for (const record of records) {
      if (heads.length === limit) {
        [before, isDone] = [record.seq + 1, false];
        break;
      }
      const last = lasts.get(record) ?? record.seq;
      if (last !== record.seq && last <= position) continue;
      const head = last === record.seq ? itemOf<StateEntry>(record) : await changed(app, record, position, signal);
      if (head !== undefined && matches(head.entry, filter)) heads.push(head);
    }
    scanned += page.records.length;
    bytes += page.records.reduce((sum, { raw }) => sum + raw.length, 0);
  }
  const invocations = await explainedStatuses(app, heads, signal);
  return {
    invocations: invocations.filter(({ state }) => states.includes(state)),
    ...(!isDone && { next: `${position}-${before}` }),
  };
}

export function checkFilter({ state, function: name, stuck = false }: InvocationFilter): void {
  if (typeof stuck !== "boolean") throw invalid("stuck", "must be true or false");
  if (state !== undefined && !INVOCATION_STATES.includes(state)) {
    throw invalid("state", `must be one of ${INVOCATION_STATES.join(", ")}`);
  }
  if (name !== undefined) checkLabel("function", name);
}

export function matches(stored: AppRecord, { state, function: name }: InvocationFilter): stored is StateEntry {
  if (stored.type !== "start" && stored.type !== "retry" && stored.type !== "end") return false;
  return (state ?? stateOf(stored)) === stateOf(stored) && (name ?? stored.function) === stored.function;
}

export function parseCursor(cursor: string | undefined): [position?: number, before?: number] {
  if (cursor === undefined) return [];
  const match = /^(\d{1,15})-(\d{1,15})$/.exec(cursor);
  if (match === null) throw invalid("after", "must be the `next` of an earlier page");
  return [Number(match[1]), Number(match[2])];
}

/** The last seq of each record's id, from the index alone. Only a failure is an end that another record can follow. */
async function lastSeqsOf(
  { book }: App,
  records: LogRecord[],
  signal: AbortSignal | undefined,
): Promise<Map<LogRecord, number>> {
  const open = records.filter((record) => ["pending", "failed"].includes(stateOf(storedIn(record))));
  const tags = open.map((record) => idTag(storedIn<StateEntry>(record).id));
  const tails: Promise<Tail>[] = [];
  while (tags.length > 0) tails.push(book.tail({ tag: tags.splice(0, MAX_TAGS), signal }));
  const lasts = (await Promise.all(tails)).flatMap((tail) => tail.tags);
  return new Map(open.map((record, at) => [record, lasts[at]!.last]));
}

/** The present head of an invocation that has changed since `position`, if the record was its head then. */
async function changed(
  app: App,
  record: LogRecord,
  position: number,
  signal: AbortSignal | undefined,
): Promise<Head | undefined> {
  const { id } = storedIn<StateEntry>(record);
  const then = await app.book.latest({ tags: [idTag(id)], before: position + 1, signal });
  return then.records[0]?.seq === record.seq ? findHead(app, id, signal) : undefined;
}

/** A tenant's apps, sorted by the names of their books. `after` is an app's name. */
export async function* listApps(
  tenant: Tenant,
  options: { after?: string | undefined } & Abortable = {},
): AsyncGenerator<AppInfo, void> {
  checkFields("options", options, ["after", "signal"]);
  const { after, signal } = options;
  const mark = appBookName("");
  const queueMark = queueBookName("");
  let app: AppInfo | undefined;
  for await (const { name } of tenant.books({
    contains: mark,
    hidden: true,
    after: after && appBookName(after),
    signal,
  })) {
    if (name.endsWith(mark)) {
      if (app !== undefined) yield app;
      app = { name: name.slice(0, -mark.length), functions: [] };
    }
    const prefix = app && `${appBookName(app.name)}/`;
    if (prefix === undefined || !name.startsWith(prefix) || !name.endsWith(queueMark)) continue;
    app!.functions.push(unescapeName(name.slice(prefix.length, -queueMark.length)));
  }
  if (app !== undefined) yield app;
}
