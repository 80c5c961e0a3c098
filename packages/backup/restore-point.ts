/** Reads a backup as of one moment. Its server may go on writing it meanwhile. */
import type { Bucket } from "../bucket/bucket.ts";
import { decodeEntry, hashEntry } from "../log/entry.ts";
import { ENTRY_SERIES } from "../log/ports.ts";
import type { LogState } from "../log/state.ts";
import {
  DamagedBackup,
  holdsAt,
  MANIFEST,
  type Manifest,
  type Pack,
  readManifest,
  restorableFrom,
  stateOf,
} from "./manifest.ts";
import { type PackValue, readPack } from "./packs.ts";

/** By series: the next number that is wanted, and the end of those. */
type Wanted = Map<number, { next: number; end: number }>;

export class BackupReader {
  private readonly bucket: Bucket;
  private manifest: Manifest;

  private constructor(bucket: Bucket, manifest: Manifest) {
    this.bucket = bucket;
    this.manifest = manifest;
  }

  static async open(bucket: Bucket): Promise<BackupReader> {
    const { manifest } = (await readManifest(bucket)) ?? {};
    if (manifest === undefined) throw new Error(`${bucket.location} is no backup: it has no ${MANIFEST}.`);
    if (manifest.logs.length === 0)
      throw new Error(`${bucket.location} has no backup yet: its first copy did not end.`);
    return new BackupReader(bucket, manifest);
  }

  /** The latest state of each log, or the last that the backup has from this time or before. */
  async statesAt(untilMs?: number): Promise<LogState[]> {
    const { logs } = this.manifest;
    if (untilMs === undefined) return logs.map(stateOf);
    if (untilMs < restorableFrom(logs)) {
      const earliest = new Date(restorableFrom(logs)).toISOString();
      throw new Error(`${this.bucket.location} goes back only to ${earliest}. Give --until that time or a later one.`);
    }
    const states = [await this.stateAt(0, untilMs)];
    while (states.length < Math.min(states[0]!.logs.length, logs.length))
      states.push(await this.stateAt(states.length, untilMs));
    return states;
  }

  /** The times before and after this one between which some log cannot be restored, if there are any. */
  gapAt(untilMs: number): [number, number] | undefined {
    for (const { spans } of this.manifest.logs) {
      const at = spans.findIndex(({ start }) => start.time > untilMs);
      if (at < 1) continue;
      const [{ end }, { start }] = [spans[at - 1]!, spans[at]!];
      if (end.time < untilMs && start.position > end.position + 1) return [end.time, start.time];
    }
    return undefined;
  }

  /** All that a log needs in this state, a pack at a time. */
  valuesAt(log: number, state: LogState): AsyncGenerator<PackValue[], void> {
    const wanted: Wanted = new Map(
      [...state.segments.values()].map(({ id, batches }) => [id, { next: 0, end: batches }]),
    );
    wanted.set(ENTRY_SERIES, { next: state.firstNeededEntry - 1, end: state.position });
    return this.read(log, state.position, wanted, (pack) => holdsAt(pack, state.position));
  }

  private async stateAt(log: number, untilMs: number): Promise<LogState> {
    const { spans } = this.manifest.logs[log]!;
    const span = spans.findLast(({ start }) => start.time <= untilMs) ?? spans[0]!;
    const state = stateOf(span);
    const wanted: Wanted = new Map([[ENTRY_SERIES, { next: state.position, end: span.end.position }]]);
    for await (const values of this.read(log, state.position, wanted, () => true)) {
      for (const { bytes } of values) {
        const entry = decodeEntry(bytes);
        if (typeof entry === "object" && entry.time > untilMs) return state;
        if (typeof entry === "object" && entry.previous === state.hash) state.apply(entry, hashEntry(bytes));
        else state.pass(hashEntry(bytes));
      }
    }
    return state;
  }

  private async *read(
    log: number,
    position: number,
    wanted: Wanted,
    holds: (pack: Pack) => boolean,
  ): AsyncGenerator<PackValue[], void> {
    const isWanted = (series: number, from: number, to: number): boolean => {
      const { next = 0, end = 0 } = wanted.get(series) ?? {};
      return next < end && from <= next && next < to;
    };
    for (let packs = this.manifest.logs[log]!.packs, at = 0; at < packs.length; at++) {
      const pack = packs[at]!;
      if (!holds(pack) || pack.ranges?.some((range) => isWanted(...range)) === false) continue;
      const found = await readPack(this.bucket, pack).catch((error: unknown) =>
        this.reload(error, log, position, pack),
      );
      if (found === undefined) [packs, at] = [this.manifest.logs[log]!.packs, -1];
      const values: PackValue[] = [];
      for (const value of found ?? []) {
        if (!isWanted(value.series, value.number, value.number + 1)) continue;
        wanted.get(value.series)!.next++;
        values.push(value);
      }
      yield values;
    }
    for (const [series, { next, end }] of wanted) {
      if (next < end)
        throw new DamagedBackup(`${this.bucket.location} is incomplete: it lacks value ${next} of series ${series}.`);
    }
  }

  /** A pack that is missing may only have been merged into another. Otherwise this throws. */
  private async reload(error: unknown, log: number, position: number, { name }: Pack): Promise<undefined> {
    const { manifest } = (error instanceof DamagedBackup && (await readManifest(this.bucket))) || {};
    const backup = manifest?.logs[log];
    if (backup === undefined || backup.packs.some((pack) => pack.name === name)) throw error;
    if (position < backup.spans[0]!.start.position)
      throw new Error(`${this.bucket.location} dropped that time while it was being restored. Restore a later one.`);
    this.manifest = manifest!;
  }
}
