/** Which of a book's records a view shows, as its address says. */
import { invalid } from "../../../packages/wire/errors.ts";
import type { Start } from "./records.ts";

const TIME = /^(\d{4}-\d\d-\d\d)(?:[T ](\d\d:\d\d)(?::(\d\d)(?:\.(\d{1,3})\d*)?)?)? ?(Z|UTC|[+-]\d\d:\d\d)?$/i;

/** The user chooses `from`, a seq or a time, and `order`. Paging adds `before` or `after`. */
export function startOf(query: URLSearchParams): Start | undefined {
  const [before, after, from] = ["before", "after", "from"].map((name) => query.get(name)?.trim());
  const isNewestFirst = query.get("order") !== "oldest";
  if (before) return { before: seqOf(before) };
  if (after) return { after: seqOf(after) };
  if (!from) return isNewestFirst ? undefined : { after: 0 };
  if (/^\d+$/.test(from)) return isNewestFirst ? { before: seqOf(from) + 1 } : { after: Math.max(seqOf(from) - 1, 0) };
  const [firstMs, lastMs] = spanOf(from);
  return isNewestFirst ? { until: new Date(lastMs).toISOString() } : { since: new Date(firstMs).toISOString() };
}

export function seqOf(text: string): number {
  if (!/^\d+$/.test(text) || !Number.isSafeInteger(Number(text) + 1)) throw invalid("a seq", "must be a whole number");
  return Number(text);
}

/** The first and last millisecond of the day, minute or second that a time names. Without a zone it is in UTC. */
function spanOf(text: string): [number, number] {
  const [, day = "", minute, second, fraction, zone = "Z"] = TIME.exec(text) ?? [];
  const local = `${day}T${minute ?? "00:00"}:${second ?? "00"}.${(fraction ?? "").padEnd(3, "0")}`;
  const firstMs = Date.parse(local + (/^[+-]/.test(zone) ? zone : "Z"));
  // `Date` would take 30 February for a day in March.
  if (Number.isNaN(firstMs) || !new Date(`${local}Z`).toISOString().startsWith(day))
    throw invalid("the start", "must be a seq, or a time such as 2030-01-31 12:00");
  const lengthMs = fraction ? 1 : second ? 1000 : minute ? 60_000 : 86_400_000;
  return [firstMs, firstMs + lengthMs - 1];
}
