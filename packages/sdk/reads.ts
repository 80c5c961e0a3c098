import type { Count } from "../wire/calls.ts";
import { checkFields, checkInteger } from "../wire/checks.ts";
import { invalid } from "../wire/errors.ts";
import { MAX_PAGE_RECORDS } from "../wire/limits.ts";
import { checkName } from "../wire/names.ts";
import type { Page } from "../wire/page.ts";
import { continued, type ReadRequest, type RecordFilter } from "../wire/requests.ts";
import { decodePage, PageDecoder } from "./decoding.ts";
import {
  CONSISTENCY_FIELDS,
  type CountOptions,
  type Filter,
  FILTER_FIELDS,
  listOf,
  type PageOptions,
  type ReadOptions,
  type Selection,
  SELECTION_FIELDS,
} from "./options.ts";
import type { LogRecord, RecordPage, Source } from "./records.ts";
import type { Session } from "./session.ts";
import { subscribe } from "./subscription.ts";

export const SUBSCRIBE_FIELDS: readonly string[] = [...SELECTION_FIELDS, "limit", "onCursor"];
const READ_FIELDS = [...SUBSCRIBE_FIELDS, "direction", "follow"];
const PAGE_FIELDS = [...SELECTION_FIELDS, "limit", "direction", "waitMs"];

export async function readOnePage<Data>(
  session: Session,
  source: Source<Data>,
  options: PageOptions,
): Promise<RecordPage<Data>> {
  checkFields("options", options, PAGE_FIELDS);
  const { limit, direction, waitMs } = options;
  checkInteger("limit", limit, 1);
  checkInteger("waitMs", waitMs, 0);
  const page = await session.read(Object.assign(requestFor(source, options), { limit, direction, waitMs }), options);
  return decodePage(page, source.codec);
}

export async function readFirst<Data>(
  session: Session,
  source: Source<Data>,
  selection: Selection & { onlyAux?: boolean | undefined },
  direction: "forward" | "backward",
): Promise<LogRecord<Data> | undefined> {
  const { onlyAux } = selection;
  const request = Object.assign(requestFor(source, selection), { direction, limit: 1, onlyAux });
  const page = await session.read(request, selection);
  const [record] = new PageDecoder(page, source.codec).rest();
  // The gateway learns that a value is damaged only when it reads it.
  const isLost = onlyAux && record !== undefined && page.aux === undefined;
  return isLost ? readFirst(session, source, { ...selection, before: record.seq }, direction) : record;
}

export async function countRecords<Data>(
  session: Session,
  source: Source<Data>,
  options: CountOptions,
): Promise<Count> {
  checkFields("options", options, [...FILTER_FIELDS, "limit", ...CONSISTENCY_FIELDS]);
  checkInteger("limit", options.limit, 1);
  return session.query("tenant.count", { ...filterFor(source, options), limit: options.limit }, options);
}

export async function* readRecords<Data>(
  session: Session,
  source: Source<Data>,
  options: ReadOptions,
): AsyncGenerator<LogRecord<Data>, void> {
  for await (const { records } of takePages(session, source, options)) yield* records;
}

export async function* readPages<Data>(
  session: Session,
  source: Source<Data>,
  options: ReadOptions,
): AsyncGenerator<RecordPage<Data>, void> {
  for await (const { all, page, isCutShort } of takePages(session, source, options)) {
    const taken = all();
    const cursor = isCutShort ? (taken.at(-1)?.seq ?? page.cursor) : page.cursor;
    yield { records: taken, cursor, position: page.position, more: page.more || isCutShort };
  }
}

interface TakenPage<Data> {
  page: Page;
  /** Take either these, which are decoded as they are asked for, or all at once. */
  records: Iterable<LogRecord<Data>>;
  all: () => LogRecord<Data>[];
  /** The read's limit falls within the page. */
  isCutShort: boolean;
}

/** The pages of a read, within its limit. Asking for the next one says that all of the last has been taken. */
export async function* takePages<Data>(
  session: Session,
  source: Source<Data>,
  options: ReadOptions,
): AsyncGenerator<TakenPage<Data>, void> {
  checkFields("options", options, READ_FIELDS);
  checkInteger("limit", options.limit, 1);
  const { follow, direction, signal, onCursor } = options;
  if (follow && direction === "backward") throw invalid("direction", "must be forward to follow");
  const request = { ...requestFor(source, options), direction };
  const isStopped = (): boolean => {
    signal?.throwIfAborted();
    return follow === true && session.closing.aborted;
  };
  let left = options.limit ?? Infinity;
  let reached = 0;

  function* take(decoder: PageDecoder<Data>): Generator<LogRecord<Data>> {
    for (const run: LogRecord<Data>[] = []; decoder.more(run); run.length = 0) {
      for (const record of run) {
        if (isStopped()) return;
        reached = record.seq;
        yield record;
      }
    }
  }

  function takeAll(decoder: PageDecoder<Data>): LogRecord<Data>[] {
    const records = decoder.rest();
    reached = records.at(-1)?.seq ?? reached;
    return records;
  }

  for await (const page of follow ? subscribe(session, request, options) : pagesToEnd(session, request, options)) {
    const isCutShort = page.count > left;
    if (isStopped()) return;
    const decoder = new PageDecoder(page, source.codec, Math.min(page.count, left));
    yield { page, records: take(decoder), all: () => takeAll(decoder), isCutShort };
    if (isStopped()) return;
    onCursor?.(isCutShort ? reached : page.cursor);
    left -= page.count;
    if (left <= 0) return;
  }
}

/** The first page's position is the end, so that writers cannot keep the read going. */
async function* pagesToEnd(session: Session, first: ReadRequest, options: ReadOptions): AsyncGenerator<Page, void> {
  let request = first;
  let consistency = options;
  let left = options.limit ?? Infinity;
  for (;;) {
    const page = await session.read({ ...request, limit: Math.min(left, MAX_PAGE_RECORDS) }, consistency);
    yield page;
    if (!page.more) return;
    left -= page.count;
    if (page.backward) request = { ...request, before: page.cursor };
    else request = { ...continued(request, page), before: Math.min(request.before ?? Infinity, page.position + 1) };
    consistency = { signal: options.signal, position: page.position };
  }
}

function requestFor<Data>(source: Source<Data>, selection: Selection): ReadRequest {
  const { onTrimmed, trimsAfter, aux } = selection;
  checkInteger("trimsAfter", trimsAfter, 0);
  return Object.assign(filterFor(source, selection), { onTrimmed, trimsAfter, aux });
}

function filterFor<Data>({ tenant, book }: Source<Data>, filter: Filter): RecordFilter {
  const { after, before, partition, bookPrefix, hidden } = filter;
  checkName("name", "tenant", tenant);
  checkInteger("after", after, 0);
  checkInteger("before", before, 0);
  const tags = listOf("tag", filter.tag);
  const shards = listOf("shard", filter.shard);
  return { tenant, book, tags, shards, after, before, since: timeOf(filter.since), partition, bookPrefix, hidden };
}

function timeOf(since: Selection["since"]): number | undefined {
  if (since === undefined) return undefined;
  // `Date` would also take "5", and read a time with no zone as local.
  const isVague = typeof since === "string" && !/^\d{4}-\d\d-\d\d([T ].+(Z|[+-]\d\d:\d\d))?$/i.test(since);
  const timeMs = isVague || since === null ? NaN : new Date(since).getTime();
  if (Number.isNaN(timeMs)) throw invalid("since", "must be a Date, an RFC 3339 time, or milliseconds since 1970");
  return Math.max(timeMs, 0);
}
