import type { Quota } from "../../../packages/wire/calls.ts";
import { asWritten, bytesOf, distinct, surelyKept, tagsOf } from "./amounts.ts";
import type { AppendCall, LogRecord, Span, TenantHistory } from "./history.ts";

const AMOUNT_OF = { storedBytes: bytesOf, tags: tagsOf };

/** No quota is passed, and none refuses what fits. */
export function* checkQuotas(history: TenantHistory, log: LogRecord[]) {
  const { appends, quota, oneGatewayUntilMs } = history;
  for (const { records, refusedBy } of appends) {
    if (refusedBy !== undefined && quota[refusedBy as keyof Quota] === undefined) {
      yield `${records[0]!.value} was refused by ${refusedBy}, which the tenant does not limit`;
    }
  }
  yield* checkBooks(history);
  const logged = new Set(log.map(({ value }) => value));
  const accepted = appends.filter(({ records }) => logged.has(records[0]!.value));
  const senders = distinct(accepted, ({ sender }) => sender);
  if (senders > (quota.producers ?? Infinity)) yield `${senders} senders got past producers of ${quota.producers}`;
  // Gateways judge the rest, which are exact only on one of them.
  const exact = appends.filter(({ endedMs = Infinity }) => endedMs < oneGatewayUntilMs);
  yield* checkStorageQuota("storedBytes", history, exact, log);
  yield* checkStorageQuota("tags", history, beforeATrimRaces(history, exact), log);
  yield* checkRate(exact, quota.appendRecordsPerSecond ?? Infinity);
}

function* checkBooks({ creations, quota }: TenantHistory) {
  const limit = quota.books ?? Infinity;
  const made = distinct(
    creations.filter(({ outcome }) => outcome === "exists"),
    ({ book }) => book,
  );
  if (made > limit) yield `${made} books got past books of ${limit}`;
  for (const { book, outcome, endedMs, refusedBy = "books" } of creations) {
    if (outcome !== "quota_exceeded") continue;
    if (!(refusedBy in quota)) yield `book ${book} was refused by ${refusedBy}, which the tenant does not limit`;
    if (refusedBy !== "books") continue;
    const others = creations.filter(
      (each) => each.book !== book && each.outcome !== outcome && each.startedMs <= endedMs!,
    );
    if (distinct(others, (each) => each.book) < limit) yield `book ${book} was refused, though it fitted`;
  }
}

function* checkStorageQuota(
  field: keyof typeof AMOUNT_OF,
  history: TenantHistory,
  calls: AppendCall[],
  log: LogRecord[],
) {
  const limit = history.quota[field];
  if (limit === undefined) return;
  const acknowledged = new Set(
    calls.filter(isAcknowledged).flatMap(({ records }) => records.map(({ value }) => value)),
  );
  const stored = asWritten(history, log).filter(({ value }) => acknowledged.has(value));
  for (const call of calls) {
    const { outcome, records, refusedBy, endedMs } = call;
    if (typeof outcome === "number") {
      const upToIt = stored.filter(({ seq }) => seq < outcome + records.length);
      const used = AMOUNT_OF[field](surelyKept(history, upToIt, call));
      if (used > limit) yield `${records[0]!.value} took ${field} to ${used}, past ${limit}`;
    } else if (refusedBy === field) {
      const offered = history.appends.filter(({ startedMs }) => startedMs <= endedMs!).flatMap((each) => each.records);
      if (AMOUNT_OF[field](offered) <= limit) yield `${records[0]!.value} was refused by ${field}, though it fitted`;
    }
  }
}

/** An append in flight may bring back a tag that a trim or an erasure has just freed for another. */
function beforeATrimRaces({ appends, trims, erasures = [] }: TenantHistory, calls: AppendCall[]) {
  const overlap = (a: Span, b: Span) =>
    a.startedMs <= (b.endedMs ?? Infinity) && b.startedMs <= (a.endedMs ?? Infinity);
  // One that failed may land at any time.
  const failed: Span[] = [
    ...trims.filter(({ floor }) => floor === undefined),
    ...erasures.filter(({ erased }) => erased === undefined),
  ];
  const racing = [...trims, ...erasures].filter(
    (each) => failed.includes(each) || appends.some((call) => overlap(call, each)),
  );
  return calls.filter(({ endedMs }) => racing.every(({ startedMs }) => endedMs! < startedMs));
}

/** A slow rate can be saved up for a second, and the last frame may overdraw it. A frame's appends end together. */
function* checkRate(calls: AppendCall[], rate: number) {
  if (rate === Infinity) return;
  const acknowledged = calls.filter(isAcknowledged);
  const recordsOf = (some: AppendCall[]) => some.reduce((sum, { records }) => sum + records.length, 0);
  const frame = Math.max(
    ...acknowledged.map((call) => recordsOf(acknowledged.filter(({ endedMs }) => endedMs === call.endedMs))),
  );
  for (const { startedMs: fromMs } of acknowledged) {
    for (const { endedMs: toMs } of acknowledged) {
      const records = recordsOf(
        acknowledged.filter(({ startedMs, endedMs }) => startedMs >= fromMs && endedMs! <= toMs!),
      );
      const ms = Math.max(toMs! - fromMs, 0);
      if (records <= rate + (rate * ms) / 1000 + frame) continue;
      yield `${records} records in ${Math.round(ms)} ms got past appendRecordsPerSecond of ${rate}`;
      return;
    }
  }
}

function isAcknowledged({ outcome }: AppendCall) {
  return typeof outcome === "number";
}
