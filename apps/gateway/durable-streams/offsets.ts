/** Offsets and cursors, which are opaque to clients. An offset is a seq, zero-padded so that it sorts as text. */
import { invalid } from "../../../packages/wire/errors.ts";

const OFFSET_DIGITS = 16;
/** By the protocol, a cursor counts steps of 20 s since this day, plus up to an hour of jitter if it would repeat. */
const CURSOR_EPOCH_MS = Date.UTC(2024, 9, 9);
const CURSOR_STEP_MS = 20_000;
const MAX_SKIPPED_STEPS = 180;

/** Where a read begins: after a seq, at the oldest data kept, or at the present end. */
export type StartOffset = number | "oldest" | "now";

export function offsetOf(seq: number): string {
  return String(seq).padStart(OFFSET_DIGITS, "0");
}

export function parseOffset(field: string, text: string): StartOffset {
  if (text === "-1") return "oldest";
  if (text === "now") return "now";
  const seq = text.length === OFFSET_DIGITS && /^\d+$/.test(text) ? Number(text) : Number.NaN;
  if (!Number.isSafeInteger(seq)) throw invalid(field, "must be -1, now, or an offset that this server gave");
  return seq;
}

/** A cursor greater than the one that the client sent, so that no cache answers its next poll with this reply. */
export function cursorAfter(echoed: string | undefined): string {
  const present = Math.floor((Date.now() - CURSOR_EPOCH_MS) / CURSOR_STEP_MS);
  const last = /^\d{1,15}$/.test(echoed ?? "") ? Number(echoed) : -1;
  return String(last < present ? present : last + 1 + Math.floor(Math.random() * MAX_SKIPPED_STEPS));
}
