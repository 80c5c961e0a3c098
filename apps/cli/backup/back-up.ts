import { existsSync } from "node:fs";
import { join } from "node:path";
import { verifyBatch } from "../../../packages/log/batch.ts";
import { lockDirectory } from "../../../packages/log/disk/directory-lock.ts";
import { makeDirectory } from "../../../packages/log/disk/lmdb.ts";
import { hashEntry } from "../../../packages/log/entry.ts";
import { ENTRY_SERIES } from "../../../packages/log/ports.ts";
import type { LogState } from "../../../packages/log/state.ts";
import type { Session } from "../../../packages/sdk/session/session.ts";
import { CommandFailure } from "../terminal/failure.ts";
import { checkBackupFolder, type LogBackup, logStateOf, PackWriter, readManifest, writeManifest } from "./archive.ts";

export interface BackupReport {
  copiedBytes: number;
  logs: { name: string; position: number }[];
}

/** Copies a running server or cluster into `folder`. With `prune` it copies everything, and deletes the old packs. */
export async function backUp(session: Session, folder: string, prune: boolean): Promise<BackupReport> {
  makeDirectory(folder);
  checkBackupFolder(folder);
  const unlock = lockDirectory(folder);
  try {
    const earlier = readManifest(folder)?.logs ?? [];
    if (!prune) requirePacks(folder, earlier);
    const copiers: LogCopier[] = [];
    // The first log lists the other logs and the tenants. It is copied first, so its tenants all exist in the later
    // copies.
    for (let names = ["main"]; copiers.length < names.length; names = copiers[0]!.state!.logs) {
      copiers.push(new LogCopier(session, folder, names[copiers.length]!, earlier[copiers.length]));
      await copiers.at(-1)!.copy(prune);
    }
    const logs = copiers.map((copier) => copier.result);
    writeManifest(folder, logs);
    return {
      copiedBytes: copiers.reduce((sum, { writer }) => sum + writer.bytes, 0),
      logs: copiers.map(({ name, state }) => ({ name, position: state!.seq })),
    };
  } finally {
    unlock();
  }
}

/** An incremental backup is useless without the earlier packs. */
function requirePacks(folder: string, logs: LogBackup[]): void {
  const paths = logs.flatMap(({ packs }) => packs.map(({ name }) => join(folder, name)));
  const missing = paths.find((path) => !existsSync(path));
  if (missing !== undefined)
    throw new CommandFailure(`${missing} is missing from the backup. Use --prune to copy all afresh.`);
}

class LogCopier {
  readonly name: string;
  readonly result: LogBackup;
  readonly writer: PackWriter;
  state: LogState | undefined;
  private readonly session: Session;
  private readonly folder: string;
  /** By series: the number of the first value that still has to be copied. */
  private readonly copied: Map<number, number> = new Map();

  constructor(session: Session, folder: string, name: string, earlier: LogBackup | undefined) {
    this.session = session;
    this.folder = folder;
    this.name = name;
    this.state = earlier && logStateOf(earlier);
    this.result = { state: "", packs: earlier?.packs ?? [] };
    this.writer = new PackWriter(folder, this.result.packs);
  }

  /** Copies the log as of one metalog state. If reclaim removes data that the state needs, it takes a newer state. */
  async copy(prune: boolean): Promise<void> {
    if (prune) this.result.packs.length = 0;
    else if (this.state !== undefined) this.countAsCopied(this.state);
    for (let isComplete = false; !isComplete;) {
      const { state: deflated } = await this.session.call("backup.state", { log: this.name });
      const state = logStateOf({ state: deflated });
      if (this.state !== undefined && this.state.cluster !== state.cluster) {
        throw new CommandFailure(
          `${this.folder} is a backup of another server, or of this one before a restore. Use a new folder.`,
        );
      }
      isComplete = (await this.copyEntries(state)) && (await this.copyBatches(state));
      [this.state, this.result.state] = [state, deflated];
    }
    this.writer.flush();
  }

  private countAsCopied({ position, segments }: LogState): void {
    this.copied.set(ENTRY_SERIES, position);
    for (const { id, batches } of segments.values()) this.copied.set(id, batches);
  }

  private async copyEntries(state: LogState): Promise<boolean> {
    let count = Math.max(this.copied.get(ENTRY_SERIES) ?? 0, state.firstNeededEntry - 1);
    // Two copies of a data directory have the same cluster id, so the last entry is fetched again to compare hashes.
    const earlier = this.state?.position === count && count >= state.firstNeededEntry ? this.state : undefined;
    if (count > state.position) throw this.diverged();
    if (earlier !== undefined) count--;
    while (count < state.position) {
      const { entries } = await this.session.call("backup.entries", { log: this.name, from: count + 1 });
      if (entries.length === 0) return false;
      for (const text of entries.slice(0, state.position - count)) {
        const bytes = Buffer.from(text, "base64");
        if (++count !== earlier?.position) this.writer.add({ series: ENTRY_SERIES, number: count - 1, bytes });
        else if (hashEntry(bytes) !== earlier.positionHash) throw this.diverged();
      }
      this.copied.set(ENTRY_SERIES, count);
    }
    return true;
  }

  private async copyBatches(state: LogState): Promise<boolean> {
    let isComplete = true;
    for (const { id: segment, batches: to } of state.segments.values()) {
      for (let from = this.copied.get(segment) ?? 0; from < to; this.copied.set(segment, from)) {
        const { batches } = await this.session.call("backup.batches", { log: this.name, segment, from, to });
        if (batches.length === 0) return false;
        for (const text of batches) {
          const bytes = Buffer.from(text, "base64");
          const head = verifyBatch(bytes);
          if (head === undefined)
            throw new CommandFailure(`batch ${from} of segment ${segment} arrived damaged. Try again.`);
          isComplete &&= head.reclaimedAt < state.seq;
          this.writer.add({ series: segment, number: from++, bytes });
        }
      }
    }
    return isComplete;
  }

  private diverged(): CommandFailure {
    return new CommandFailure(`${this.folder} has a history that this server does not share. Use a new folder.`);
  }
}
