import type { LogRecord, Tenant } from "../../../packages/sdk/index.ts";
import type { ReadCall, SeenRecord, Stream, WrittenRecord } from "../checkers/history.ts";

export interface AppendOptions {
  unless?: Stream[];
  idempotencyKey?: string;
}

/** One client's way to one tenant. It fails with a `WeftlogError`. */
export interface Access {
  readonly name: string;
  /** Whether it numbers its appends, and so keeps their order. If not, each needs an idempotency key. */
  readonly isOrdered: boolean;
  append(records: WrittenRecord[], options: AppendOptions): Promise<{ first: number; last: number }>;
  /** With no position it is linearizable. */
  page(stream: Stream, position: number | undefined, limit: number): Promise<NonNullable<ReadCall["page"]>>;
  follow(
    stream: Stream,
    position: number,
    signal: AbortSignal,
  ): AsyncIterable<{ records: SeenRecord[]; cursor: number }>;
}

export function sdkAccess(name: string, tenant: Tenant): Access {
  return {
    name,
    isOrdered: true,
    append: (records, options) => tenant.append(records.map(toNewRecord), options),
    async page({ book, ...selection }, position, limit) {
      const consistency = position === undefined ? { linearizable: true } : { position };
      const page = await tenant.book<string>(book).page({ ...selection, ...consistency, limit });
      return { ...page, records: page.records.map(toSeen) };
    },
    async *follow({ book, ...selection }, position, signal) {
      const pages = tenant.book<string>(book).pages({ ...selection, position, follow: true, signal });
      for await (const { records, cursor } of pages) yield { records: records.map(toSeen), cursor };
    },
  };
}

export function toNewRecord({ value, padding = 0, ...labels }: WrittenRecord) {
  return { ...labels, data: value + " ".repeat(padding) };
}

export function toSeen({ seq, data }: Pick<LogRecord<string>, "seq" | "data">): SeenRecord {
  return { seq, value: data.trimEnd() };
}
