import { existsSync, readdirSync, rmSync } from "node:fs";
import { join } from "node:path";
import { BackupReader } from "../../../packages/backup/restore-point.ts";
import { openBucket } from "../../../packages/bucket/open.ts";
import { randomId, RESTORING_FILE, writeDurably } from "../../../packages/log/disk/data-directory.ts";
import { DiskSpace } from "../../../packages/log/disk/disk-space.ts";
import { syncDirectory } from "../../../packages/log/disk/lmdb.ts";
import { type Change, encodeEntry, type Entry, hashEntry } from "../../../packages/log/entry.ts";
import { keepEntriesFrom } from "../../../packages/log/kept-entries.ts";
import { type Disk, ENTRY_SERIES } from "../../../packages/log/ports.ts";
import type { RoleOptions } from "../../../packages/log/runtime/cluster-process.ts";
import { Lifetime } from "../../../packages/log/runtime/lifetime.ts";
import { type LogState, MISSING_COPY } from "../../../packages/log/state.ts";
import type { Policy } from "../../../packages/wire/status.ts";
import { quorumFor } from "../../orderer/core/settings.ts";
import { durable, openFiles } from "../../storage/lmdb/open-files.ts";
import { CommandFailure } from "../terminal/failure.ts";
import { type EntryRange, loadMetalogs } from "./load-metalog.ts";

/**
 * A restored log must not reuse a seq that the original went on to assign. So its seqs jump by at least MIN_JUMP, and
 * to a floor that grows with the date faster than any log's seqs can.
 */
const MIN_JUMP = 2 ** 32;
const JUMP_EPOCH_MS = Date.UTC(2026, 0);
const SEQS_PER_MS = 4096;
const MAX_DATED_SEQ = 2 ** 52;

/** A cluster to restore into. The data directory becomes its first storage server. Repair makes the other copies. */
export interface ClusterTarget extends Pick<RoleOptions, "name" | "connect"> {
  policy: Policy;
  copies: number;
}

export interface RestoreOptions {
  target?: ClusterTarget | undefined;
  until?: Date | undefined;
  resumeTokens?: boolean | undefined;
}

export interface RestoreReport {
  /** Of the last change that was restored. */
  time: string;
  logs: { name: string; position: number }[];
  tokensSuspended: boolean;
  /** Present if the time that was asked for lies between these two, to none of which the backup can go. */
  gap?: string[] | undefined;
}

export async function restore(source: string, data: string, options: RestoreOptions = {}): Promise<RestoreReport> {
  // A wrong time zone could otherwise restore what came after the mistake that is to be undone.
  if (options.until !== undefined && options.until.getTime() > Date.now())
    throw new CommandFailure(
      `--until ${options.until.toISOString()} is in the future. Leave it out for the latest state.`,
    );
  const bucket = await openBucket(source);
  try {
    const reader = await BackupReader.open(bucket);
    const states = await reader.statesAt(options.until?.getTime());
    if (options.target === undefined && states.length > 1) {
      throw new CommandFailure(
        `${source} has ${states.length} logs, and a single process has one. Restore it into a cluster.`,
      );
    }
    const timeMs = Math.max(...states.map(({ time }) => time));
    const logs = states.map(({ seq }, log) => ({ name: states[0]!.logs[log]!, position: seq }));
    await restoreInto(data, reader, states, { ...options, timeMs });
    const gap = options.until && reader.gapAt(options.until.getTime())?.map((time) => new Date(time).toISOString());
    return { time: new Date(timeMs).toISOString(), logs, gap, tokensSuspended: !options.resumeTokens };
  } finally {
    bucket.close();
  }
}

/** All logs go on from `timeMs`, which also tells the backup's tokens from later ones. */
type Plan = RestoreOptions & { timeMs: number };

async function restoreInto(data: string, reader: BackupReader, states: LogState[], plan: Plan): Promise<void> {
  const { target } = plan;
  if (existsSync(data) && readdirSync(data).some((name) => name !== "lost+found")) {
    throw new CommandFailure(`${data} is not empty. Restore into a new directory.`);
  }
  // Try NATS first, so that a refusal does not come after the whole copy, and leave a directory to clean up.
  await (await target?.connect(() => {}))?.close();
  const running = await Lifetime.begin(data, target ? "storage" : "embedded", async (life) => {
    const marker = join(life.directory.path, RESTORING_FILE);
    writeDurably(marker, "");
    const work = new Restoration(reader, life, plan).run(states);
    await Promise.race([work, life.failed.then((error) => Promise.reject(error))]);
    rmSync(marker);
    syncDirectory(life.directory.path);
    return {};
  });
  await running.close();
}

class Restoration {
  private readonly reader: BackupReader;
  private readonly plan: Plan;
  private readonly life: Lifetime;
  private readonly target: ClusterTarget | undefined;
  private readonly space: DiskSpace;
  private readonly cluster: string = randomId();
  private readonly servers: { id: string; name: string }[];

  constructor(reader: BackupReader, life: Lifetime, plan: Plan) {
    const { target } = plan;
    const missing = Array.from({ length: (target?.copies ?? 1) - 1 }, (_, at) => `${MISSING_COPY}${at + 1}`);
    this.reader = reader;
    this.plan = plan;
    this.life = life;
    this.target = target;
    this.space = new DiskSpace(life.directory.path);
    this.servers = [
      { id: life.directory.id, name: target?.name ?? "storage" },
      ...missing.map((name) => ({ id: randomId(), name })),
    ];
  }

  async run(states: LogState[]): Promise<void> {
    const { life, target } = this;
    const restored: EntryRange[] = [];
    for (const [log, state] of states.entries()) {
      const disk = life.keep(openFiles(life, log, this.space, undefined));
      restored.push(await this.restoreLog(log, state, disk));
    }
    if (target !== undefined) await loadMetalogs(life.keep(await target.connect(life.fail)), restored);
  }

  private async restoreLog(log: number, state: LogState, disk: Disk): Promise<EntryRange> {
    const first = state.firstNeededEntry;
    await this.copyValues(log, state, disk);
    const entry = this.restoreEntry(state);
    const bytes = encodeEntry(entry);
    disk.put(ENTRY_SERIES, state.position, bytes);
    state.apply(entry, hashEntry(bytes));
    // Save the state with the restore entry applied. By an older one, storage would drop these segments as not its own.
    disk.putNote("storage", state.encode());
    keepEntriesFrom(disk, first);
    await durable(disk);
    // A cluster keeps its metalog in JetStream, so the entries are needed here only until they are loaded there.
    if (this.target !== undefined) keepEntriesFrom(disk, state.position + 1);
    return { first, last: state.position, at: (position) => disk.get(ENTRY_SERIES, position - 1)! };
  }

  private async copyValues(log: number, state: LogState, disk: Disk): Promise<void> {
    for await (const values of this.reader.valuesAt(log, state)) {
      for (const { series, number, bytes } of values) disk.put(series, number, bytes);
      if (disk.space().freeBytes < 0)
        throw new CommandFailure(`${this.life.directory.path} has too little space for this backup.`);
      await durable(disk);
    }
  }

  /** The entry that gives the log a new cluster id, servers and seq. The date keeps the seqs of two restores apart. */
  private restoreEntry(state: LogState): Entry {
    const { cluster, servers } = this;
    const policy = this.target?.policy ?? "replace";
    const seq = Math.max(state.seq + MIN_JUMP, Math.min((Date.now() - JUMP_EPOCH_MS) * SEQS_PER_MS, MAX_DATED_SEQ));
    const quorum = quorumFor(policy, servers.length);
    const changes: Change[] = [
      { type: "restore", cluster, seq, policy, quorum, servers, suspendsTokens: !this.plan.resumeTokens },
    ];
    return {
      number: state.entries + 1,
      previous: state.hash,
      time: this.plan.timeMs,
      author: "restore",
      cut: [],
      changes,
    };
  }
}
