import { existsSync, readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { verifyBatch } from "../../../packages/log/batch.ts";
import { readIdentity } from "../../../packages/log/disk/data-directory.ts";
import { lockDirectory } from "../../../packages/log/disk/directory-lock.ts";
import { journalPath } from "../../../packages/log/disk/journal-file.ts";
import { withoutChecksum } from "../../../packages/log/disk/lmdb.ts";
import { decodeEntry, hashEntry } from "../../../packages/log/entry.ts";
import { decodeMark, MARK_NOTE, recover } from "../../../packages/log/journal/format.ts";
import { firstEntry } from "../../../packages/log/kept-entries.ts";
import { ENTRY_SERIES } from "../../../packages/log/ports.ts";
import { LogState } from "../../../packages/log/state.ts";
import { faultOfIndex } from "../../../packages/vlog/open.ts";
import type { Key } from "../../storage/lmdb/file-keys.ts";
import { logFolder, pathOf, readFileList } from "../../storage/lmdb/file-list.ts";
import { PlainReader } from "../../storage/lmdb/file-reader.ts";

export interface DamageFinding {
  path: string;
  fault: string;
}

export interface VerifyReport {
  files: number;
  values: number;
  findings: DamageFinding[];
}

/** Checks a stopped server's data directory, and changes nothing in it. */
export function verifyDirectory(directory: string): VerifyReport {
  const { id, kind } = readIdentity(directory);
  const unlock = lockDirectory(directory);
  const result: VerifyReport = { files: 0, values: 0, findings: [] };
  try {
    for (let log = 0; existsSync(logFolder(directory, log)); log++)
      new LogCheck(logFolder(directory, log), result).run(id);
    if (kind === "embedded" && !existsSync(logFolder(directory, 0))) {
      result.findings.push({ path: logFolder(directory, 0), fault: "it is missing" });
    }
    const indexes = existsSync(join(directory, "index")) ? readdirSync(join(directory, "index")) : [];
    for (const path of indexes.filter((name) => name.endsWith(".mdb")).map((name) => join(directory, "index", name))) {
      const fault = faultOfIndex(path);
      result.files++;
      if (fault !== undefined) result.findings.push({ path, fault: `${fault}; the next start rebuilds it` });
    }
    return result;
  } finally {
    unlock();
  }
}

class LogCheck {
  private readonly folder: string;
  private readonly result: VerifyReport;
  /** By series: the numbers of the values found in any file, damaged or not. */
  private readonly seen: Map<number, Set<number>> = new Map();
  private readonly entries: Map<number, Uint8Array> = new Map();
  private readonly notes: Map<string, Uint8Array> = new Map();

  constructor(folder: string, result: VerifyReport) {
    this.folder = folder;
    this.result = result;
  }

  run(server: string): void {
    const { files, fault } = readFileList(this.folder);
    if (fault !== undefined) this.result.findings.push(fault);
    // Newest first, because a value in a newer file supersedes the same value in an older one.
    for (const { id } of files.filter(({ isStray }) => !isStray).reverse()) this.checkFile(pathOf(this.folder, id));
    this.checkJournal(journalPath(this.folder));
    const last = [...(this.seen.get(ENTRY_SERIES) ?? [])].reduce((most, number) => Math.max(most, number), -1);
    this.checkPresent(ENTRY_SERIES, firstEntry({ getNote: (name) => this.notes.get(name) }) - 1, last + 1);
    for (const { id, holders, batches } of this.state().segments.values()) {
      if (holders.includes(server)) this.checkPresent(id, 0, batches);
    }
  }

  private checkFile(path: string): void {
    const reader = new PlainReader(path, false);
    const report = (fault: string): void => void this.result.findings.push({ path, fault });
    this.result.files++;
    if (reader.inspection.fault !== undefined) report(reader.inspection.fault);
    for (const [name, stored] of reader.notes().filter(([each]) => !this.notes.has(each))) {
      const note = withoutChecksum(stored);
      if (note === undefined) report(`its note ${JSON.stringify(name)} fails its checksum`);
      else this.notes.set(name, note);
    }
    for (const key of reader.keys(undefined, Infinity))
      if (this.markSeen(key)) this.checkValue(path, key, reader.get(key)!);
    reader.close();
  }

  /** A server that did not stop cleanly has its last writes only there. */
  private checkJournal(path: string): void {
    const file = existsSync(path) ? readFileSync(path) : undefined;
    const { writes, fault } = recover(file, decodeMark(this.notes.get(MARK_NOTE)));
    if (file !== undefined) this.result.files++;
    if (fault !== undefined) this.result.findings.push({ path, fault });
    for (const write of writes) {
      if ("name" in write) this.notes.set(write.name, write.value);
      else {
        this.markSeen(write);
        this.checkValue(path, write, write.value);
      }
    }
  }

  private checkValue(path: string, key: Key, bytes: Uint8Array): void {
    this.result.values++;
    if (this.isSound(key, bytes)) return;
    const fault = `${describeRange(key.series, key.number, key.number)} fails its checksum`;
    this.result.findings.push({ path, fault });
  }

  /** Returns true the first time that it is given a key. */
  private markSeen({ series, number }: Key): boolean {
    const numbers = this.seen.get(series) ?? new Set();
    this.seen.set(series, numbers);
    return numbers.size < numbers.add(number).size;
  }

  private isSound({ series, number }: Key, bytes: Uint8Array): boolean {
    if (series !== ENTRY_SERIES) return verifyBatch(bytes, { segment: series, number }) !== undefined;
    this.entries.set(number + 1, bytes);
    return decodeEntry(bytes) !== undefined;
  }

  /** The log's state as storage last saved it, plus the later entries found here. */
  private state(): LogState {
    const saved = this.notes.get("storage");
    const state = saved === undefined ? new LogState() : LogState.decode(saved);
    for (let bytes; (bytes = this.entries.get(state.position + 1)) !== undefined;) {
      const entry = decodeEntry(bytes);
      if (typeof entry !== "object" || entry.previous !== state.hash) break;
      state.apply(entry, hashEntry(bytes));
    }
    return state;
  }

  private checkPresent(series: number, from: number, to: number): void {
    const numbers = [...(this.seen.get(series) ?? [])]
      .filter((number) => number >= from && number < to)
      .sort((a, b) => a - b);
    let expected = from;
    for (const number of [...numbers, to]) {
      const fault = number > expected && `it lacks ${describeRange(series, expected, number - 1)}`;
      if (fault) this.result.findings.push({ path: this.folder, fault });
      expected = number + 1;
    }
  }
}

function describeRange(series: number, first: number, last: number): string {
  if (series === ENTRY_SERIES)
    return first === last ? `metalog entry ${first + 1}` : `metalog entries ${first + 1} to ${last + 1}`;
  return `${first === last ? `batch ${first}` : `batches ${first} to ${last}`} of segment ${series}`;
}
