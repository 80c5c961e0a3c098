import { TRACEPARENT } from "../../wire/telemetry.ts";
import { resultOf } from "../internal/eventually.ts";
import type { Handler, LogRecord, TenantLogRecord } from "../model/records.ts";
import { isObserved } from "./instruments.ts";
import { processing } from "./operation.ts";

/** Wraps a handler, so that each call runs in a `process` span whenever the program has telemetry on. */
export function observed<Data, Result>(
  handler: Handler<Data, Result>,
  tenant: string,
  group?: string,
): Handler<Data, Result> {
  return (record, signal) =>
    isObserved()
      ? processRecord(record, (record as Partial<TenantLogRecord>).tenant ?? tenant, group, () =>
          resultOf(handler(record, signal), { signal }),
        )
      : handler(record, signal);
}

export function processRecord<Result>(
  { book, seq, headers }: LogRecord,
  tenant: string,
  group: string | undefined,
  handle: () => Result,
): Result {
  return processing({ tenant, destination: book, group }, { seq, traceparent: headers?.[TRACEPARENT] }, handle);
}
