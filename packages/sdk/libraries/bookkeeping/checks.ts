import { checkInteger, invalid, MAX_TIMER_MS, tooLarge, utf8 } from "../../internal.ts";

export function checkDuration(field: string, ms: number | undefined, least: number): void {
  checkInteger(field, ms, least);
  if (ms !== undefined && ms > MAX_TIMER_MS) throw invalid(field, `must be at most ${MAX_TIMER_MS}`);
}

/** Checks a text's size in UTF-8. A UTF-16 unit takes at most three bytes, so a short text need not be encoded. */
export function checkBytes(field: string, text: string, maxBytes: number): void {
  if (text.length * 3 > maxBytes && utf8(text).length > maxBytes) throw tooLarge(field, maxBytes, "bytes");
}
