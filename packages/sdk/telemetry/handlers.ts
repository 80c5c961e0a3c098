import { TRACEPARENT } from "../../wire/telemetry.ts";
import type { LogRecord } from "../index.ts";
import { isObserved } from "./instruments.ts";
import { processing } from "./operation.ts";

type RecordHandler<Data, Extra, Result> = (record: LogRecord<Data>, extra: Extra) => Result;

/** The same handler, with a `process` span around each call once the program has a provider. */
export function observed<Data, Extra, Result>(
  handler: RecordHandler<Data, Extra, Result>,
  tenant: string,
  group?: string,
): RecordHandler<Data, Extra, Result> {
  return (record, extra) =>
    isObserved() ? processRecord(record, tenant, group, () => handler(record, extra)) : handler(record, extra);
}

export function processRecord<Result>(
  { book, seq, headers }: LogRecord,
  tenant: string,
  group: string | undefined,
  handle: () => Result,
): Result {
  return processing({ tenant, destination: book, group }, { seq, traceparent: headers?.[TRACEPARENT] }, handle);
}
