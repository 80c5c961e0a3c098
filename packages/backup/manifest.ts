/*
 * A backup is a set of objects in a bucket:
 *
 *   backup.json   the manifest. It is replaced last and atomically, so a backup that is cut short stays whole.
 *   NAME.pack     values of one log, each as: varint series, varint number, blob. Series 0 holds the metalog's entries,
 *                 and any other series the batches of the segment with that id. A pack never changes.
 *
 * Positions in the manifest are those of metalog entries. A restore to one takes the packs that hold at it, in the
 * manifest's order, in which each series' numbers rise.
 */
import { crc32 } from "node:zlib";
import type { Bucket } from "../bucket/bucket.ts";
import { FORMAT } from "../log/entry.ts";
import { LogState } from "../log/state.ts";
import { textOf } from "../wire/bytes.ts";

export const MANIFEST: string = "backup.json";
export const PACK_NAME: RegExp = /^[\da-f-]+\.pack$/;

/** The numbers of one series from `from` up to, but not including, `to`. */
export type ValueRange = [series: number, from: number, to: number];

export interface Pack {
  name: string;
  crc32: number;
  /** Format 1 had neither of these two. */
  bytes?: number;
  ranges?: ValueRange[];
  /** A pack that was pruned holds `from` the position by which what it lacks was dead, and its original `until` that. */
  from?: number | undefined;
  until?: number;
  /** The size of its live parts, by the index, when a prune last went through it. */
  liveBytes?: number;
}

export interface Moment {
  position: number;
  time: number;
}

/** A run of positions to each of which the log can be restored. Between two spans, reclaim may have outrun the copy. */
export interface Span {
  /** The metalog's state at `start`, deflated. */
  state: string;
  start: Moment;
  end: Moment;
  /** When the spans before this one are dropped, and with them the originals of the packs that were pruned before it. */
  dropsEarlierAt?: number | undefined;
  /** The time of the first deletion that only those originals still have. */
  deletedSince?: number | undefined;
}

export interface LogBackup {
  /** The metalog's latest state, deflated. It names every entry and batch that a restore to it needs. */
  state: string;
  packs: Pack[];
  /** Oldest first. The last ends at `state`. */
  spans: Span[];
  /** The seq of the last erasure for which the packs were pruned. */
  erasedAt: number;
}

export interface Manifest {
  format: number;
  time: string;
  /** The id of the data directory whose server wrote it last. Absent if `weftlog backup` did. */
  writer?: string | undefined;
  /** Empty until the first copy is complete. */
  logs: LogBackup[];
}

/** An object is missing, or is not what was written. */
export class DamagedBackup extends Error {}

/** The place holds something that this server must not write over. */
export class ForeignBackup extends Error {}

export function stateOf({ state }: { state: string }): LogState {
  return LogState.decode(LogState.inflate(state));
}

export function spanAt(state: LogState): Span {
  const moment = { position: state.position, time: state.time };
  return { state: state.deflate(), start: moment, end: moment };
}

export function holdsAt({ from = 0, until = Infinity }: Pack, position: number): boolean {
  return from <= position && position < until;
}

/** The earliest time to which all logs can be restored. A log that is kept from its start did not exist before that. */
export function restorableFrom(logs: LogBackup[]): number {
  return Math.max(
    ...logs.map(({ spans: [first] }, log) => (log > 0 && first!.start.position === 1 ? 0 : first!.start.time)),
  );
}

export function pathOf({ location }: Bucket, name: string): string {
  return `${location.replace(/[/\\]+$/, "")}/${name}`;
}

export async function readManifest(bucket: Bucket): Promise<{ manifest: Manifest; version: string } | undefined> {
  const stored = await bucket.get(MANIFEST);
  if (stored === undefined) return undefined;
  let manifest: Manifest;
  try {
    manifest = JSON.parse(textOf(stored.bytes)) as Manifest;
    if (!(manifest.format > FORMAT)) manifest = checked(manifest);
  } catch {
    throw new DamagedBackup(`${pathOf(bucket, MANIFEST)} is damaged.`);
  }
  if (manifest.format <= FORMAT) return { manifest, version: stored.version };
  throw new ForeignBackup(
    `${bucket.location} is a backup in format ${manifest.format}, and this version reads up to ${FORMAT}. Upgrade Weftlog.`,
  );
}

/** With a checksum, since a changed digit could otherwise select the wrong packs. */
export function encodeManifest(manifest: Manifest): Uint8Array {
  const text = JSON.stringify(manifest);
  return Buffer.from(`${text.slice(0, -1)},"crc32":${crc32(text)}}\n`);
}

/** Throws if it is unsound. A log of format 1 has one span, of its one state. */
function checked({ crc32: checksum, ...manifest }: Manifest & { crc32?: number }): Manifest {
  const isIntact = manifest.format === 1 || checksum === crc32(JSON.stringify(manifest));
  const isSound = (log: LogBackup): boolean =>
    stateOf(log).position > 0 && log.packs.every(({ name }) => PACK_NAME.test(name));
  if (!isIntact || !manifest.logs.every(isSound)) throw new Error("unsound");
  if (manifest.format > 1) return manifest;
  return { ...manifest, logs: manifest.logs.map((log) => ({ ...log, spans: [spanAt(stateOf(log))], erasedAt: 0 })) };
}
