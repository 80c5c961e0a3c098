/** What the SDK's telemetry and the servers' have in common. */

/** The instrumentation scope, and `messaging.system`. */
export const SCOPE: string = "weftlog";

/** The header of a record or a request that holds a W3C trace context. */
export const TRACEPARENT: string = "traceparent";

/** The most traces that one frame takes through the servers. */
export const MAX_FRAME_TRACES: number = 16;

export const SECONDS_BUCKETS: readonly number[] = [
  0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30,
];

export interface TraceContext {
  traceId: string;
  spanId: string;
  traceFlags: number;
}

/** A later version may add fields. No id is all zeros. */
const TRACEPARENT_FORM = /^(?!ff|00-.{53})[\da-f]{2}-(?!0{32})([\da-f]{32})-(?!0{16})([\da-f]{16})-([\da-f]{2})(?:-|$)/;
const MAX_DRIFT_MS = 5;

export function isSampled({ traceFlags }: TraceContext): boolean {
  return (traceFlags & 1) === 1;
}

export function formatTraceparent(context: TraceContext): string {
  return `00-${context.traceId}-${context.spanId}-${isSampled(context) ? "01" : "00"}`;
}

/** As W3C asks, a bad one is ignored. */
export function parseTraceparent(text: string | undefined): (TraceContext & { isRemote: true }) | undefined {
  const match = text === undefined ? null : TRACEPARENT_FORM.exec(text);
  if (match === null) return undefined;
  return { traceId: match[1]!, spanId: match[2]!, traceFlags: Number.parseInt(match[3]!, 16), isRemote: true };
}

let originMs = performance.timeOrigin;

/** The wall time of a reading of `performance.now()`. `Date.now()` alone is too coarse for stages under a millisecond. */
export function wallMsOf(monotonicMs: number): number {
  const origin = Date.now() - performance.now();
  if (Math.abs(origin - originMs) > MAX_DRIFT_MS) originMs = origin;
  return originMs + monotonicMs;
}
