import type { Count } from "../../wire/calls.ts";
import { invalid } from "../../wire/errors.ts";
import { checkName } from "../../wire/names.ts";
import type { Page } from "../../wire/page.ts";
import type { ReadRequest, RecordFilter } from "../../wire/requests.ts";
import { checkFields, checkInteger } from "../internal/checks.ts";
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
} from "../model/options.ts";
import type { LogRecord, RecordPage, RecordSource } from "../model/records.ts";
import type { Session } from "../session/session.ts";
import { decodeAll, type Decoder, decoderOf, type Prefix, untilRefused } from "./decoding.ts";
import { flatten } from "./flatten.ts";
import { pagesToEnd } from "./paging.ts";
import { subscribe } from "./subscription.ts";

export const SUBSCRIBE_FIELDS: readonly string[] = [...SELECTION_FIELDS, "limit", "onCursor"];
const READ_FIELDS = [...SUBSCRIBE_FIELDS, "direction", "follow"];
const PAGE_FIELDS = [...SELECTION_FIELDS, "limit", "direction", "waitMs"];

export async function readOnePage<Data>(
  session: Session,
  source: RecordSource<Data>,
  options: PageOptions,
): Promise<RecordPage<Data>> {
  checkFields("options", options, PAGE_FIELDS);
  const { limit, direction, waitMs } = options;
  checkInteger("limit", limit, 1);
  checkInteger("waitMs", waitMs, 0);
  const page = await session.read(Object.assign(requestFor(source, options), { limit, direction, waitMs }), options);
  const { records, refusal } = untilRefused(await decoderOf(page, source));
  return pageOf(page, records, refusal !== undefined);
}

export async function readFirst<Data>(
  session: Session,
  source: RecordSource<Data>,
  selection: Selection & { onlyAux?: boolean | undefined },
  direction: "forward" | "backward",
): Promise<LogRecord<Data> | undefined> {
  const { onlyAux } = selection;
  const request = Object.assign(requestFor(source, selection), { direction, limit: 1, onlyAux });
  const page = await session.read(request, selection);
  const [record] = decodeAll(await decoderOf(page, source));
  // The gateway finds that an auxiliary value is damaged only after choosing its record. Then look further back.
  const isLost = onlyAux && record !== undefined && page.aux === undefined;
  return isLost ? readFirst(session, source, { ...selection, before: record.seq }, direction) : record;
}

export async function countMatches<Data>(
  session: Session,
  source: RecordSource<Data>,
  options: CountOptions,
): Promise<Count> {
  checkFields("options", options, [...FILTER_FIELDS, "limit", "cursors", ...CONSISTENCY_FIELDS]);
  const { limit, cursors } = options;
  checkInteger("limit", limit, 1);
  return session.query("tenant.count", { ...filterFor(source, options), limit, cursors }, options);
}

export function readRecords<Data>(
  session: Session,
  source: RecordSource<Data>,
  options: ReadOptions,
): AsyncGenerator<LogRecord<Data>, void> {
  async function* lists(): AsyncGenerator<Iterator<LogRecord<Data>, void>, void> {
    for await (const { records } of takePages(session, source, options)) yield records;
  }
  return flatten(lists());
}

export async function* readPages<Data>(
  session: Session,
  source: RecordSource<Data>,
  options: ReadOptions,
): AsyncGenerator<RecordPage<Data>, void> {
  for await (const { all, page, isCutShort } of takePages(session, source, options)) {
    const { records, refusal } = all();
    yield pageOf(page, records, isCutShort || refusal !== undefined);
    if (refusal !== undefined) throw refusal.error;
  }
}

function pageOf<Data>(page: Page, records: LogRecord<Data>[], isCutShort: boolean): RecordPage<Data> {
  const cursor = isCutShort ? (records.at(-1)?.seq ?? page.cursor) : page.cursor;
  return { records, cursor, position: page.position, more: page.more || isCutShort };
}

interface TakenPage<Data> {
  page: Page;
  /** The records, decoded on demand. Use either this or `all`, which decodes them at once. */
  records: Generator<LogRecord<Data>, void>;
  all: () => Prefix<Data>;
  /** The read's limit falls within the page. */
  isCutShort: boolean;
}

/** The pages of a read, up to its limit. Asking for the next page reports the previous one to `onCursor`. */
export async function* takePages<Data>(
  session: Session,
  source: RecordSource<Data>,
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

  function* take(decoder: Decoder<Data>): Generator<LogRecord<Data>, void> {
    for (const run: LogRecord<Data>[] = []; decoder.more(run); run.length = 0) {
      for (const record of run) {
        if (isStopped()) return;
        reached = record.seq;
        yield record;
      }
    }
  }

  function takeAll(decoder: Decoder<Data>): Prefix<Data> {
    const taken = untilRefused(decoder);
    reached = taken.records.at(-1)?.seq ?? reached;
    return taken;
  }

  for await (const page of follow ? subscribe(session, request, options) : pagesToEnd(session, request, options)) {
    const isCutShort = page.count > left;
    if (isStopped()) return;
    const decoder = await decoderOf(page, source, Math.min(page.count, left));
    yield { page, records: take(decoder), all: () => takeAll(decoder), isCutShort };
    if (isStopped()) return;
    onCursor?.(isCutShort ? reached : page.cursor);
    left -= page.count;
    if (left <= 0) return;
  }
}

function requestFor<Data>(source: RecordSource<Data>, selection: Selection): ReadRequest {
  const { onTrimmed, trimsAfter, aux } = selection;
  checkInteger("trimsAfter", trimsAfter, 0);
  return Object.assign(filterFor(source, selection), { onTrimmed, trimsAfter, aux });
}

function filterFor<Data>({ tenant, book }: RecordSource<Data>, filter: Filter): RecordFilter {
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
  // `Date` would also accept "5", and would read a time with no zone as local time.
  const isVague = typeof since === "string" && !/^\d{4}-\d\d-\d\d([T ].+(Z|[+-]\d\d:\d\d))?$/i.test(since);
  const timeMs = isVague || since === null ? NaN : new Date(since).getTime();
  if (Number.isNaN(timeMs)) throw invalid("since", "must be a Date, an RFC 3339 time, or milliseconds since 1970");
  return Math.max(timeMs, 0);
}
