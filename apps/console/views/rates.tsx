/** A tenant's rates and its use of its quota, as every view shows them. */
import type { JSX } from "preact";
import type { Quota, Usage } from "../../../packages/wire/calls.ts";
import type { Activity, TenantActivity } from "../../../packages/wire/interference.ts";
import type { TableColumn } from "../parts/table.tsx";
import { bytes, count, milliseconds, NONE, seconds } from "../state/format.ts";
import { type Polled, usePolled } from "../state/polling.ts";

export interface RateFigure {
  title: string;
  text: (activity: TenantActivity) => string;
}

export interface QuotaUse {
  title: string;
  used: number;
  limit: number | undefined;
  format: (value: number) => string;
}

const perSecond = (value: number): string => `${count(value)}/s`;
const bytesPerSecond = (value: number): string => `${bytes(value)}/s`;

export const RATES: RateFigure[] = [
  { title: "Records in", text: (activity) => perSecond(activity.appendRecordsPerSecond) },
  { title: "Bytes in", text: (activity) => bytesPerSecond(activity.appendBytesPerSecond) },
  { title: "Bytes out", text: (activity) => bytesPerSecond(activity.readBytesPerSecond) },
  { title: "Append p50", text: (activity) => milliseconds(activity.appendP50Ms) },
  { title: "Append p99", text: (activity) => milliseconds(activity.appendP99Ms) },
  { title: "Behind others", text: (activity) => seconds(activity.waitedSeconds) },
  { title: "Held by quota", text: (activity) => seconds(activity.throttledSeconds) },
];

export function useActivity(): Polled<Activity> {
  return usePolled((get) => get<Activity>("activity"));
}

export function rateColumns<Row>(activityOf: (row: Row) => TenantActivity | undefined): TableColumn<Row>[] {
  return RATES.map(({ title, text }) => ({
    title,
    kind: "figure",
    cell(row) {
      const activity = activityOf(row);
      return activity === undefined ? NONE : text(activity);
    },
  }));
}

export function quotaUsesOf(usage: Usage, activity: TenantActivity | undefined): QuotaUse[] {
  const uses: Record<keyof Quota, [title: string, used: number, format: QuotaUse["format"]]> = {
    appendRecordsPerSecond: ["Records in", activity?.appendRecordsPerSecond ?? 0, perSecond],
    appendBytesPerSecond: ["Bytes in", activity?.appendBytesPerSecond ?? 0, bytesPerSecond],
    readBytesPerSecond: ["Bytes out", activity?.readBytesPerSecond ?? 0, bytesPerSecond],
    storedBytes: ["Stored", usage.storedBytes + usage.metadataBytes, bytes],
    books: ["Books", usage.books, count],
    tokens: ["Tokens", usage.tokens, count],
    tags: ["Tags", usage.tags, count],
    producers: ["Producers", usage.producers, count],
    subscriptions: ["Subscriptions", usage.subscriptions, count],
    waitingBytes: ["Bytes waiting", usage.waitingBytes, bytes],
  };
  return Object.entries(uses).map(([name, [title, used, format]]) => {
    return { title, used, limit: usage.quota[name as keyof Quota], format };
  });
}

/** The share of its limit that is used. A limit of 0 counts as full. */
export function percentOf({ used, limit = Infinity }: QuotaUse): number {
  return limit === 0 ? 100 : (100 * used) / limit;
}

export function Gauge({ percent, caption }: { percent: number; caption: string }): JSX.Element {
  const tone = percent >= 95 ? "bad" : percent >= 75 ? "warn" : "good";
  return (
    <span class={`gauge ${tone}`}>
      {caption}
      <svg aria-hidden="true">
        <rect width={`${Math.min(percent, 100)}%`} height="100%" />
      </svg>
    </span>
  );
}
