/*
 * Takes dead records out of a backup's packs, as storage does with its files. A pruned pack stands beside its original,
 * which restores to earlier times still need, until those times are dropped (`spans.ts`).
 */
import { setImmediate } from "node:timers/promises";
import { decodeHead, thinBatch } from "../log/batch.ts";
import type { LiveParts } from "../log/messages.ts";
import { ENTRY_SERIES } from "../log/ports.ts";
import type { BatchRange, LogState } from "../log/state.ts";
import type { Archive } from "./archive.ts";
import { type LogBackup, type Pack, stateOf } from "./manifest.ts";
import { PackBuilder, readPack } from "./packs.ts";

/** A pack is rewritten for its size once this share of it is dead. */
const DEAD_SHARE = 0.4;
const ASKED_BATCHES = 1024;
/** About what a metalog entry takes. */
const ENTRY_BYTES = 64;
/** Appends get a turn after this much work. */
const SLICE_BYTES = 128 * 1024;

export interface PruneSource {
  /** What lives in each batch, as of the seq `position`. */
  live(range: BatchRange): Promise<{ position: number; parts: (LiveParts | undefined)[] }>;
  /** A position of the metalog at or past all that `live` has gone by. */
  position(): Promise<number>;
}

interface Liveness {
  /** By segment and number. */
  parts: Map<number, Map<number, LiveParts>>;
  /** The seq as of which the rest is dead. */
  seq: number;
  bytes: number;
  /** Whether an erasure that the backup has not carried out may concern it. */
  isErased: boolean;
}

/** Goes through the packs that `backup` names, and rewrites those that an erasure concerns or that are mostly dead. */
export async function prunePacks(archive: Archive, log: number, backup: LogBackup, source: PruneSource): Promise<void> {
  const state = stateOf(backup);
  const erasedAt = state.erasure.seq > backup.erasedAt ? backup.erasedAt : Infinity;
  for (const pack of backup.packs.filter(({ until }) => until === undefined)) {
    const live = await measure(pack, state, erasedAt, source);
    const isWorthIt = live.isErased || live.bytes <= (1 - DEAD_SHARE) * pack.bytes!;
    if (!isWorthIt || live.bytes === pack.liveBytes) continue;
    const position = await source.position();
    const { builder, isThinner } = await thin(archive, pack, state, live);
    const uploaded = isThinner && builder.size > 0 ? [await archive.upload(builder)] : [];
    const outcome = isThinner
      ? [{ ...pack, until: position }, ...uploaded.map((each) => ({ ...each, from: position, liveBytes: live.bytes }))]
      : [{ ...pack, liveBytes: live.bytes }];
    await archive
      .commitLog(log, (now) => ({
        ...now,
        packs: now.packs.flatMap((each) => (each.name === pack.name ? outcome : each)),
      }))
      .finally(() => archive.abandoned(uploaded));
  }
}

async function measure(pack: Pack, state: LogState, erasedAt: number, source: PruneSource): Promise<Liveness> {
  const live: Liveness = { parts: new Map(), seq: 0, bytes: 0, isErased: false };
  for (const [series, first, end] of pack.ranges!) {
    if (series === ENTRY_SERIES) {
      live.bytes += ENTRY_BYTES * Math.max(end - Math.max(first, state.firstNeededEntry - 1), 0);
      continue;
    }
    if (state.isDropped(series)) {
      // The index no longer knows whose records those were.
      live.isErased ||= erasedAt < Infinity;
      continue;
    }
    const parts = live.parts.get(series) ?? new Map<number, LiveParts>();
    live.parts.set(series, parts);
    for (let from = first; from < end; from += ASKED_BATCHES) {
      const answer = await source.live({ segment: series, from, to: Math.min(from + ASKED_BATCHES, end) });
      live.seq = answer.position;
      for (const [at, part] of answer.parts.entries()) {
        // A later prune finds it, once the index has caught up.
        if (part === undefined) throw new Error(`batch ${from + at} of segment ${series} is not in the index now`);
        parts.set(from + at, part);
        live.bytes += part.bytes;
        live.isErased ||= part.erasedAt > erasedAt;
      }
    }
  }
  return live;
}

async function thin(
  archive: Archive,
  pack: Pack,
  state: LogState,
  live: Liveness,
): Promise<{ builder: PackBuilder; isThinner: boolean }> {
  const builder = new PackBuilder();
  let [sliceBytes, isThinner] = [0, false];
  for (const { series, number, bytes } of await readPack(archive.bucket, pack)) {
    const isGone = series === ENTRY_SERIES ? number < state.firstNeededEntry - 1 : state.isDropped(series);
    const part = live.parts.get(series)?.get(number);
    const kept = (part && thinBatch(bytes, decodeHead(bytes)!, part, live.seq)) ?? bytes;
    if (!isGone) builder.add({ series, number, bytes: kept });
    isThinner ||= isGone || kept !== bytes;
    if ((sliceBytes += bytes.length) < SLICE_BYTES) continue;
    sliceBytes = 0;
    await setImmediate();
  }
  return { builder, isThinner };
}
