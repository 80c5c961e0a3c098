import { randomUUID } from "node:crypto";
import { crc32 } from "node:zlib";
import type { Bucket } from "../bucket/bucket.ts";
import { FORMAT } from "../log/entry.ts";
import {
  encodeManifest,
  ForeignBackup,
  type LogBackup,
  MANIFEST,
  type Manifest,
  type Pack,
  PACK_NAME,
  readManifest,
} from "./manifest.ts";
import { missingPack, PackBuilder, readPack } from "./packs.ts";

/** Someone else has changed the manifest, so this `Archive` is spent. */
export class Overtaken extends Error {}

/**
 * A backup, as one writer has opened it. Every change is a compare-and-set on the manifest, so of two writers that have
 * opened the same version only one can ever change it.
 */
export class Archive {
  readonly bucket: Bucket;
  /** As it is stored. It is replaced and never changed in place. */
  manifest: Manifest;
  version: string | undefined;
  /** Whether a failure since the last sweep may have left packs that the manifest does not name. */
  mayHaveStrays: boolean = false;
  private readonly writer: string | undefined;
  /** The packs that are being uploaded, or wait for a commit. */
  private readonly unlisted: Set<string> = new Set();
  /** The manifest of a commit whose answer was lost. */
  private inDoubt: Manifest | undefined;
  private size: { of: Manifest; bytes: number } | undefined;
  private commits: Promise<unknown> = Promise.resolve();

  private constructor(bucket: Bucket, writer: string | undefined, manifest: Manifest, version: string | undefined) {
    this.bucket = bucket;
    this.writer = writer;
    this.manifest = manifest;
    this.version = version;
  }

  /** Writes nothing. It fails unless the place is empty, holds a backup, or holds what an interrupted first one left. */
  static async open(bucket: Bucket, writer?: string): Promise<Archive> {
    const stored = await readManifest(bucket);
    if (stored !== undefined) return new Archive(bucket, writer, stored.manifest, stored.version);
    if (!(await bucket.list()).every((name) => PACK_NAME.test(name) || name === MANIFEST))
      throw new ForeignBackup(`${bucket.location} has other files, and is no backup. Use an empty folder or prefix.`);
    return new Archive(bucket, writer, { format: FORMAT, time: "", writer, logs: [] }, undefined);
  }

  get logs(): readonly LogBackup[] {
    return this.manifest.logs;
  }

  /** The size of its packs. Status asks often, so it is added up once for each manifest. */
  get bytes(): number {
    const { manifest } = this;
    if (this.size?.of !== manifest) {
      const packs = manifest.logs.flatMap((log) => log.packs);
      this.size = { of: manifest, bytes: packs.reduce((sum, { bytes = 0 }) => sum + bytes, 0) };
    }
    return this.size.bytes;
  }

  /** Fails unless every pack exists, since later ones are useless without the earlier. It lists what those of format 1 hold. */
  async check(): Promise<void> {
    const names = new Set(await this.bucket.list());
    for (const pack of this.logs.flatMap(({ packs }) => packs)) {
      if (!names.has(pack.name)) throw missingPack(this.bucket, pack);
      if (pack.ranges !== undefined) continue;
      const builder = new PackBuilder();
      for (const value of await readPack(this.bucket, pack)) builder.add(value);
      Object.assign(pack, { bytes: builder.size, ranges: builder.ranges });
    }
  }

  /** The pack counts once a commit names it. Until then, or until it is `abandoned`, no sweep takes it. */
  async upload({ bytes, ranges }: PackBuilder): Promise<Pack> {
    const name = `${Date.now()}-${randomUUID().slice(0, 13)}.pack`;
    this.unlisted.add(name);
    try {
      await this.bucket.put(name, bytes);
    } catch (error) {
      this.abandoned([{ name }]);
      throw error;
    }
    return { name, crc32: crc32(bytes), bytes: bytes.length, ranges };
  }

  abandoned(packs: Pick<Pack, "name">[]): void {
    for (const { name } of packs) if (this.unlisted.delete(name)) this.mayHaveStrays = true;
  }

  /** Stores a manifest with the logs that `change` gives, and then deletes the packs that this one no longer names. */
  async commit(change: (logs: readonly LogBackup[]) => LogBackup[] = (logs) => [...logs]): Promise<void> {
    const dropped = await this.inTurn(async () => {
      const before = this.packNames();
      const manifest = { format: FORMAT, time: new Date().toISOString(), writer: this.writer, logs: change(this.logs) };
      this.inDoubt = manifest;
      const version = await this.bucket.replace(MANIFEST, encodeManifest(manifest), this.version);
      if (version === undefined) await this.resolveDoubt();
      else [this.manifest, this.version, this.inDoubt] = [manifest, version, undefined];
      if (this.manifest !== manifest) throw this.overtaken();
      const after = this.packNames();
      for (const name of after) this.unlisted.delete(name);
      return [...before].filter((name) => !after.has(name));
    });
    await this.delete(dropped);
  }

  commitLog(log: number, change: (backup: LogBackup) => LogBackup): Promise<void> {
    return this.commit((logs) => logs.with(log, change(logs[log]!)));
  }

  /** Makes sure that `manifest` is what is stored, after a commit that failed. */
  settle(): Promise<void> {
    return this.inTurn(async () => {});
  }

  /**
   * Deletes the packs that crashes and failures have left. The list comes before a commit, so another writer that has
   * uploaded one of them can no longer commit it.
   */
  async sweep(): Promise<void> {
    const listed = await this.bucket.list();
    await this.commit();
    const named = this.packNames();
    const strays = listed.filter((name) => PACK_NAME.test(name) && !named.has(name) && !this.unlisted.has(name));
    this.mayHaveStrays = false;
    await this.delete(strays);
  }

  private async delete(names: string[]): Promise<void> {
    try {
      for (const name of names) await this.bucket.delete(name);
    } catch (error) {
      this.mayHaveStrays = true;
      throw error;
    }
  }

  private inTurn<Value>(work: () => Promise<Value>): Promise<Value> {
    const done = this.commits.then(() => this.resolveDoubt()).then(work);
    this.commits = done.catch(() => {});
    return done;
  }

  private async resolveDoubt(): Promise<void> {
    if (this.inDoubt === undefined) return;
    const stored = await this.bucket.get(MANIFEST);
    if (stored !== undefined && Buffer.compare(stored.bytes, encodeManifest(this.inDoubt)) === 0)
      [this.manifest, this.version] = [this.inDoubt, stored.version];
    else if (stored?.version !== this.version) throw this.overtaken();
    this.inDoubt = undefined;
  }

  private overtaken(): Overtaken {
    return new Overtaken(`another server or command is writing ${this.bucket.location}.`);
  }

  private packNames(): Set<string> {
    return new Set(this.logs.flatMap(({ packs }) => packs.map(({ name }) => name)));
  }
}
