/*
 * A log's folder has NNNNNNNNNN.mdb files and `files.json`, which lists them oldest first. The list shows when a file
 * is missing, and it gives the extents of all but the newest, so that a start need not open them.
 */
import { existsSync, readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { crc32 } from "node:zlib";
import { writeDurably } from "../../../packages/log/disk/data-directory.ts";
import { PlainReader } from "./file-reader.ts";
import type { SeriesExtent } from "./segment-file.ts";

const LIST = "files.json";
const FILE_NAME = /^\d{10}\.mdb$/;

export interface Listed {
  id: number;
  /** Absent for the newest file and for unlisted ones, whose extents must be read from the file itself. */
  extents?: SeriesExtent[] | undefined;
  /** The file is in the folder but not in the list, since a crash interrupted its creation or deletion. */
  isStray?: boolean;
}

/** Where a data directory keeps one log's files. */
export function logFolder(directory: string, log: number): string {
  return join(directory, "log", String(log));
}

export function pathOf(folder: string, id: number): string {
  return join(folder, `${String(id).padStart(10, "0")}.mdb`);
}

/** The listed files, and any others in the folder. A missing list is a fault only if there are files. */
export function readFileList(folder: string): { files: Listed[]; fault?: { path: string; fault: string } } {
  const path = join(folder, LIST);
  const present = readdirSync(folder)
    .filter((name) => FILE_NAME.test(name))
    .map((name) => Number.parseInt(name, 10));
  const listed = parse(path);
  const ids = new Set(listed?.map(({ id }) => id));
  const others = present
    .filter((id) => !ids.has(id))
    .map((id) => ({ id, isStray: listed !== undefined && (id < Math.max(...ids) || !hasValues(pathOf(folder, id))) }));
  const files = [...(listed ?? []), ...others].sort((a, b) => a.id - b.id);
  if (listed !== undefined || (present.length === 0 && !existsSync(path))) return { files };
  return { files, fault: { path, fault: existsSync(path) ? "it fails its checksum" : "it is missing" } };
}

export function writeFileList(folder: string, files: Listed[]): void {
  writeDurably(join(folder, LIST), `${JSON.stringify({ crc32: crc32(JSON.stringify(files)), files })}\n`);
}

/** A new file gets values only after it is listed, so an unlisted one with values means that the list is stale. */
function hasValues(path: string): boolean {
  const reader = new PlainReader(path, false);
  reader.close();
  return reader.keys(undefined, 1).length > 0;
}

function parse(path: string): Listed[] | undefined {
  try {
    const { crc32: checksum, files } = JSON.parse(readFileSync(path, "utf8")) as { crc32: number; files: Listed[] };
    return crc32(JSON.stringify(files)) === checksum ? files : undefined;
  } catch {
    return undefined;
  }
}
