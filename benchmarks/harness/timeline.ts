import { setTimeout as sleep } from "node:timers/promises";

export const BUCKET_MS: number = 10;

export interface Offer {
  perSecond: number;
  /** How long the load runs before the event, and after its start. */
  beforeMs: number;
  afterMs: number;
  append(index: number): Promise<unknown>;
  event(): Promise<unknown>;
}

export interface Timeline {
  appends: number;
  /** The longest time without an acknowledgement, among those that end after the event starts. */
  longestGapMs: number;
  /** The longest time from when an append was due until its acknowledgement, likewise. */
  slowestMs: number;
  /** When the event started, from the start of the load. */
  eventAtMs: number;
  /** Acknowledgements in each `BUCKET_MS` from the start of the load. */
  acknowledged: number[];
}

/** Offers appends at a fixed rate, whether or not earlier ones are answered. Throws if any of them fails. */
export async function recordTimeline(offer: Offer): Promise<Timeline> {
  const { perSecond, beforeMs, afterMs } = offer;
  const timeline: Timeline = { appends: 0, longestGapMs: 0, slowestMs: 0, eventAtMs: Infinity, acknowledged: [] };
  const startMs = performance.now();
  const now = (): number => performance.now() - startMs;
  let lastMs = 0;
  let answered = 0;
  let isEventOver = false;
  let failure: { error: unknown } | undefined;
  const fail = (error: unknown): void => void (failure ??= { error });

  // One writer's appends are acknowledged in order, so their count tells which this is.
  function acknowledge(): void {
    const atMs = now();
    const dueMs = (1000 * answered++) / perSecond;
    if (atMs > timeline.eventAtMs) {
      timeline.longestGapMs = Math.max(timeline.longestGapMs, atMs - lastMs);
      timeline.slowestMs = Math.max(timeline.slowestMs, atMs - dueMs);
    }
    lastMs = atMs;
    const bucket = Math.floor(atMs / BUCKET_MS);
    while (timeline.acknowledged.length <= bucket) timeline.acknowledged.push(0);
    timeline.acknowledged[bucket]!++;
  }

  while (failure === undefined && !(isEventOver && now() > timeline.eventAtMs + afterMs)) {
    if (timeline.eventAtMs === Infinity && now() >= beforeMs) {
      timeline.eventAtMs = now();
      offer.event().then(() => (isEventOver = true), fail);
    }
    const due = (now() * perSecond) / 1000;
    while (timeline.appends < due) offer.append(timeline.appends++).then(acknowledge, fail);
    await sleep(1);
  }
  while (failure === undefined && answered < timeline.appends) await sleep(1);
  if (failure !== undefined) throw failure.error;
  return timeline;
}
