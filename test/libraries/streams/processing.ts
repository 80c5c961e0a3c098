import { lastValueFrom, type Observable, take, toArray } from "rxjs";
import type { Book, LogRecord } from "../../../packages/sdk/index.ts";
import type { Step } from "../../../packages/sdk/libraries/streams/index.ts";

/** Runs until this many results have been committed. */
export function results<Result>(running: Observable<Result>, count: number): Promise<Result[]> {
  return lastValueFrom(running.pipe(take(count), toArray()));
}

export async function recordsOf<Data>(book: Book<Data>): Promise<LogRecord<Data>[]> {
  const records = [];
  for await (const page of book.pages({ linearizable: true })) records.push(...page.records);
  return records;
}

export async function dataOf<Data>(book: Book<Data>): Promise<Data[]> {
  return (await recordsOf(book)).map((record) => record.data);
}

/** Keeps and emits the total of each key. */
export function sum(record: LogRecord<number>, step: Step<number>): number {
  const total = (step.state.get() ?? 0) + record.data;
  step.state.set(total);
  step.emit({ book: "out", key: record.key, data: total });
  return total;
}
