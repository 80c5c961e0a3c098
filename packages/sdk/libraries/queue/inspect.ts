import type { Codec } from "../../index.ts";
import { batchesOf } from "./compactor.ts";
import type { QueueEngine } from "./engine.ts";
import { decodeBody } from "./message-bodies.ts";
import { arrivalOf, delayedTag } from "./records.ts";
import type { MessageSlot } from "./state.ts";

export interface Depth {
  /** Includes messages that wait behind an earlier one of their key. */
  ready: number;
  delayed: number;
  inFlight: number;
  dead: number;
}

export interface DeadLetter<Data> {
  id: number;
  key?: string;
  /** If the codec refuses the data, this is the data as it was stored. */
  data: Data;
  attempts: number;
  reason: string;
}

export async function depthOf(engine: QueueEngine): Promise<Depth> {
  const { log, backlog } = engine;
  await backlog.refreshAll();
  const { lanes } = backlog;
  if (lanes.some((lane) => backlog.hasUnread(lane)) || log.state.timers.size > 0) await log.tick();
  const { slots, timeMs } = log.state;
  const depth = { ready: 0, delayed: 0, inFlight: 0, dead: 0 };
  for (const { phase, untilMs } of slots.values()) {
    depth[phase !== "waiting" ? phase : untilMs > timeMs ? "delayed" : "ready"]++;
  }
  const unread = await countUnread(engine, lanes, timeMs);
  return { ...depth, ready: depth.ready + unread.ready, delayed: depth.delayed + unread.delayed };
}

/** Counts the pushes that no claim has admitted yet, as of the log time `timeMs`. */
async function countUnread(
  engine: QueueEngine,
  lanes: number[],
  timeMs: number,
): Promise<Pick<Depth, "ready" | "delayed">> {
  const unread = { ready: 0, delayed: 0 };
  const add = async (lane: number): Promise<void> => {
    const after = engine.log.state.cursors[lane]!;
    const count = await engine.backlog.count(lane, after);
    const delayed = count === 0 ? 0 : Math.min(await countDelayed(engine, lane, after, timeMs), count);
    unread.ready += count - delayed;
    unread.delayed += delayed;
  };
  await Promise.all(lanes.map(add));
  return unread;
}

async function countDelayed({ log }: QueueEngine, lane: number, after: number, timeMs: number): Promise<number> {
  const { book, signal } = log;
  let count = 0;
  for await (const { records } of book.pages({ tag: delayedTag(lane), after, onTrimmed: "skip", signal })) {
    count += records.filter((record) => arrivalOf(record)[3] > timeMs).length;
  }
  return count;
}

/** How many messages are ready or in flight. Unlike `depthOf` it writes nothing, and so goes by this machine's clock. */
export async function lagOf(engine: QueueEngine): Promise<number> {
  const { log, backlog } = engine;
  await backlog.refreshAll();
  const nowMs = Date.now();
  let lag = (await countUnread(engine, backlog.lanes, nowMs)).ready;
  for (const { phase, untilMs } of log.state.slots.values()) {
    if (phase === "inFlight" || (phase !== "dead" && untilMs <= nowMs)) lag++;
  }
  return lag;
}

/** Oldest first. */
export async function deadSlots({ log, backlog }: QueueEngine): Promise<MessageSlot[]> {
  await backlog.refresh();
  if (log.state.timers.size > 0) await log.tick();
  return [...log.state.slots.values()].filter(({ phase }) => phase === "dead").sort((a, b) => a.id - b.id);
}

export async function* deadLettersOf<Data>(
  engine: QueueEngine,
  codec: Codec<Data> | undefined,
): AsyncGenerator<DeadLetter<Data>, void> {
  for (const batch of batchesOf(await deadSlots(engine))) {
    const records = await engine.bodies.records(batch, false);
    for (const { id, key, attempts, reason, phase } of batch) {
      const record = records.get(id);
      if (record === undefined || phase !== "dead") continue;
      yield { id, ...(key !== null && { key }), data: leniently(record.data, codec), attempts, reason };
    }
  }
}

function leniently<Data>(data: unknown, codec: Codec<Data> | undefined): Data {
  try {
    return decodeBody(data, codec);
  } catch {
    return data as Data;
  }
}
