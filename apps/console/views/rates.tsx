/** A tenant's rates and its use of its quota, as every view shows them. */
import type { JSX } from "preact";
import type { ActivityFigures } from "../../../packages/wire/interference.ts";
import type { TableColumn } from "../parts/table.tsx";
import { bytesPerSecond, milliseconds, NONE, perSecond, seconds } from "../state/format.ts";
import { NEAR_SHARE } from "../state/quotas.ts";

export interface RateFigure {
  title: string;
  text: (activity: ActivityFigures) => string;
}

export const RATES: RateFigure[] = [
  { title: "Records in", text: (activity) => perSecond(activity.appendRecordsPerSecond) },
  { title: "Bytes in", text: (activity) => bytesPerSecond(activity.appendBytesPerSecond) },
  { title: "Bytes out", text: (activity) => bytesPerSecond(activity.readBytesPerSecond) },
  { title: "Append p50", text: (activity) => milliseconds(activity.appendP50Ms) },
  { title: "Append p99", text: (activity) => milliseconds(activity.appendP99Ms) },
  { title: "Behind others", text: (activity) => seconds(activity.waitedSeconds) },
  { title: "Held by quota", text: (activity) => seconds(activity.throttledSeconds) },
  { title: "Refused", text: ({ refusalsPerSecond: rate }) => (rate > 0 ? perSecond(rate) : NONE) },
];

export function rateColumns<Row>(activityOf: (row: Row) => ActivityFigures | undefined): TableColumn<Row>[] {
  return RATES.map(({ title, text }) => ({
    title,
    kind: "figure",
    cell(row) {
      const activity = activityOf(row);
      return activity === undefined ? NONE : text(activity);
    },
  }));
}

export function Gauge({ percent, caption }: { percent: number; caption: string }): JSX.Element {
  const tone = percent >= 95 ? "bad" : percent >= 100 * NEAR_SHARE ? "warn" : "good";
  return (
    <span class={`gauge ${tone}`}>
      {caption}
      <svg aria-hidden="true">
        <rect width={`${Math.min(percent, 100)}%`} height="100%" />
      </svg>
    </span>
  );
}
