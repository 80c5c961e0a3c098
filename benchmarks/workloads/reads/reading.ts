/** What the cases of the `reads` scenario share: filling a book, checking what is read, and taking turns. */
import type { Book } from "weftlog";
import { expectEqual } from "../../harness/contest.ts";
import { elapsedSeconds, inLanes, median, quantile } from "../../harness/measure.ts";
import { progress, type Row } from "../../harness/scenario.ts";
import { formatCell } from "../../harness/table.ts";
import { payload, PAYLOAD_BYTES } from "../payload.ts";

export type Bytes = Book<Uint8Array>;

/** Appends payloads 0 to `count` - 1, and gives their seqs. With `isKeyed`, each call has its own key. */
export async function fill(book: Bytes, count: number, perCall: number, isKeyed: boolean = false): Promise<number[]> {
  const seqs = Array.from({ length: count }, () => 0);
  const append = async (call: number): Promise<void> => {
    const first = call * perCall;
    const key = isKeyed ? `${call}` : undefined;
    const records = Array.from({ length: perCall }, (_, at) => ({ key, data: payload(first + at) }));
    const { last } = await book.append(records);
    for (let at = 0; at < perCall; at++) seqs[first + at] = last - perCall + 1 + at;
  };
  // Keys go to different shards, among which calls in flight keep no order.
  await inLanes(isKeyed ? 1 : 8, (call) => call * perCall < count, append);
  return seqs;
}

/** Cheap enough to be inside the timing: a payload's number, its length and its last byte. */
export function check(bytes: Uint8Array | undefined, index: number): void {
  const isSound =
    bytes?.length === PAYLOAD_BYTES &&
    ((bytes[0]! << 24) | (bytes[1]! << 16) | (bytes[2]! << 8) | bytes[3]!) === index &&
    bytes[PAYLOAD_BYTES - 1] === (index & 0xff);
  if (!isSound) throw new Error(`record ${index} was not read back as written`);
}

export async function scanRecords(book: Bytes, count: number): Promise<void> {
  let index = 0;
  for await (const record of book.read()) check(record.data, index++);
  expectEqual("the number of records read", index, count);
}

export async function scanPages(book: Bytes, count: number): Promise<void> {
  let index = 0;
  for await (const { records } of book.pages()) for (const record of records) check(record.data, index++);
  expectEqual("the number of records read", index, count);
}

export async function readOne(book: Bytes, seqs: number[], index: number): Promise<void> {
  check((await book.readNext({ after: seqs[index]! - 1 }))?.data, index);
}

/** Runs each in turn, once to warm up and then `repeats` times, and gives each one's results. */
async function inTurns<Result>(runs: (() => Promise<Result>)[], repeats: number): Promise<Result[][]> {
  const entrants = runs.map((run) => ({ run, results: [] as Result[] }));
  for (const run of runs) await run();
  for (let repeat = 0; repeat < repeats; repeat++) {
    for (const { run, results } of repeat % 2 === 0 ? entrants : entrants.toReversed()) results.push(await run());
  }
  return entrants.map(({ results }) => results);
}

export type RateRow = Row & { median: number };

/** Each scan reads `count` records. */
export async function compareScans(
  scans: Record<string, () => Promise<void>>,
  count: number,
  repeats: number,
): Promise<RateRow[]> {
  const runs = Object.values(scans).map((scan) => async () => count / (await elapsedSeconds(scan)));
  const results = await inTurns(runs, repeats);
  return Object.keys(scans).map((read, at) => {
    const rates = results[at]!;
    progress(`${read}: ${rates.map(formatCell).join(", ")}`);
    return { read, median: median(rates), lowest: Math.min(...rates), highest: Math.max(...rates) };
  });
}

export type LatencyRow = Row & { p50: number };

/** One read at a time, `calls` in each turn. A read gets a number that it has not had before. */
export async function compareLone(
  reads: Record<string, (nth: number) => Promise<void>>,
  calls: number,
  repeats: number,
): Promise<LatencyRow[]> {
  const runs = Object.values(reads).map((read) => {
    let nth = 0;
    return async (): Promise<number[]> => {
      const ms: number[] = [];
      while (ms.length < calls) {
        const startMs = performance.now();
        await read(nth++);
        ms.push(performance.now() - startMs);
      }
      return ms;
    };
  });
  const results = await inTurns(runs, repeats);
  return Object.keys(reads).map((read, at) => {
    const us = results[at]!.flat().map((ms) => 1000 * ms);
    return { read, p50: Math.round(median(us)), p99: Math.round(quantile(us, 0.99)) };
  });
}
