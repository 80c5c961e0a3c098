import { randomBytes } from "node:crypto";
import { existsSync, readdirSync, readFileSync, renameSync, writeFileSync } from "node:fs";
import { dirname, join, resolve } from "node:path";
import { FORMAT } from "../entry.ts";
import { lockDirectory } from "./directory-lock.ts";
import { makeDirectory, syncDirectory } from "./lmdb.ts";

const IDENTITY_FILE = "weftlog.json";
/** Present while a restore is filling the directory. */
export const RESTORING_FILE: string = "restoring";

/** The kind of server that a directory is for. Their files differ in meaning, so no kind can use another's. */
export type DirectoryKind = "embedded" | "cluster" | "gateway" | "storage" | "orderer";

interface Identity {
  format: number;
  kind: DirectoryKind;
  id: string;
}

export interface DataDirectory {
  path: string;
  /** Chosen when the directory is made. It is a storage server's id, so an empty disk makes a new server. */
  id: string;
  /** The format that the directory had when it was opened. */
  format: number;
  /** Makes older releases refuse the directory. It must come before the first write to it. */
  raiseFormat(): void;
  unlock(): void;
}

export function randomId(): string {
  return randomBytes(8).toString("hex");
}

/** Makes the directory if it is missing, and locks it. */
export function openDataDirectory(given: string, kind: DirectoryKind): DataDirectory {
  const path = resolve(given);
  makeDirectory(path);
  const unlock = lockDirectory(path);
  try {
    if (existsSync(join(path, RESTORING_FILE)))
      throw new Error(`${path} holds a restore that did not finish. Empty it, and restore again.`);
    const { format, id } = identify(path, kind);
    const raiseFormat = (): void => (format < FORMAT ? writeIdentity(path, kind, id) : undefined);
    return { path, id, format, raiseFormat, unlock };
  } catch (error) {
    unlock();
    throw error;
  }
}

/** Writes a small file atomically and durably. Only its owner may read it. */
export function writeDurably(path: string, text: string): void {
  writeFileSync(`${path}.new`, text, { mode: 0o600, flush: true });
  renameSync(`${path}.new`, path);
  syncDirectory(dirname(path));
}

function identify(path: string, kind: DirectoryKind): Identity {
  const file = join(path, IDENTITY_FILE);
  if (!existsSync(file)) {
    if (existsSync(join(path, "log")) && readdirSync(join(path, "log")).length > 0) {
      throw new Error(`${path} has a "log" folder but no ${IDENTITY_FILE}. Put that back, or use an empty directory.`);
    }
    writeIdentity(path, kind, randomId());
  }
  const identity = readIdentity(path);
  if (identity.kind !== kind) {
    throw new Error(`${path} holds ${identity.kind} data, not ${kind} data. Use another directory.`);
  }
  return identity;
}

function writeIdentity(path: string, kind: DirectoryKind, id: string): void {
  writeDurably(join(path, IDENTITY_FILE), `${JSON.stringify({ format: FORMAT, kind, id })}\n`);
}

/** Throws unless it is a data directory in a format that this version reads. */
export function readIdentity(path: string): Identity {
  const file = join(path, IDENTITY_FILE);
  if (!existsSync(file)) throw new Error(`${path} is no data directory: it has no ${IDENTITY_FILE}.`);
  const identity = parseIdentity(file);
  if (identity.format <= FORMAT) return identity;
  throw new Error(`${path} is in format ${identity.format}, and this version reads up to ${FORMAT}. Upgrade Weftlog.`);
}

function parseIdentity(file: string): Identity {
  const text = readFileSync(file, "utf8");
  try {
    const identity = JSON.parse(text) as Identity;
    if (identity.format > FORMAT || (identity.format >= 1 && /^[0-9a-f]{16}$/.test(identity.id))) return identity;
  } catch {
    // Reported below, with the file's name.
  }
  throw new Error(`${file} is damaged. Put back a copy of it.`);
}
