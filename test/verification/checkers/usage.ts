import { asWritten, bytesOf, distinct, maybeKept, surelyKept, tagsOf } from "./amounts.ts";
import type { LogRecord, Span, TenantHistory } from "./history.ts";

/** Usage counts all that was answered before it was asked for, and nothing that began after it was given. */
export function* checkUsage(history: TenantHistory, log: LogRecord[]) {
  const { appends, reads, creations, usages, quota } = history;
  if (usages.length === 0) return;
  const records = asWritten(history, log);
  const callOf = new Map(appends.flatMap((call) => call.records.map(({ value }) => [value, call])));
  for (const call of usages) {
    const { usage } = call;
    if (usage === undefined) continue;
    const isEarlier = ({ endedMs = Infinity }: Span) => endedMs < call.startedMs;
    const hasBegun = ({ startedMs }: Span) => startedMs <= call.endedMs!;
    const known = [
      ...appends
        .filter(isEarlier)
        .map(({ outcome, records: { length } }) => (typeof outcome === "number" ? outcome + length - 1 : 0)),
      ...reads.filter(isEarlier).map(({ page }) => page?.position ?? 0),
    ].reduce((highest, seq) => Math.max(highest, seq), 0);
    const sure = records.filter(({ seq }) => seq <= known);
    const possible = records.filter(({ value }) => hasBegun(callOf.get(value) ?? call));
    const [least, most] = [surelyKept(history, sure, call), maybeKept(history, possible, call)];
    const made = creations.filter((each) => each.outcome === "exists" && isEarlier(each));
    const tried = creations.filter((each) => each.outcome !== "quota_exceeded" && hasBegun(each));
    const bounds: Record<keyof typeof usage, [number, number]> = {
      appendedRecords: [sure.length, possible.length],
      appendedBytes: [bytesOf(sure), bytesOf(possible)],
      storedBytes: [bytesOf(least), bytesOf(most)],
      tags: [tagsOf(least), tagsOf(most)],
      books: [distinct(made, ({ book }) => book), distinct(tried, ({ book }) => book)],
      // The history does not show how many producers a client has.
      producers: [
        distinct(sure, ({ value }) => callOf.get(value)?.sender),
        appends.some(hasBegun) ? (quota.producers ?? Infinity) : 0,
      ],
    };
    for (const [field, [low, high]] of Object.entries(bounds)) {
      const given = usage[field as keyof typeof usage];
      if (!(given >= low && given <= high)) yield `${field} is ${given}, where the history has from ${low} to ${high}`;
    }
  }
}
