/** Adds what is new in a running server or cluster to its backup. `weftlog backup` and `--backup-to` both use this. */
import { verifyBatch } from "../log/batch.ts";
import { decodeEntry, type Entry, hashEntry } from "../log/entry.ts";
import { ENTRY_SERIES } from "../log/ports.ts";
import { type BatchRange, FIRST_LOG_NAME, LogState } from "../log/state.ts";
import type { Archive } from "./archive.ts";
import { ForeignBackup, type LogBackup, type Pack, type Span, spanAt, stateOf } from "./manifest.ts";
import { PACK_BYTES, PackBuilder, type PackValue } from "./packs.ts";
import { withSpan } from "./spans.ts";

/** A server's logs, by name. Entries and batches come a few at a time, and none come if those have been reclaimed. */
export interface BackupSource {
  /** `erasedAt` is the seq of the last erasure that all storage servers have finished, if that is known. */
  state(log: string): Promise<{ state: string; erasedAt?: number }>;
  entries(log: string, from: number): Promise<Uint8Array[]>;
  batches(log: string, range: BatchRange): Promise<Uint8Array[]>;
}

export interface SeenLog {
  name: string;
  state: LogState;
  erasedAt: number;
}

/**
 * Every log's state, taken one right after the other, so that a tenant's move is in about the same phase in both its
 * logs. The first log comes first, so all the tenants that it lists exist in the others.
 */
export async function lookAt(source: BackupSource): Promise<SeenLog[]> {
  const seen: SeenLog[] = [];
  for (let names = [FIRST_LOG_NAME]; seen.length < names.length; names = seen[0]!.state.logs) {
    const name = names[seen.length]!;
    const { state, erasedAt = 0 } = await source.state(name);
    seen.push({ name, state: stateOf({ state }), erasedAt });
  }
  return seen;
}

/** Throws unless the backup is of this server. */
export function requireOwn({ bucket, logs: [first] }: Archive, [seen]: SeenLog[]): void {
  if (first === undefined || stateOf(first).cluster === seen!.state.cluster) return;
  throw new ForeignBackup(
    `${bucket.location} is a backup of another server, or of this one before a restore. Use a new folder or prefix.`,
  );
}

export async function requireSameHistories(archive: Archive, source: BackupSource, seen: SeenLog[]): Promise<void> {
  for (const [log, backup] of archive.logs.entries())
    if (seen[log] !== undefined) await requireSameHistory(archive, source, stateOf(backup), seen[log]);
}

/** Two copies of a data directory have the same cluster id, and differ only in what each did after the copy. */
async function requireSameHistory(
  { bucket }: Archive,
  source: BackupSource,
  { position, positionHash, segments }: LogState,
  { name, state }: Omit<SeenLog, "erasedAt">,
): Promise<void> {
  if (position === 0) return;
  const isSameWriter = [...segments.values()].every(
    ({ id, writer }) => (state.segments.get(id)?.writer ?? writer) === writer,
  );
  if (position <= state.position && isSameWriter) {
    const [entry] = position < state.position ? await source.entries(name, position) : [];
    const hash = position === state.position ? state.positionHash : entry && hashEntry(entry);
    if (hash === undefined || hash === positionHash) return;
  }
  throw new ForeignBackup(
    `${bucket.location} has a history that this server does not share. Use a new folder or prefix.`,
  );
}

/** One addition to a backup. If `run` fails before it is spent, it can be called again, and keeps what it has copied. */
export class Copy {
  /** Whether it has tried to commit. Only the stored manifest then says what the backup has. */
  isSpent: boolean = false;
  private readonly archive: Archive;
  private readonly source: BackupSource;
  private readonly isAfresh: boolean;
  private readonly logs: LogCopy[] = [];

  /** If `isAfresh`, it copies everything, and the earlier packs are deleted. */
  constructor(archive: Archive, source: BackupSource, isAfresh: boolean) {
    this.archive = archive;
    this.source = source;
    this.isAfresh = isAfresh;
  }

  get copiedBytes(): number {
    return this.logs.reduce((sum, { copiedBytes }) => sum + copiedBytes, 0);
  }

  /** Copies the logs as of these states, or as of newer ones if reclaim has removed data that they need. Gives those. */
  async run(first: SeenLog[]): Promise<SeenLog[]> {
    const { archive, source, isAfresh } = this;
    let seen = first;
    for (let isComplete = false; !isComplete; seen = isComplete ? seen : await lookAt(source)) {
      requireOwn(archive, seen);
      isComplete = true;
      for (const [log, each] of seen.entries()) {
        this.logs[log] ??= new LogCopy(archive, source, each, archive.logs[log], isAfresh);
        if (!(await this.logs[log].copy(each.state))) isComplete = false;
      }
    }
    for (const copy of this.logs) await copy.upload();
    this.isSpent = true;
    try {
      await archive.commit((logs) => this.logs.map((copy, log) => copy.addedTo(isAfresh ? undefined : logs[log])));
    } finally {
      archive.abandoned(this.logs.flatMap(({ packs }) => packs));
    }
    return seen;
  }
}

class LogCopy {
  readonly packs: Pack[] = [];
  copiedBytes: number = 0;
  private readonly archive: Archive;
  private readonly source: BackupSource;
  private readonly name: string;
  private readonly erasedAt: number;
  private builder: PackBuilder = new PackBuilder();
  /** The state that the last pass went by, or at first the backup's. */
  private state: LogState;
  /** By series: the number of the first value that still has to be copied. */
  private readonly copied: Map<number, number> = new Map();
  /** Whether the log can be restored to each position that is being added, and not only to the last. */
  private isUnbroken: boolean = true;
  /** The start of a log that is copied from its first entry. */
  private firstSpan: Span | undefined;

  constructor(
    archive: Archive,
    source: BackupSource,
    seen: SeenLog,
    earlier: LogBackup | undefined,
    isAfresh: boolean,
  ) {
    this.archive = archive;
    this.source = source;
    this.name = seen.name;
    this.erasedAt = seen.erasedAt;
    this.state = earlier ? stateOf(earlier) : new LogState();
    if (isAfresh) return;
    this.copied.set(ENTRY_SERIES, this.state.position);
    for (const { id, batches } of this.state.segments.values()) this.copied.set(id, batches);
  }

  /** Gives false if it needs a newer state. */
  async copy(state: LogState): Promise<boolean> {
    await requireSameHistory(this.archive, this.source, this.state, { name: this.name, state });
    const before = this.state;
    // A segment may have had more batches before it was dropped.
    for (let id = before.nextSegment; id < state.nextSegment; id++) this.isUnbroken &&= state.segments.has(id);
    for (const id of before.open.keys()) this.isUnbroken &&= state.segments.has(id);
    this.state = state;
    const isComplete = (await this.copyEntries(state)) && (await this.copyBatches(state));
    this.isUnbroken &&= isComplete;
    return isComplete;
  }

  async upload(): Promise<void> {
    if (this.builder.size === 0) return;
    this.packs.push(await this.archive.upload(this.builder));
    this.builder = new PackBuilder();
  }

  addedTo(earlier: LogBackup | undefined): LogBackup {
    const now = spanAt(this.state);
    const {
      packs = [],
      spans = this.firstSpan && this.isUnbroken ? [this.firstSpan] : [],
      erasedAt = this.erasedAt,
    } = earlier ?? {};
    const last = spans.at(-1);
    const goesOn = last !== undefined && (this.isUnbroken || last.end.position === now.end.position);
    return {
      state: now.state,
      packs: [...packs, ...this.packs],
      spans: goesOn ? spans.with(-1, { ...last, end: now.end }) : withSpan(spans, now),
      erasedAt,
    };
  }

  private async copyEntries(state: LogState): Promise<boolean> {
    let count = this.copied.get(ENTRY_SERIES) ?? 0;
    if (count < state.firstNeededEntry - 1) [count, this.isUnbroken] = [state.firstNeededEntry - 1, false];
    while (count < state.position) {
      const entries = await this.source.entries(this.name, count + 1);
      if (entries.length === 0) return false;
      if (count === 0) this.firstSpan = spanOfFirst(entries[0]!);
      for (const bytes of entries.slice(0, state.position - count))
        this.add({ series: ENTRY_SERIES, number: count++, bytes });
      if (this.builder.size >= PACK_BYTES) await this.upload();
    }
    return true;
  }

  private async copyBatches(state: LogState): Promise<boolean> {
    let isComplete = true;
    for (const { id: segment, batches: to } of state.segments.values()) {
      for (let from = this.copied.get(segment) ?? 0; from < to;) {
        const batches = await this.source.batches(this.name, { segment, from, to });
        if (batches.length === 0) return false;
        for (const bytes of batches) {
          const head = verifyBatch(bytes, { segment, number: from });
          if (head === undefined) throw new Error(`batch ${from} of segment ${segment} arrived damaged. Try again.`);
          isComplete &&= head.reclaimedAt < state.seq;
          this.isUnbroken &&= head.reclaimedAt === 0;
          this.add({ series: segment, number: from++, bytes });
        }
        if (this.builder.size >= PACK_BYTES) await this.upload();
      }
    }
    return isComplete;
  }

  private add(value: PackValue): void {
    this.builder.add(value);
    this.copied.set(value.series, value.number + 1);
    this.copiedBytes += value.bytes.length;
  }
}

function spanOfFirst(entry: Uint8Array): Span {
  const state = new LogState();
  state.apply(decodeEntry(entry) as Entry, hashEntry(entry));
  return spanAt(state);
}
