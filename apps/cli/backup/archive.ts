/*
 * A backup is a folder:
 *
 *   backup.json      the manifest. It is replaced last, so an interrupted backup leaves the previous one intact.
 *   NNNNNNNN.pack    values of one log, each as: varint series, varint number, blob. Series 0 holds the metalog's
 *                    entries, and any other series the batches of the segment with that id.
 *
 * Packs never change. If two values have the same series and number, the later one counts.
 */
import { existsSync, readdirSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { crc32 } from "node:zlib";
import { writeDurably } from "../../../packages/log/disk/data-directory.ts";
import { syncDirectory } from "../../../packages/log/disk/lmdb.ts";
import { FORMAT } from "../../../packages/log/entry.ts";
import { LogState } from "../../../packages/log/state.ts";
import { ByteReader, ByteWriter } from "../../../packages/wire/bytes.ts";
import { CommandFailure } from "../terminal/failure.ts";

const MANIFEST = "backup.json";
const PACK_NAME = /^\d{8}\.pack$/;
const PACK_BYTES = 32 * 1024 * 1024;

export interface PackFile {
  name: string;
  crc32: number;
}

export interface LogBackup {
  /** The metalog's state at the time of the backup, deflated. It names every entry and batch that a restore needs. */
  state: string;
  packs: PackFile[];
}

export interface BackupManifest {
  format: number;
  time: string;
  logs: LogBackup[];
}

export interface PackValue {
  series: number;
  number: number;
  bytes: Uint8Array;
}

export function logStateOf({ state }: Pick<LogBackup, "state">): LogState {
  return LogState.decode(LogState.inflate(state));
}

export function readManifest(folder: string): BackupManifest | undefined {
  const path = join(folder, MANIFEST);
  if (!existsSync(path)) return undefined;
  const text = readFileSync(path, "utf8");
  let manifest: BackupManifest;
  try {
    manifest = JSON.parse(text) as BackupManifest;
    const isSound = (log: LogBackup): boolean =>
      logStateOf(log).position > 0 && log.packs.every(({ name }) => PACK_NAME.test(name));
    if (!(manifest.format > FORMAT) && (manifest.logs.length === 0 || !manifest.logs.every(isSound)))
      throw new Error("unsound");
  } catch {
    throw new CommandFailure(`${path} is damaged.`);
  }
  if (manifest.format > FORMAT) {
    throw new CommandFailure(
      `${folder} is a backup in format ${manifest.format}, and this version reads up to ${FORMAT}. Upgrade Weftlog.`,
    );
  }
  return manifest;
}

/** Writes the manifest, and then deletes the packs that it does not name: pruned ones and an interrupted backup's. */
export function writeManifest(folder: string, logs: LogBackup[]): void {
  syncDirectory(folder);
  writeDurably(join(folder, MANIFEST), `${JSON.stringify({ format: FORMAT, time: new Date().toISOString(), logs })}\n`);
  const named = new Set(logs.flatMap(({ packs }) => packs.map(({ name }) => name)));
  for (const name of packNames(folder)) if (!named.has(name)) rmSync(join(folder, name));
}

/** Throws unless the folder is empty, holds a backup, or holds only what an interrupted first backup left. */
export function checkBackupFolder(folder: string): void {
  const isOurs = (name: string): boolean => PACK_NAME.test(name) || name.startsWith(MANIFEST) || name === "lock";
  if (readManifest(folder) !== undefined || readdirSync(folder).every(isOurs)) return;
  throw new CommandFailure(`${folder} has other files, and is no backup. Use an empty folder.`);
}

export function* readPack(folder: string, pack: PackFile): Generator<PackValue> {
  const path = join(folder, pack.name);
  if (!existsSync(path)) throw new CommandFailure(`${path} is missing from the backup.`);
  const bytes = readFileSync(path);
  if (crc32(bytes) !== pack.crc32) throw new CommandFailure(`${path} is damaged: it fails its checksum.`);
  for (const reader = new ByteReader(bytes); !reader.done;) {
    yield { series: reader.varint(), number: reader.varint(), bytes: reader.blob() };
  }
}

/** Writes values into new pack files, and adds each finished file to `packs`. */
export class PackWriter {
  bytes: number = 0;
  private readonly folder: string;
  private readonly packs: PackFile[];
  private readonly out: ByteWriter = new ByteWriter();

  constructor(folder: string, packs: PackFile[]) {
    this.folder = folder;
    this.packs = packs;
  }

  add({ series, number, bytes }: PackValue): void {
    this.out.varint(series);
    this.out.varint(number);
    this.out.blob(bytes);
    this.bytes += bytes.length;
    if (this.out.length >= PACK_BYTES) this.flush();
  }

  flush(): void {
    if (this.out.length === 0) return;
    const last = Number.parseInt(packNames(this.folder).sort().at(-1) ?? "0", 10);
    const name = `${String(last + 1).padStart(8, "0")}.pack`;
    writeFileSync(join(this.folder, name), this.out.view(), { mode: 0o600, flush: true });
    this.packs.push({ name, crc32: crc32(this.out.view()) });
    this.out.length = 0;
  }
}

function packNames(folder: string): string[] {
  return readdirSync(folder).filter((name) => PACK_NAME.test(name));
}
