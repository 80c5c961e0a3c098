import { ErasedRecords } from "./erasures.ts";
import type { History, LogRecord, SeenRecord, Span, Stream } from "./history.ts";
import { countWhile, nameOf, recordsOf, trimmableThrough } from "./streams.ts";

/** A page holds exactly the stream's records up to its cursor. */
export function* checkPages(history: History, log: LogRecord[]) {
  for (const read of history.reads) {
    const { page, position = 0 } = read;
    if (page === undefined) continue;
    const name = `a read of ${nameOf(read)}`;
    if (page.position < position) yield `${name} brought position ${position}, and was answered at ${page.position}`;
    if (!page.more && page.cursor < page.position) yield `${name} stopped at ${page.cursor}, short of ${page.position}`;
    yield* differences(name, history, log, read, page);
  }
}

/** A read with no position sees every append, read and trim that was answered before it began. */
export function* checkLinearizable({ appends, reads, trims }: History) {
  const answers = [
    ...appends.map(({ endedMs, outcome, records }) => ({
      endedMs,
      seq: typeof outcome === "number" ? outcome + records.length - 1 : 0,
    })),
    ...reads.map(({ endedMs, page }) => ({ endedMs, seq: page?.position ?? 0 })),
  ].filter(({ seq }) => seq > 0);
  answers.sort((a, b) => a.endedMs! - b.endedMs!);
  for (const [index, answer] of answers.entries()) answer.seq = Math.max(answer.seq, answers[index - 1]?.seq ?? 0);
  for (const read of reads) {
    if (read.page === undefined || read.position !== undefined) continue;
    const isEarlier = ({ endedMs = Infinity }: { endedMs?: number | undefined }) => endedMs < read.startedMs;
    const known = answers[countWhile(answers, isEarlier) - 1]?.seq ?? 0;
    const name = `a read of ${nameOf(read)} with no position`;
    if (read.page.position < known) yield `${name} was answered at ${read.page.position}, when ${known} was known`;
    const first = read.page.records[0]?.seq ?? Infinity;
    if (trims.some((trim) => trim.book === read.book && isEarlier(trim) && first <= (trim.floor ?? 0))) {
      yield `${name} gave seq ${first}, which had been trimmed`;
    }
  }
}

/** A subscriber gets its stream with no gap and no repeat. */
export function* checkSubscriptions(history: History, log: LogRecord[]) {
  for (const call of history.subscriptions) {
    yield* differences(`a subscription to ${nameOf(call)}`, history, log, call, call);
  }
}

/** A reader may miss only erased records and, if it starts from 0, a trimmed start. */
function* differences(
  name: string,
  history: History,
  log: LogRecord[],
  call: Stream & Span,
  { records, cursor }: { records: SeenRecord[]; cursor: number },
) {
  const trimmable = call.after === 0 ? trimmableThrough(history, call.book, call) : 0;
  const skipped = Math.min(trimmable, (records[0]?.seq ?? Infinity) - 1);
  const [erased, seen] = [new ErasedRecords(history), new Set(records.map(({ seq }) => seq))];
  const due = [...recordsOf(log, { ...call, after: Math.max(call.after, skipped) }, cursor)].filter(
    (record) => seen.has(record.seq) || !erased.maybe(record, call),
  );
  const describe = (record: SeenRecord | undefined) => (record ? `${record.value} at seq ${record.seq}` : "nothing");
  for (let index = 0; index < Math.max(due.length, records.length); index++) {
    const [given, wanted] = [describe(records[index]), describe(due[index])];
    if (given === wanted) continue;
    yield `${name} gave ${given}, where the log has ${wanted}`;
    return;
  }
}
