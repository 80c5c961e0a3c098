/** Which records the calls of `erase` have taken, worked out from the history alone. */
import type { AppendCall, ErasureCall, History, SeenRecord, Span, WrittenRecord } from "./history.ts";
import { nameOf } from "./streams.ts";

export class ErasedRecords {
  private readonly byValue = new Map<string, { append: AppendCall; record: WrittenRecord }>();
  private readonly erasures: ErasureCall[];

  constructor({ appends, erasures = [] }: History) {
    this.erasures = erasures;
    for (const append of erasures.length > 0 ? appends : []) {
      for (const record of append.records) this.byValue.set(record.value, { append, record });
    }
  }

  /** Whether the record can have been erased before the call ended. An erasure that failed may go on at any time. */
  maybe(record: SeenRecord, { endedMs = Infinity }: Span) {
    return this.some(
      record,
      (erasure, append) =>
        erasure.startedMs <= endedMs && (erasure.erased === undefined || append.startedMs <= erasure.endedMs!),
    );
  }

  /** Whether the record is known to have been erased before the call began. */
  surely(record: SeenRecord, { startedMs }: Span) {
    return this.some(
      record,
      (erasure, append) =>
        erasure.erased !== undefined &&
        erasure.endedMs! < startedMs &&
        typeof append.outcome === "number" &&
        append.endedMs! < erasure.startedMs,
    );
  }

  private some({ seq, value }: SeenRecord, holds: (erasure: ErasureCall, append: AppendCall) => boolean) {
    const found = this.byValue.get(value);
    return !!found && this.erasures.some((each) => selects(each, found.record, seq) && holds(each, found.append));
  }
}

function selects({ book, tag, key, seqs }: ErasureCall, record: WrittenRecord, seq: number) {
  if (book !== undefined && book !== record.book) return false;
  return seqs?.includes(seq) ?? (tag === undefined ? record.key === key : record.tags.includes(tag));
}

/** A read with no position gives no record whose erasure was answered before it began. */
export function* checkErased(history: History) {
  const erased = new ErasedRecords(history);
  for (const read of history.reads.filter(({ position }) => position === undefined)) {
    const record = read.page?.records.find((each) => erased.surely(each, read));
    if (record) yield `a read of ${nameOf(read)} gave seq ${record.seq}, which had been erased`;
  }
}
