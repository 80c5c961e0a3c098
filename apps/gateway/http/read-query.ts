import { type TProperties, type TSchema, Type } from "typebox";
import { invalid } from "../../../packages/wire/errors.ts";
import { MAX_WAIT_MS } from "../../../packages/wire/limits.ts";
import type { LogPartition } from "../../../packages/wire/partition.ts";
import { ALL_TENANTS, type ReadRequest } from "../../../packages/wire/requests.ts";
import { optional, PARTITION_BY, READ_FIELDS, TEXT, TIME } from "../contract/schemas.ts";
import { checkRead } from "../contract/validation.ts";
import { type UrlQuery, typedQuery } from "./query.ts";

const { tags, shards, after, before, limit, direction, position, onTrimmed, trimsAfter, bookPrefix, hidden } =
  READ_FIELDS;

export const WAIT: TSchema = optional(Type.Number({ minimum: 0, maximum: MAX_WAIT_MS / 1000, description: "Seconds" }));

const FILTER_QUERY: TProperties = {
  tag: tags,
  key: READ_FIELDS.key,
  after,
  before,
  since: optional(TIME),
  limit,
  direction,
  partition: optional(Type.String({ description: "I/N: partition I, from 0, of N. I may be a list, as in 0,3/16" })),
  shard: shards,
  wait: WAIT,
  position,
  bookPrefix,
  hidden,
};

export const READ_QUERY: TProperties = { ...FILTER_QUERY, onTrimmed, trimsAfter, aux: READ_FIELDS.aux };

export const LOG_READ_QUERY: TProperties = {
  book: optional(TEXT),
  tenantPrefix: optional(TEXT),
  ...FILTER_QUERY,
  partitionBy: PARTITION_BY,
};

export const LATEST_QUERY: TProperties = { tag: tags, before, position, aux: READ_FIELDS.aux };

export function latestRequestOf(path: { tenant: string; book?: string }, query: UrlQuery): ReadRequest {
  const { tag = [], ...rest } = typedQuery(query, LATEST_QUERY);
  return checkRead({ ...rest, tenant: path.tenant, book: path.book, tags: tag, latest: true });
}

interface ReadQuery extends Pick<ReadRequest, "after" | "before" | "limit" | "direction" | "position" | "onTrimmed"> {
  tag?: string[];
  shard?: string[];
  since?: string;
  partition?: string;
  wait?: number;
  hidden?: boolean;
  tenantPrefix?: string;
  partitionBy?: "key" | "tenant";
}

export function readRequestOf(path: { tenant: string; book?: string }, query: UrlQuery): ReadRequest {
  return requestOf({ tenant: path.tenant, book: path.book }, parsed(query, READ_QUERY));
}

export function logReadRequestOf(log: string, query: UrlQuery): ReadRequest {
  const { tenantPrefix, ...rest } = parsed(query, LOG_READ_QUERY);
  return requestOf({ tenant: ALL_TENANTS, across: { log, tenantPrefix } }, rest);
}

function parsed(query: UrlQuery, fields: TProperties): ReadQuery {
  if (query.get("since")?.[0]?.includes(" ")) {
    throw invalid("since", "must be an RFC 3339 time, with a T before the hour and a + written as %2B");
  }
  return typedQuery(query, fields) as ReadQuery;
}

function requestOf(source: Pick<ReadRequest, "tenant" | "book" | "across">, query: ReadQuery): ReadRequest {
  const { tag, shard, since, partition, partitionBy, wait, ...rest } = query;
  if (partitionBy !== undefined && partition === undefined) throw invalid("partitionBy", "needs a partition");
  return checkRead({
    ...rest,
    ...source,
    tags: tag,
    shards: shard,
    since: since === undefined ? undefined : firstMillisecondFrom(since),
    partition: partition === undefined ? undefined : partitionOf(partition, partitionBy),
    waitMs: wait === undefined ? undefined : Math.round(wait * 1000),
  });
}

/** Rounds a valid RFC 3339 time up to log time, which is whole milliseconds since 1970 without leap seconds. */
export function firstMillisecondFrom(time: string): number {
  const [, minute, second, fraction = "", zone] = /^(.{16}):(\d\d)(?:\.(\d+))?(.+)$/.exec(time.toUpperCase())!;
  const milliseconds = Number(fraction.slice(0, 3).padEnd(3, "0")) + (/[1-9]/.test(fraction.slice(3)) ? 1 : 0);
  return Math.max(0, Date.parse(`${minute}:00${zone}`) + Number(second) * 1000 + milliseconds);
}

function partitionOf(text: string, by: LogPartition["by"]): LogPartition {
  const match = /^(\d+(?:,\d+)*)\/(\d+)$/.exec(text);
  if (match === null) throw invalid("partition", "must be I/N, such as 0/4 or 0,3/16");
  const indexes = match[1]!.split(",").map(Number);
  return { index: indexes.length === 1 ? indexes[0]! : indexes, of: Number(match[2]), by };
}
