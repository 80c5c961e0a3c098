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
  const { slots, cursors, timeMs } = log.state;
  const depth = { ready: 0, delayed: 0, inFlight: 0, dead: 0 };
  for (const { phase, untilMs } of slots.values()) {
    depth[phase !== "waiting" ? phase : untilMs > timeMs ? "delayed" : "ready"]++;
  }
  const addBacklog = async (lane: number): Promise<void> => {
    const after = cursors[lane]!;
    const count = await backlog.count(lane, after);
    const delayed = count === 0 ? 0 : Math.min(await countDelayed(engine, lane, after, timeMs), count);
    depth.ready += count - delayed;
    depth.delayed += delayed;
  };
  await Promise.all(lanes.map(addBacklog));
  return depth;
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
  const countUnread = async (lane: number): Promise<number> => {
    const after = log.state.cursors[lane]!;
    const count = await backlog.count(lane, after);
    return count === 0 ? 0 : Math.max(count - (await countDelayed(engine, lane, after, nowMs)), 0);
  };
  let lag = (await Promise.all(backlog.lanes.map(countUnread))).reduce((sum, count) => sum + count, 0);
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
