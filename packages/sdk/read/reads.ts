import type { MaybePromise } from "../../primitives/maybe-promise.ts";
import type { Count } from "../../wire/calls.ts";
import { invalid } from "../../wire/errors.ts";
import { checkTenantName } from "../../wire/names.ts";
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
import { Subscription } from "./subscription.ts";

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
  if (record === undefined && page.more) {
    return readFirst(session, source, { ...selection, [page.backward ? "before" : "after"]: page.cursor }, direction);
  }
  // The gateway finds that an auxiliary value is damaged only after choosing its record. Then look further back.
  const isLost = onlyAux && record !== undefined && page.aux === undefined;
  return isLost ? readFirst(session, source, { ...selection, before: record.seq }, direction) : record;
}

export async function countMatches<Data>(
  session: Session,
  source: RecordSource<Data>,
  options: CountOptions,
): Promise<Count> {
  checkFields("options", options, [...FILTER_FIELDS, "limit", "cursors", "trimsAfter", ...CONSISTENCY_FIELDS]);
  const { limit, cursors, trimsAfter } = options;
  checkInteger("limit", limit, 1);
  return session.query("tenant.count", { ...filterFor(source, options), limit, cursors, trimsAfter }, options);
}

export function readRecords<Data>(
  session: Session,
  source: RecordSource<Data>,
  options: ReadOptions,
): AsyncGenerator<LogRecord<Data>, void> {
  async function* lists(): AsyncGenerator<Iterator<LogRecord<Data>, void>, void> {
    const pages = new PageCursor(session, source, options);
    try {
      while (await pages.advance()) yield pages.records();
    } finally {
      pages.close();
    }
  }
  return flatten(lists());
}

export async function* readPages<Data>(
  session: Session,
  source: RecordSource<Data>,
  options: ReadOptions,
): AsyncGenerator<RecordPage<Data>, void> {
  const pages = new PageCursor(session, source, options);
  try {
    while (await pages.advance()) yield pages.all();
  } finally {
    pages.close();
  }
}

/** Calls `consume` with the records of each page, decoded on demand, and waits for it if it gives a promise. */
export async function forEachPage<Data>(
  session: Session,
  source: RecordSource<Data>,
  options: ReadOptions,
  consume: (records: Iterable<LogRecord<Data>>) => MaybePromise<void>,
): Promise<void> {
  const pages = new PageCursor(session, source, options);
  try {
    while (await pages.advance()) {
      const consuming = consume(pages.records());
      if (consuming instanceof Promise) await consuming;
    }
  } finally {
    pages.close();
  }
}

function pageOf<Data>(page: Page, records: LogRecord<Data>[], isCutShort: boolean): RecordPage<Data> {
  const cursor = isCutShort ? (records.at(-1)?.seq ?? page.cursor) : page.cursor;
  return { records, cursor, position: page.position, more: page.more || isCutShort };
}

/** Steps through the pages of a read, up to its limit. It must be closed. */
class PageCursor<Data> {
  /** Absent between pages, so that a subscriber who waits holds none. */
  private current: { page: Page; decoder: Decoder<Data> } | undefined;
  private readonly session: Session;
  private readonly source: RecordSource<Data>;
  private readonly options: ReadOptions;
  private readonly pages: Subscription | AsyncGenerator<Page, void>;
  /** What remains of the limit, the current page included. */
  private left: number;
  private reached: number = 0;
  private refusal: Prefix<Data>["refusal"];

  constructor(session: Session, source: RecordSource<Data>, options: ReadOptions) {
    checkFields("options", options, READ_FIELDS);
    checkInteger("limit", options.limit, 1);
    const { follow, direction } = options;
    if (follow && direction === "backward") throw invalid("direction", "must be forward to follow");
    const request = Object.assign(requestFor(source, options), { direction });
    this.session = session;
    this.source = source;
    this.options = options;
    this.left = options.limit ?? Infinity;
    this.pages = follow ? new Subscription(session, request, options) : pagesToEnd(session, request, options);
  }

  /** Reports the current page to `onCursor`, and moves to the next. Gives false if there is none. */
  async advance(): Promise<boolean> {
    if (this.current !== undefined && !this.leave(this.current.page)) return false;
    const step = await this.pages.next();
    if (step.done || this.isStopped()) return false;
    const page = step.value;
    const decoder = decoderOf(page, this.source, Math.min(page.count, this.left));
    this.current = { page, decoder: decoder instanceof Promise ? await decoder : decoder };
    return true;
  }

  /** The page's records, decoded on demand. Use either this or `all`, which decodes them at once. */
  *records(): Generator<LogRecord<Data>, void> {
    const { decoder } = this.current!;
    for (const run: LogRecord<Data>[] = []; decoder.more(run); run.length = 0) {
      for (const record of run) {
        if (this.isStopped()) return;
        this.reached = record.seq;
        yield record;
      }
    }
  }

  /** If a codec or schema refuses a record, the page ends before it, and the next `advance` throws the refusal. */
  all(): RecordPage<Data> {
    const { page, decoder } = this.current!;
    const { records, refusal } = untilRefused(decoder);
    this.reached = records.at(-1)?.seq ?? this.reached;
    this.refusal = refusal;
    return pageOf(page, records, page.count > this.left || refusal !== undefined);
  }

  close(): void {
    void this.pages.return();
  }

  /** Says whether the read goes on after this page. */
  private leave({ count, cursor }: Page): boolean {
    const { onCursor } = this.options;
    this.current = undefined;
    if (this.refusal !== undefined) throw this.refusal.error;
    if (this.isStopped()) return false;
    onCursor?.(count > this.left ? this.reached : cursor);
    this.left -= count;
    return this.left > 0;
  }

  private isStopped(): boolean {
    this.options.signal?.throwIfAborted();
    return this.options.follow === true && this.session.closing.aborted;
  }
}

function requestFor<Data>(source: RecordSource<Data>, selection: Selection): ReadRequest {
  const { key, onTrimmed, trimsAfter, aux } = selection;
  checkInteger("trimsAfter", trimsAfter, 0);
  return Object.assign(filterFor(source, selection), { key, onTrimmed, trimsAfter, aux, across: source.across });
}

function filterFor<Data>({ tenant, across, book }: RecordSource<Data>, filter: Filter): RecordFilter {
  const { after, before, partition, bookPrefix, hidden } = filter;
  if (across === undefined) checkTenantName(tenant);
  checkInteger("after", after, 0);
  checkInteger("before", before, 0);
  const tags = listOf("tag", filter.tag);
  const shards = listOf("shard", filter.shard);
  return { tenant, book, tags, shards, after, before, since: timeOf(filter.since), partition, bookPrefix, hidden };
}

export function timeOf(since: Selection["since"]): number | undefined {
  if (since === undefined) return undefined;
  // `Date` would also accept "5", and would read a time with no zone as local time.
  const isVague = typeof since === "string" && !/^\d{4}-\d\d-\d\d([T ].+(Z|[+-]\d\d:\d\d))?$/i.test(since);
  const timeMs = isVague || since === null ? NaN : new Date(since).getTime();
  if (Number.isNaN(timeMs)) throw invalid("since", "must be a Date, an RFC 3339 time, or milliseconds since 1970");
  return Math.max(timeMs, 0);
}
