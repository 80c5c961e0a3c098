import { ErasedRecords } from "./erasures.ts";
import type { AppendCall, History, LogRecord, Stream } from "./history.ts";
import { nameOf, recordsOf, trimmableThrough } from "./streams.ts";

/** The log holds nothing twice, and nothing that was not appended just so. */
export function* checkLogIsAppended({ appends }: History, log: LogRecord[]) {
  const written = new Map(appends.flatMap(({ records }) => records.map((record) => [record.value, record])));
  const seen = new Set<string>();
  for (const [index, { seq, book, tags, value }] of log.entries()) {
    const record = written.get(value);
    if (seq <= (log[index - 1]?.seq ?? 0)) yield `seq ${seq} is out of order in the log`;
    if (seen.has(value)) yield `${value} is in the log twice, again at seq ${seq}`;
    if (record?.book !== book || record.tags.join() !== tags.join()) yield `nobody appended ${value}, at seq ${seq}`;
    seen.add(value);
  }
}

/** An acknowledged append is there at its seq, a refused one is not, and any other is there whole or not at all. */
export function* checkOutcomes({ appends }: History, log: LogRecord[]) {
  const seqs = seqsByValue(log);
  for (const { records, outcome = "outcome_unknown" } of appends) {
    const found = records.map(({ value }) => seqs.get(value));
    const name = records[0]!.value;
    const isAt = (first = NaN) => found.every((seq, index) => seq === first + index);
    if (typeof outcome === "number") {
      if (!isAt(outcome)) yield `${name} was acknowledged at seq ${outcome}, but is at [${found.join()}]`;
    } else if (found.some((seq) => seq !== undefined)) {
      if (outcome !== "outcome_unknown") yield `${name} was refused as ${outcome}, but is at [${found.join()}]`;
      else if (!isAt(found[0])) yield `${name} is split: its records are at [${found.join()}]`;
    }
  }
}

/** Appends keep their order. One whose outcome is unknown may land late, so later ones may overtake it. */
export function* checkProducerOrder({ appends }: History, log: LogRecord[]) {
  const seqs = seqsByValue(log);
  const last = new Map<string, number>();
  for (const { records, orders, outcome } of appends) {
    const seq = seqs.get(records[0]!.value);
    if (seq === undefined) continue;
    for (const order of new Set(orders)) {
      const earlier = last.get(order) ?? 0;
      if (seq < earlier) yield `${records[0]!.value}, at seq ${seq}, overtook seq ${earlier} in ${order}`;
      if (typeof outcome === "number") last.set(order, seq);
    }
  }
}

/** Each condition was judged on the log as it stood just before the append. */
export function* checkConditions(history: History, log: LogRecord[]) {
  const seqs = seqsByValue(log);
  const startedMs = new Map(
    history.appends.flatMap((call) => call.records.map(({ value }) => [value, call.startedMs])),
  );
  const erased = new ErasedRecords(history);
  for (const call of history.appends) {
    const { unless, outcome, endedMs = Infinity } = call;
    const name = call.records[0]!.value;
    const seq = seqs.get(name);
    if (seq !== undefined) yield* brokenConditions(history, log, erased, call, seq);
    const hadRival = (stream: Stream) => {
      for (const record of recordsOf(log, stream))
        if (startedMs.get(record.value)! <= endedMs && !erased.surely(record, call)) return true;
      return false;
    };
    if (outcome === "condition_failed" && !unless.some(hadRival)) {
      yield `${name} was refused, though its conditions held`;
    }
    if (outcome === "trimmed" && !unless.some(({ book, after }) => after < trimmableThrough(history, book, call))) {
      yield `${name} was refused as trimmed, though no trim had passed its conditions`;
    }
  }
}

function* brokenConditions(history: History, log: LogRecord[], erased: ErasedRecords, call: AppendCall, seq: number) {
  for (const stream of call.unless) {
    // `after: 0` means "none kept". A call whose outcome is unknown may have been judged at any later time.
    const span = typeof call.outcome === "number" ? call : { startedMs: call.startedMs };
    const after = stream.after || trimmableThrough(history, stream.book, span);
    const rival = [...recordsOf(log, { ...stream, after }, seq - 1)].find((record) => !erased.maybe(record, span));
    if (rival) yield `seq ${seq} was accepted, though seq ${rival.seq} is in ${nameOf(stream)}`;
  }
}

function seqsByValue(log: LogRecord[]) {
  return new Map(log.map(({ value, seq }) => [value, seq]));
}
