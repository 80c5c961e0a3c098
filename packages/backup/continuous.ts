/*
 * Keeps a backup up to date while its server runs. One loop copies what is new. Another merges, prunes and drops old
 * history, which may take long. Neither is on the way of an append, and both read the log as any reader would, so a
 * bucket that is down costs no memory: the copy goes on later from where the manifest says.
 */
import type { Bucket } from "../bucket/bucket.ts";
import type { Logger } from "../log/runtime/driver.ts";
import type { BatchRange } from "../log/state.ts";
import { pause, within } from "../primitives/abort.ts";
import { hasCode } from "../wire/errors.ts";
import type { BackupStatus } from "../wire/status.ts";
import { Archive, Overtaken } from "./archive.ts";
import { type BackupSource, Copy, lookAt, requireOwn, requireSameHistories, type SeenLog } from "./copier.ts";
import { DamagedBackup, ForeignBackup, type LogBackup, restorableFrom, spanAt, stateOf } from "./manifest.ts";
import { mergeSome } from "./merge.ts";
import { prunePacks, type PruneSource } from "./prune.ts";
import { expiredSpans, withoutExpired, withSpan } from "./spans.ts";

const COPY_EVERY_MS = 2000;
/** A gateway takes over from another once the manifest has stood still this long, while there was work to do. */
const TAKE_OVER_MS = 5000;
const FINISH_MS = 5000;
/** As shares of the deadline: how often dead space is looked for, and how long before it the old packs are deleted. */
const PRUNE_SHARE = 1 / 24;
const MARGIN_SHARE = 1 / 96;

export interface LogNews {
  state: string;
  erasedAt: number;
  /** Changes when many more records have died. */
  deathsVersion: number;
  /** The time of the first deletion that the erasure at the seq `after` does not cover. */
  deletedSince: number | undefined;
}

export interface ContinuousSource extends Omit<BackupSource, "state"> {
  /** With `isCurrent`, the log's index first catches up. */
  news(log: string, after: number, isCurrent: boolean): Promise<LogNews>;
  live(log: string, range: BatchRange): ReturnType<PruneSource["live"]>;
  /** The last seq of the log with this number, if it is known without asking. */
  seq(log: number): number | undefined;
  /** Whether other gateways may be standing by. */
  hasPeers: boolean;
}

export interface ContinuousOptions {
  bucket: Bucket;
  source: ContinuousSource;
  /** The id of the server's data directory. */
  writer: string;
  eraseWithinMs: number;
  logger: Logger;
}

export class ContinuousBackup {
  private readonly options: ContinuousOptions;
  private readonly source: BackupSource;
  private readonly stopping: AbortController = new AbortController();
  private archive: Archive | undefined;
  /** Whether this server has written the archive's manifest. Otherwise it stands by. */
  private isWriter: boolean = false;
  /** While it stands by: since when this version of the manifest has left work undone. */
  private stale: { version: string | undefined; sinceMs: number } | undefined;
  private copy: Copy | undefined;
  private needsAfresh: boolean = false;
  private copying: Promise<void> = Promise.resolve();
  private tending: Promise<void> | undefined;
  /** When the states were taken that the backup is known to have, and their seqs. */
  private caughtUp: { atMs: number; seqs: number[] } = { atMs: performance.now(), seqs: [] };
  private readonly news: Map<string, LogNews> = new Map();
  private readonly pruned: Map<string, { deathsVersion: number; atMs: number }> = new Map();
  private readonly troubles: { copy?: string | undefined; tend?: string | undefined } = {};
  private names: string[] = [];

  constructor(options: ContinuousOptions) {
    this.options = options;
    this.source = { ...options.source, state: (log) => this.askNews(log, false) };
  }

  /** Rejects only if the first attempt shows that the place holds another server's backup. */
  async start(): Promise<void> {
    const first = this.copyInTurn();
    void this.keepCopying(first);
    await first.catch((error: unknown) => {
      if (error instanceof ForeignBackup) throw error;
    });
  }

  /** Copies what is left, if the bucket takes it soon. */
  async stop(isOrderly: boolean): Promise<void> {
    this.stopping.abort();
    if (isOrderly && this.isWriter) await within(FINISH_MS, this.copyInTurn()).catch(() => {});
    this.options.bucket.close();
  }

  status(): BackupStatus {
    const { bucket, source } = this.options;
    const logs = [...(this.archive?.logs ?? [])];
    const { atMs, seqs } = this.caughtUp;
    const hasAll = seqs.length > 0 && seqs.every((seq, log) => source.seq(log) === seq);
    const deletions = [...this.news.values(), ...logs.flatMap(({ spans }) => spans)];
    const trouble = this.troubles.copy ?? this.troubles.tend;
    return {
      to: bucket.location,
      behindSeconds: hasAll ? 0 : Math.round(performance.now() - atMs) / 1000,
      positions: seqs,
      ...(logs.length > 0 && {
        restorableFrom: new Date(restorableFrom(logs)).toISOString(),
        erasedUntil: new Date(
          Math.min(Date.now(), ...deletions.flatMap(({ deletedSince }) => deletedSince ?? [])),
        ).toISOString(),
      }),
      bytes: this.archive?.bytes ?? 0,
      ...(trouble !== undefined && { trouble }),
    };
  }

  private async keepCopying(first: Promise<void>): Promise<void> {
    const { signal } = this.stopping;
    // A short deadline needs short steps.
    const everyMs = Math.min(COPY_EVERY_MS, this.options.eraseWithinMs * PRUNE_SHARE);
    for (let round = first; !signal.aborted; round = signal.aborted ? round : this.copyInTurn()) {
      const rest = pause(everyMs, signal).catch(() => {});
      await this.reporting("copy", round);
      if (this.isWriter && !signal.aborted)
        this.tending ??= this.reporting("tend", this.showingLife(this.tend(this.archive!))).finally(
          () => (this.tending = undefined),
        );
      await rest;
    }
  }

  private async reporting(loop: "copy" | "tend", work: Promise<void>): Promise<void> {
    const { logger, bucket } = this.options;
    try {
      await work;
      if (this.troubles[loop] !== undefined) logger.info({ to: bucket.location }, "the backup works again");
      this.troubles[loop] = undefined;
    } catch (error) {
      if (this.stopping.signal.aborted) return;
      const { message } = error as Error;
      if (error instanceof Overtaken || error instanceof ForeignBackup) this.standBy();
      if (error instanceof DamagedBackup && this.archive !== undefined)
        [this.needsAfresh, this.copy] = [true, undefined];
      // A cluster's gateway listens before its logs can be read.
      if (this.names.length === 0 && hasCode(error, "unavailable")) return;
      if (this.troubles[loop] !== message) logger.error({ to: bucket.location, reason: message }, "the backup failed");
      this.troubles[loop] = message;
    }
  }

  private standBy(): void {
    [this.archive, this.copy, this.isWriter, this.troubles.tend] = [undefined, undefined, false, undefined];
  }

  private copyInTurn(): Promise<void> {
    return (this.copying = this.copying.catch(() => {}).then(() => this.showingLife(this.copyNew())));
  }

  /** Rewrites the manifest now and then during long work, so that no other gateway takes over. */
  private async showingLife(work: Promise<void>): Promise<void> {
    let isRenewing = false;
    const timer = setInterval(() => {
      if (!this.isWriter || isRenewing || !this.options.source.hasPeers) return;
      isRenewing = true;
      // The work meets the same failure, and reports it.
      void this.archive!.commit()
        .catch(() => {})
        .finally(() => (isRenewing = false));
    }, COPY_EVERY_MS);
    await work.finally(() => clearInterval(timer));
  }

  private async copyNew(): Promise<void> {
    const atMs = performance.now();
    let seen = await lookAt(this.source);
    this.names = seen.map(({ name }) => name);
    if (!this.isWriter) {
      if (!(await this.becomeWriter(seen))) return;
      // The last writer may have gone past the first look.
      seen = await lookAt(this.source);
    }
    const archive = this.archive!;
    await archive.settle();
    if (this.needsAfresh || !hasAllOf(archive, seen)) {
      // A prune or a merge under way would put packs of the old copy into the new one.
      if (this.needsAfresh && this.tending !== undefined) return;
      const copy = this.copy?.isSpent === false ? this.copy : new Copy(archive, this.source, this.needsAfresh);
      this.copy = copy;
      seen = await copy.run(seen);
      [this.copy, this.needsAfresh] = [undefined, false];
    }
    this.caughtUp = { atMs, seqs: seen.map(({ state }) => state.seq) };
  }

  /** Several gateways of a cluster may be told to back up. One writes, and the others watch that it keeps up. */
  private async becomeWriter(seen: SeenLog[]): Promise<boolean> {
    const { bucket, writer } = this.options;
    const nowMs = performance.now();
    const isIdle = (archive: Archive): boolean => hasAllOf(archive, seen) && !archive.logs.some(isUntended);
    const isAnothers = ({ manifest }: Archive): boolean => (manifest.writer ?? writer) !== writer;
    if (!(this.archive && isAnothers(this.archive) && isIdle(this.archive))) {
      const opened = await Archive.open(bucket, writer);
      requireOwn(opened, seen);
      this.archive = opened;
    }
    const { archive } = this;
    if (isAnothers(archive)) {
      if (isIdle(archive) || this.stale?.version !== archive.version)
        this.stale = { version: archive.version, sinceMs: nowMs };
      const atMs = hasAllOf(archive, seen)
        ? nowMs
        : Math.max(this.caughtUp.atMs, nowMs - (Date.now() - Date.parse(archive.manifest.time)));
      this.caughtUp = { atMs, seqs: archive.logs.map((log) => stateOf(log).seq) };
      if (nowMs - this.stale!.sinceMs < TAKE_OVER_MS) return false;
    }
    await requireSameHistories(archive, this.source, await lookAt(this.source));
    await archive.check().catch((error: unknown) => {
      if (!(error instanceof DamagedBackup)) throw error;
      this.options.logger.error({ reason: error.message }, "the backup is damaged, so all is copied afresh");
      this.needsAfresh = true;
    });
    await archive.sweep();
    return (this.isWriter = true);
  }

  private async tend(archive: Archive): Promise<void> {
    if (this.needsAfresh) return;
    for (const log of archive.logs.keys()) {
      if (this.isPruneDue(archive, log)) await this.prune(archive, log);
      if (expiredSpans(archive.logs[log]!, Date.now()) > 0)
        await archive.commitLog(log, (backup) => withoutExpired(backup, Date.now()));
      if (awaitsSweep(archive.logs[log]!) || archive.mayHaveStrays) {
        await archive.sweep();
        await archive.commitLog(log, ({ spans, ...backup }) => ({
          ...backup,
          spans: spans.with(0, { ...spans[0]!, deletedSince: undefined }),
        }));
      }
      while (!this.stopping.signal.aborted && (await mergeSome(archive, log)));
    }
  }

  private isPruneDue(archive: Archive, log: number): boolean {
    const name = this.names[log]!;
    const { deathsVersion } = this.news.get(name)!;
    if (!this.pruned.has(name)) this.pruned.set(name, { deathsVersion: 0, atMs: performance.now() });
    const last = this.pruned.get(name)!;
    const isTime = performance.now() - last.atMs > this.options.eraseWithinMs * PRUNE_SHARE;
    return lacksErasure(archive.logs[log]!) || (isTime && deathsVersion !== last.deathsVersion);
  }

  private async prune(archive: Archive, log: number): Promise<void> {
    const { source, eraseWithinMs } = this.options;
    const name = this.names[log]!;
    const backup = archive.logs[log]!;
    const erasedAt = Math.max(stateOf(backup).erasure.seq, backup.erasedAt);
    const news = await this.askNews(name, true);
    const deletedSince = lacksErasure(backup) ? news.deletedSince : undefined;
    await prunePacks(archive, log, backup, {
      live: (range) => (this.stopping.signal.throwIfAborted(), source.live(name, range)),
      position: async () => stateOf(await this.askNews(name, false)).position,
    });
    // The new span must start where every pruned pack holds.
    await this.copyInTurn();
    const dropsEarlierAt =
      Math.min(Date.now(), (deletedSince ?? Infinity) - eraseWithinMs * MARGIN_SHARE) + eraseWithinMs;
    await archive.commitLog(log, (now) => ({
      ...now,
      erasedAt,
      spans: withSpan(now.spans, { ...spanAt(stateOf(now)), dropsEarlierAt, deletedSince }),
    }));
    this.pruned.set(name, { deathsVersion: news.deathsVersion, atMs: performance.now() });
  }

  private async askNews(log: string, isCurrent: boolean): Promise<LogNews> {
    const { erasedAt = 0 } = this.archive?.logs[this.names.indexOf(log)] ?? {};
    const askedAt = Date.now();
    const news = await this.options.source.news(log, erasedAt, isCurrent);
    // While the bucket hangs nobody asks again, and later deletions are not known here.
    this.news.set(log, { ...news, deletedSince: news.deletedSince ?? askedAt });
    return news;
  }
}

function hasAllOf({ logs }: Archive, seen: SeenLog[]): boolean {
  return seen.every(({ state }, log) => logs[log]?.spans.at(-1)!.end.position === state.position);
}

function lacksErasure(log: LogBackup): boolean {
  return stateOf(log).erasure.seq > log.erasedAt;
}

/** A deletion or an upload that failed may have left a pack with erased records. */
function awaitsSweep({ spans: [first] }: LogBackup): boolean {
  return first!.deletedSince !== undefined;
}

function isUntended(log: LogBackup): boolean {
  return lacksErasure(log) || awaitsSweep(log) || expiredSpans(log, Date.now()) > 0;
}
