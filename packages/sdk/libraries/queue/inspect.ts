/** A queue's depth and age. */
import type { Health } from "../membership/health.ts";
import { arrivalOf, delayedTag, pushTag } from "./core/records.ts";
import type { MessageSlot } from "./core/state.ts";
import type { QueueEngine } from "./engine/engine.ts";

export interface Depth {
  /** Includes messages that wait behind an earlier one of their key. */
  ready: number;
  delayed: number;
  inFlight: number;
  dead: number;
}

export interface QueueDescription extends Depth {
  name: string;
  /**
   * The age of the oldest message that is ready, in flight or waiting for a retry. It counts from the push, from the end
   * of the push's delay, or from a redrive. Absent if there is no such message.
   */
  oldestAgeMs?: number;
  partitions: number;
  /** May be `Infinity`. */
  maxAttempts: number;
  visibilityMs: number;
}

/** A depth as it is added up. `oldestMs` is the earliest time from which a message's age counts. */
interface Survey extends Depth {
  oldestMs: number;
}

/** Five minutes with the default lease. */
const HUNG_JOB_STALLS = 10;

export async function depthOf(engine: QueueEngine, signal?: AbortSignal): Promise<Depth> {
  const { log, backlog } = engine;
  await backlog.refreshAll();
  if (backlog.lanes.some((lane) => backlog.hasUnread(lane)) || log.state.timers.size > 0) await log.tick();
  const { ready, delayed, inFlight, dead } = await surveyAt(engine, log.state.timeMs, false, signal);
  return { ready, delayed, inFlight, dead };
}

/** Unlike `depthOf` it writes nothing, and so goes by an estimate of the log's time. */
export async function descriptionOf(
  engine: QueueEngine,
  name: string,
  signal?: AbortSignal,
): Promise<QueueDescription> {
  const { log, backlog } = engine;
  await backlog.refreshAll();
  const { nowMs } = log;
  const { oldestMs, ...depth } = await surveyAt(engine, nowMs, true, signal);
  const age = oldestMs < Infinity && { oldestAgeMs: Math.max(nowMs - oldestMs, 0) };
  const { partitions, maxAttempts, visibilityMs } = log.settings;
  return { name, ...depth, ...age, partitions, maxAttempts: maxAttempts || Infinity, visibilityMs };
}

/**
 * How many messages are ready or in flight. It writes nothing. A job may rightly take long, so the queue is stalled only
 * if others wait and none has been claimed for `stallMs`, or once a job has run for several times as long.
 */
export async function lagOf(engine: QueueEngine, stallMs: number): Promise<{ lag: number; health: Health }> {
  await engine.backlog.refreshAll();
  const { state, book, nowMs, signal } = engine.log;
  const { ready, inFlight } = await surveyAt(engine, nowMs, false);
  const lag = ready + inFlight;
  let [firstClaim, lastClaim] = [Infinity, 1];
  for (const slot of state.slots.values()) {
    lastClaim = Math.max(lastClaim, slot.claim);
    if (slot.claim > 0 && standingAt(slot, nowMs) === "inFlight") firstClaim = Math.min(firstClaim, slot.claim);
  }
  if (firstClaim === Infinity) return { lag, health: "working" };
  const ageOf = async (claim: number): Promise<number> => {
    // Once the claim's entry is trimmed, this is the time of the oldest record kept, which is later.
    const { times } = await book.count({ cursors: [claim - 1], limit: 1, signal });
    return nowMs - (times![0] || nowMs);
  };
  const longestMs = await ageOf(firstClaim);
  const isBlocked = ready > 0 && longestMs > stallMs && (await ageOf(lastClaim)) > stallMs;
  return { lag, health: isBlocked || longestMs > HUNG_JOB_STALLS * stallMs ? "stalled" : "working" };
}

/** What the message would count as after an entry with the log time `timeMs`. */
export function standingAt({ phase, untilMs, isLast, holder }: MessageSlot, timeMs: number): keyof Depth {
  if (phase === "dead" || phase === "ready") return phase;
  if (untilMs > timeMs) return phase === "inFlight" ? phase : "delayed";
  return phase === "inFlight" && isLast && holder !== "quarantine" ? "dead" : "ready";
}

async function surveyAt(engine: QueueEngine, timeMs: number, needsAge: boolean, asking?: AbortSignal): Promise<Survey> {
  const survey = { ready: 0, delayed: 0, inFlight: 0, dead: 0, oldestMs: Infinity };
  for (const slot of engine.log.state.slots.values()) {
    const standing = standingAt(slot, timeMs);
    survey[standing]++;
    if (standing !== "dead" && slot.readyAtMs <= timeMs) survey.oldestMs = Math.min(survey.oldestMs, slot.readyAtMs);
  }
  await Promise.all(engine.backlog.lanes.map((lane) => addUnread(survey, engine, lane, timeMs, needsAge, asking)));
  return survey;
}

/** Adds a lane's pushes that no claim has admitted yet. It reads all the delayed ones, unless `asking` aborts. */
async function addUnread(
  survey: Survey,
  { log, backlog }: QueueEngine,
  lane: number,
  timeMs: number,
  needsAge: boolean,
  asking: AbortSignal | undefined,
): Promise<void> {
  const { book, signal } = log;
  const after = log.state.cursors[lane]!;
  const count = await backlog.count(lane, after);
  if (count === 0) return;
  let [withDelay, notDue] = [0, 0];
  for await (const record of book.read({ tag: delayedTag(lane), after, onTrimmed: "skip", signal })) {
    asking?.throwIfAborted();
    const dueMs = arrivalOf(record)[3];
    withDelay++;
    if (dueMs > timeMs) notDue++;
    else survey.oldestMs = Math.min(survey.oldestMs, dueMs);
  }
  survey.delayed += Math.min(notDue, count);
  survey.ready += count - Math.min(notDue, count);
  if (!needsAge || withDelay >= count) return;
  for await (const record of book.read({
    tag: pushTag(lane),
    after,
    limit: withDelay + 1,
    onTrimmed: "skip",
    signal,
  })) {
    asking?.throwIfAborted();
    if (arrivalOf(record)[3] > 0) continue;
    survey.oldestMs = Math.min(survey.oldestMs, Date.parse(record.time));
    return;
  }
}
