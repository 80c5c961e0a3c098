import { closeSync, existsSync, fsyncSync, mkdirSync, openSync, rmSync, writeFileSync } from "node:fs";
import { dirname } from "node:path";
import { crc32 } from "node:zlib";
import * as lmdb from "lmdb";
import { ByteReader } from "../../wire/bytes.ts";

/** With as few readers as we have, LMDB uses no more of a lock file than this. */
const LOCK_BYTES = 4096;

export type Lmdb = lmdb.RootDatabase<Uint8Array, Uint8Array>;

/** Opens or makes one LMDB file, set up so that an awaited write is durable and is not seen before. */
export function openLmdb(path: string, mapSize: number, readOnly: boolean = false): Lmdb {
  const isNew = !existsSync(path);
  // The lock file may be damaged. It is safe to replace, since the directory's lock keeps other readers out.
  rmSync(`${path}-lock`, { force: true });
  let database: Lmdb;
  try {
    // LMDB would map a sparse lock file, and die of SIGBUS on a full disk. Writing it out here throws instead.
    writeFileSync(`${path}-lock`, Buffer.alloc(LOCK_BYTES));
    database = lmdb.open({
      path,
      mapSize,
      readOnly,
      noSubdir: true,
      // So that a commit resolves only once it has been synced.
      overlappingSync: false,
      eventTurnBatching: false,
      encoding: "binary",
      keyEncoding: "binary",
    });
  } catch (error) {
    // A half-made file would make the next try fail too.
    if (isNew) removeLmdb(path);
    throw error;
  }
  // lmdb keeps every file that it opened, closed or not, in a map that it never reads. That leaks the file's last
  // writes, often a megabyte. The map is exported but undocumented, and no documented call removes a file from it.
  (lmdb as unknown as { allDbs?: Map<string, unknown> }).allDbs?.clear();
  if (isNew) syncDirectory(dirname(path));
  return database;
}

export function removeLmdb(path: string): void {
  for (const suffix of ["", "-lock"]) rmSync(path + suffix, { force: true });
}

/** Runs `write`'s puts and removes as one transaction, and resolves once LMDB has synced it to the disk. */
export async function commit(database: Lmdb, write: () => void): Promise<void> {
  try {
    await database.batch(write);
  } catch (error) {
    // The real cause is in a second rejected promise, which would end the process if nobody caught it.
    await (error as { commitError?: Promise<never> }).commitError;
    throw error;
  }
}

/** A file's name is durable only once its directory is synced, and LMDB never does that. */
export function syncDirectory(path: string): void {
  if (process.platform === "win32") return;
  const descriptor = openSync(path, "r");
  try {
    fsyncSync(descriptor);
  } finally {
    closeSync(descriptor);
  }
}

/** Makes a directory and its missing parents, durably. */
export function makeDirectory(path: string): void {
  if (existsSync(path)) return;
  makeDirectory(dirname(path));
  mkdirSync(path, { mode: 0o700, recursive: true });
  syncDirectory(dirname(path));
}

export function withChecksum(value: Uint8Array, seed: number = 0): Buffer {
  const stored = Buffer.allocUnsafe(4 + value.length);
  stored.writeUInt32LE(crc32(value, seed));
  stored.set(value, 4);
  return stored;
}

/** `undefined` if the checksum fails. */
export function withoutChecksum(stored: Uint8Array, seed: number = 0): Uint8Array | undefined {
  const value = stored.subarray(4);
  return stored.length >= 4 && new ByteReader(stored).u32() === crc32(value, seed) ? value : undefined;
}
