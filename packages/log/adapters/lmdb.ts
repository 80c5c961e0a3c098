import { closeSync, existsSync, fsyncSync, mkdirSync, openSync } from "node:fs";
import { dirname } from "node:path";
import { open, type RootDatabase } from "lmdb";

export type Lmdb = RootDatabase<Uint8Array, Uint8Array>;

/** Opens or makes one LMDB file, set up so that an awaited write is durable and is not seen before. */
export function openLmdb(path: string, mapSize: number): Lmdb {
  const isNew = !existsSync(path);
  const database: Lmdb = open({
    path,
    mapSize,
    noSubdir: true,
    overlappingSync: false,
    eventTurnBatching: false,
    encoding: "binary",
    keyEncoding: "binary",
  });
  if (isNew) syncDirectory(dirname(path));
  return database;
}

/** Runs `write`'s puts and removes as one durable transaction. */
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
