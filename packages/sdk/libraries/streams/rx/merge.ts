import type { Observable } from "rxjs";
import { linkedAbort } from "../../../../primitives/abort.ts";
import type { Book, Filter, LogRecord, ReadOptions, RecordPage, Selection, Tenant } from "../../../index.ts";
import { checkFields, checkInteger, invalid } from "../../../internal.ts";
import { abortableObservable } from "../../bookkeeping/observable.ts";
import { Inlet, type Pages } from "./merge-input.ts";

type Share = Pick<Filter, "tag" | "partition" | "shard" | "bookPrefix">;
type MergeSource<Data> = Book<Data, never> | (unknown extends Data ? Tenant : never);

/** A book or a tenant, or a share of one. */
export type MergeInput<Data = unknown> = MergeSource<Data> | ({ source: MergeSource<Data> } & Share);

export type MergeOptions = Pick<Selection, "after" | "before" | "since" | "onTrimmed" | "trimsAfter" | "signal">;

const INPUT_FIELDS = ["source", "tag", "partition", "shard", "bookPrefix"];
const MERGE_FIELDS = ["after", "before", "since", "onTrimmed", "trimsAfter", "signal"];

/** The records of one tenant's inputs in the total order, without end. One that several inputs have comes once. */
export function mergeOrdered<Data = unknown>(
  inputs: readonly MergeInput<Data>[],
  options: MergeOptions = {},
): Observable<LogRecord<Data>> {
  const stops = (): (AbortSignal | undefined)[] => {
    checkFields("options", options, MERGE_FIELDS);
    return [options.signal];
  };
  return abortableObservable(stops, async (emit, signal) => {
    for await (const page of mergePages(inputs, { ...options, signal, follow: true })) page.records.forEach(emit);
  });
}

/** As `mergeOrdered`, a page at a time and at the pace of its loop: up to the present end, or with `follow`, for ever. */
export async function* mergePages<Data = unknown>(
  inputs: readonly MergeInput<Data>[],
  options: MergeOptions & Pick<ReadOptions, "follow"> = {},
): AsyncGenerator<RecordPage<Data>, void> {
  checkFields("options", options, [...MERGE_FIELDS, "follow"]);
  checkInteger("before", options.before, 0);
  const shares = sharesOf(inputs);
  const { follow = false, ...selection } = options;
  const end = follow ? {} : await presentEnd(shares, selection);
  const { controller, release } = linkedAbort(options.signal);
  let wake: (() => void) | undefined;
  const inlets = shares.map(({ source, ...share }) => {
    return new Inlet(source, { ...selection, ...share, ...end, signal: controller.signal }, follow, () => wake?.());
  });
  try {
    for (let cursor = options.after ?? 0; ;) {
      controller.signal.throwIfAborted();
      const page = takePage(inlets);
      const wanted = Math.max(...inlets.map((inlet) => inlet.lastHeld));
      for (const inlet of inlets) inlet.fill(wanted);
      if (page.cursor > cursor) {
        cursor = page.cursor;
        yield page;
        continue;
      }
      const failure = inlets.find((inlet) => inlet.failure !== undefined)?.failure;
      if (failure !== undefined) throw failure.error;
      if (inlets.some((inlet) => inlet.isOver && inlet.cursor <= cursor)) return;
      await new Promise<void>((resolve) => (wake = resolve));
    }
  } finally {
    release();
    controller.abort();
    for (const inlet of inlets) inlet.close();
  }
}

/** All that no input can still come before. */
function takePage<Data>(inlets: Inlet<Data>[]): RecordPage<Data> {
  const cursor = Math.min(...inlets.map((inlet) => inlet.cursor));
  const position = Math.max(...inlets.map((inlet) => inlet.position));
  // The sort finds the inputs' sorted runs and merges them.
  const all = ([] as LogRecord<Data>[])
    .concat(...inlets.map((inlet) => inlet.take(cursor)))
    .sort((a, b) => a.seq - b.seq);
  const records = all.filter(({ seq }, at) => at === 0 || seq !== all[at - 1]!.seq);
  return { records, cursor, position, more: inlets.some((inlet) => inlet.hasMore) };
}

/** One end for all, or an input that ended early would leave a gap in the order. */
async function presentEnd<Data>(
  shares: { source: Pages<Data> }[],
  { before = Infinity, signal }: MergeOptions,
): Promise<Pick<Selection, "before" | "position">> {
  const sources = [...new Set(shares.map(({ source }) => source))];
  const counts = await Promise.all(sources.map((source) => source.count({ before: 0, signal })));
  const position = Math.max(...counts.map((count) => count.position));
  return { before: Math.min(before, position + 1), position };
}

function sharesOf<Data>(inputs: readonly MergeInput<Data>[]): ({ source: Pages<Data> } & Share)[] {
  if (!Array.isArray(inputs) || inputs.length === 0) throw invalid("inputs", "must be a list of at least one");
  const tenants = new Set<string>();
  return inputs.map((input: unknown) => {
    const share = (isSource(input) ? { source: input } : input) as { source: unknown };
    checkFields("inputs", share, INPUT_FIELDS);
    const { source } = share;
    if (!isSource(source)) throw invalid("source", "must be a book or a tenant");
    tenants.add("tenant" in source ? source.tenant.name : source.name);
    if (tenants.size > 1) throw invalid("inputs", "must all be of one tenant, since only its books share an order");
    return share as { source: Pages<Data> };
  });
}

function isSource(value: unknown): value is Book | Tenant {
  return typeof (value as Partial<Book> | null | undefined)?.pages === "function";
}
