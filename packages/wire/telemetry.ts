/** W3C trace contexts, as they travel in the headers of records and requests and beside a frame. */

/** The header of a record or a request that holds a W3C trace context. */
export const TRACEPARENT: string = "traceparent";

/** The most traces that one frame takes through the servers. */
export const MAX_FRAME_TRACES: number = 16;

export interface TraceContext {
  traceId: string;
  spanId: string;
  traceFlags: number;
}

/** Versions after 00 may add fields. Version ff, and ids of all zeros, are invalid. */
const TRACEPARENT_FORM = /^(?!ff|00-.{53})[\da-f]{2}-(?!0{32})([\da-f]{32})-(?!0{16})([\da-f]{16})-([\da-f]{2})(?:-|$)/;

export function isSampled({ traceFlags }: TraceContext): boolean {
  return (traceFlags & 1) === 1;
}

export function formatTraceparent(context: TraceContext): string {
  return `00-${context.traceId}-${context.spanId}-${isSampled(context) ? "01" : "00"}`;
}

/** Returns `undefined` for a malformed header, which the W3C specification says to ignore. */
export function parseTraceparent(text: string | undefined): (TraceContext & { isRemote: true }) | undefined {
  const match = text === undefined ? null : TRACEPARENT_FORM.exec(text);
  if (match === null) return undefined;
  return { traceId: match[1]!, spanId: match[2]!, traceFlags: Number.parseInt(match[3]!, 16), isRemote: true };
}
