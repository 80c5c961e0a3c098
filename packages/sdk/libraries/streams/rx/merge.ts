import type { Observable } from "rxjs";
import { linkedAbort } from "../../../../primitives/abort.ts";
import type {
  Book,
  Filter,
  LogRecord,
  ReadOptions,
  RecordPage,
  Selection,
  Tenant,
  TenantLogRecord,
} from "../../../index.ts";
import {
  abortableObservable,
  AllTenants,
  AllTenantsBook,
  checkFields,
  checkInteger,
  invalid,
} from "../../../internal.ts";
import { MergeReader, type Pages } from "./merge-reader.ts";

type Share = Pick<Filter, "tag" | "partition" | "shard" | "bookPrefix">;
type MergeSource<Data> = Book<Data, never> | (unknown extends Data ? Tenant : never);

/** A book or a tenant, or a filtered part of one. */
export type MergeInput<Data = unknown> = MergeSource<Data> | ({ source: MergeSource<Data> } & Share);

type LogSource<Data> = AllTenantsBook<Data> | (unknown extends Data ? AllTenants : never);

/** All tenants of a log or one book of each, or a filtered part of either. */
export type LogMergeInput<Data = unknown> = LogSource<Data> | ({ source: LogSource<Data> } & Share);

type AnyInput<Data> = MergeInput<Data> | LogMergeInput<Data>;

export type MergeOptions = Pick<Selection, "after" | "before" | "since" | "onTrimmed" | "trimsAfter" | "signal">;

const INPUT_FIELDS = ["source", "tag", "partition", "shard", "bookPrefix"];
const MERGE_FIELDS = ["after", "before", "since", "onTrimmed", "trimsAfter", "signal"];

/**
 * Follows inputs of one tenant, or inputs across the tenants of one log, and emits their records in the log's order. A
 * record in several inputs comes once.
 */
export function mergeOrdered<Data = unknown>(
  inputs: readonly MergeInput<Data>[],
  options?: MergeOptions,
): Observable<LogRecord<Data>>;
export function mergeOrdered<Data = unknown>(
  inputs: readonly LogMergeInput<Data>[],
  options?: MergeOptions,
): Observable<TenantLogRecord<Data>>;
export function mergeOrdered<Data>(
  inputs: readonly AnyInput<Data>[],
  options: MergeOptions = {},
): Observable<LogRecord<Data>> {
  const stops = (): (AbortSignal | undefined)[] => {
    checkFields("options", options, MERGE_FIELDS);
    return [options.signal];
  };
  return abortableObservable(stops, async (subscriber, signal) => {
    for await (const page of mergePages(inputs as MergeInput<Data>[], { ...options, signal, follow: true })) {
      for (const record of page.records) if (!signal.aborted) subscriber.next(record);
    }
  });
}

/** As `mergeOrdered`, but a page at a time as the caller asks. It stops at the present end, unless `follow` is set. */
export function mergePages<Data = unknown>(
  inputs: readonly MergeInput<Data>[],
  options?: MergeOptions & Pick<ReadOptions, "follow">,
): AsyncGenerator<RecordPage<Data>, void>;
export function mergePages<Data = unknown>(
  inputs: readonly LogMergeInput<Data>[],
  options?: MergeOptions & Pick<ReadOptions, "follow">,
): AsyncGenerator<RecordPage<Data, TenantLogRecord<Data>>, void>;
export async function* mergePages<Data>(
  inputs: readonly AnyInput<Data>[],
  options: MergeOptions & Pick<ReadOptions, "follow"> = {},
): AsyncGenerator<RecordPage<Data>, void> {
  checkFields("options", options, [...MERGE_FIELDS, "follow"]);
  checkInteger("before", options.before, 0);
  const selected = checkedInputs(inputs);
  const { follow = false, ...selection } = options;
  const end = follow ? {} : await presentEnd(selected, selection);
  const { controller, release } = linkedAbort(options.signal);
  let wake: (() => void) | undefined;
  const readers = selected.map(({ source, ...filter }) => {
    return new MergeReader(source, { ...selection, ...filter, ...end, signal: controller.signal }, follow, () =>
      wake?.(),
    );
  });
  try {
    for (let cursor = options.after ?? 0; ;) {
      controller.signal.throwIfAborted();
      const page = takePage(readers);
      const wanted = Math.max(...readers.map((reader) => reader.lastHeld));
      for (const reader of readers) reader.fill(wanted);
      if (page.cursor > cursor) {
        cursor = page.cursor;
        yield page;
        continue;
      }
      const failure = readers.find((reader) => reader.failure !== undefined)?.failure;
      if (failure !== undefined) throw failure.error;
      if (readers.some((reader) => reader.isOver && reader.cursor <= cursor)) return;
      await new Promise<void>((resolve) => (wake = resolve));
    }
  } finally {
    release();
    controller.abort();
    for (const reader of readers) reader.close();
  }
}

/** Takes the records up to the lowest cursor, since no input can still bring an earlier one. */
function takePage<Data>(readers: MergeReader<Data>[]): RecordPage<Data> {
  const cursor = Math.min(...readers.map((reader) => reader.cursor));
  const position = Math.max(...readers.map((reader) => reader.position));
  // The sort finds the inputs' sorted runs and merges them.
  const all = ([] as LogRecord<Data>[])
    .concat(...readers.map((reader) => reader.take(cursor)))
    .sort((a, b) => a.seq - b.seq);
  const records = all.filter(({ seq }, at) => at === 0 || seq !== all[at - 1]!.seq);
  return { records, cursor, position, more: readers.some((reader) => reader.hasMore) };
}

/** Picks one end for all inputs, or an input that ended early would leave a gap in the order. */
async function presentEnd<Data>(
  selected: { source: Pages<Data> }[],
  { before = Infinity, signal }: MergeOptions,
): Promise<Pick<Selection, "before" | "position">> {
  const sources = [...new Set(selected.map(({ source }) => source))];
  const empty = await Promise.all(sources.map((source) => source.page({ before: 0, signal })));
  const position = Math.max(...empty.map((page) => page.position));
  return { before: Math.min(before, position + 1), position };
}

function checkedInputs<Data>(inputs: readonly AnyInput<Data>[]): ({ source: Pages<Data> } & Share)[] {
  if (!Array.isArray(inputs) || inputs.length === 0) throw invalid("inputs", "must be a list of at least one");
  const orders = new Set<string>();
  return inputs.map((input: unknown) => {
    const filter = (isSource(input) ? { source: input } : input) as { source: unknown };
    checkFields("inputs", filter, INPUT_FIELDS);
    const { source } = filter;
    if (!isSource(source)) throw invalid("source", "must be a book or a tenant, or either across tenants");
    if (orders.add(orderOf(source)).size > 1) {
      throw invalid("inputs", "must all be of one tenant, or all across the tenants of one log, to share an order");
    }
    return filter as { source: Pages<Data> };
  });
}

function orderOf(source: Book | Tenant | AllTenants | AllTenantsBook): string {
  if (source instanceof AllTenantsBook) return orderOf(source.all);
  if (source instanceof AllTenants) return `log ${source.log ?? ""}`;
  return `tenant ${"tenant" in source ? source.tenant.name : source.name}`;
}

function isSource(value: unknown): value is Book | Tenant | AllTenants | AllTenantsBook {
  return typeof (value as Partial<Book> | null | undefined)?.pages === "function";
}
