let last = { ms: NaN, text: "" };

/**
 * RFC 3339. The last one is kept, since it is slow to make and all the appends that one cut orders have the same time.
 */
export function timeText(ms: number): string {
  if (ms !== last.ms) last = { ms, text: new Date(ms).toISOString() };
  return last.text;
}
