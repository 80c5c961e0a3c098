import { dirname, join } from "node:path";
import { setImmediate as nextTurn } from "node:timers/promises";
import { serveFetch } from "../../apps/storage/core/serve.ts";
import { type BatchPart, decodeHead, encodeBatch } from "../../packages/log/batch.ts";
import { DiskSpace } from "../../packages/log/disk/disk-space.ts";
import { type Change, type Entry, NO_HASH, type Progress } from "../../packages/log/entry.ts";
import { Fetcher } from "../../packages/log/fetcher.ts";
import type { Disk, Host } from "../../packages/log/ports.ts";
import { timingFor } from "../../packages/log/timing.ts";
import { BodyCache } from "../../packages/vlog/cache/body-cache.ts";
import { TenantWeights } from "../../packages/vlog/fairness/tenant-weights.ts";
import { type Decision, type FlushLimits, LogIndex } from "../../packages/vlog/index/log-index.ts";
import { LmdbIndexStore } from "../../packages/vlog/index/store/lmdb.ts";
import type { IndexStore } from "../../packages/vlog/index/store/store.ts";
import { type IndexQuery, readPage } from "../../packages/vlog/read/page-read.ts";
import type { Problem } from "../../packages/wire/errors.ts";
import type { Page } from "../../packages/wire/page.ts";
import { defer } from "../../testbed/cleanup.ts";
import { scratchDir } from "../../testbed/scratch.ts";

/** Segment 1 is on the first, and segment 2 on the second. */
export const SHARDS = ["east", "west"];
export const TINY: FlushLimits = { postings: 4, streams: 4, rows: 3, steps: 3, ageMs: Infinity };

const SETUP = SHARDS.flatMap((name): Change[] => [
  { type: "shard", shard: { name, policy: "replace", servers: ["s"], quorum: 1, origin: name } },
  { type: "open", shard: name, writer: "g", request: 1 },
]);

/** The real index on real LMDB and the real read path, fed from a log that the test writes by hand. */
export class Rig {
  index!: LogIndex;
  bodies!: BodyCache;
  time = 1_700_000_000_000;
  fetches = 0;
  cutFlushes = 0;
  readonly mergedLevels = new Set<unknown>();
  private store!: LmdbIndexStore;
  private life = { isOver: false, writesLeft: Infinity };
  private readonly path = join(scratchDir(), "index.mdb");
  private readonly entries: Entry[] = [];
  private readonly batches = new Map<string, Uint8Array>();
  private readonly limits: FlushLimits;
  private readonly cacheBytes: number;
  private host!: Host;

  constructor(limits = TINY, cacheBytes = 2000) {
    this.limits = limits;
    this.cacheBytes = cacheBytes;
    this.open();
    this.enter([], SETUP);
    defer(() => this.close());
  }

  /** Orders one batch, and returns the decision on each part. */
  write(parts: BatchPart[], segment = 1): Decision[] {
    const { batches: number, records } = this.index.state.segments.get(segment)!;
    this.batches.set(`${segment}.${number}`, encodeBatch({ segment, number }, records, parts));
    return this.enter([[segment, number + 1, parts.reduce((sum, part) => sum + part.slots, records)]], []);
  }

  /** Lets time pass, with an empty entry at its end. */
  wait(ms: number) {
    this.time += ms;
    this.enter([], []);
  }

  read(query: IndexQuery, isShared = false): Promise<Page | Problem> {
    const { host, index, bodies } = this;
    return new Promise((resolve) => readPage({ host, index, bodies, head: index.state, isShared }, query, resolve));
  }

  async flush() {
    while (this.life.writesLeft >= 0 && this.index.flushIfDue(true)) await nextTurn();
  }

  /** Flushes, but lets only so many writes through. Then starts again from what the store has, and replays the rest. */
  async restart(writes = Infinity) {
    this.life.writesLeft = writes;
    await this.flush();
    if (this.life.writesLeft < 0) this.cutFlushes++;
    await this.close();
    this.open();
    for (const entry of this.entries.slice(this.index.state.position)) this.fold(entry);
  }

  async close() {
    if (this.life.isOver) return;
    this.life.isOver = true;
    await this.store.close();
  }

  private enter(cut: Progress[], changes: Change[]) {
    const entry = { number: this.entries.length + 1, previous: NO_HASH, time: this.time, author: "o", cut, changes };
    this.entries.push(entry);
    return this.fold(entry);
  }

  private fold(entry: Entry) {
    const { index } = this;
    const moves = index.state.apply(entry, NO_HASH);
    index.beginEntry(entry.time);
    const decisions = moves.flatMap((move) =>
      index.fold(decodeHead(this.batches.get(`${move.segment}.${move.from}`)!)!),
    );
    index.flushIfDue();
    return decisions;
  }

  private open() {
    const life = (this.life = { isOver: false, writesLeft: Infinity });
    const later = (task: () => void) => void setImmediate(() => life.isOver || task());
    const fail = (reason: unknown) => {
      throw new Error(String(reason));
    };
    const get: Disk["get"] = (segment, number) => this.batches.get(`${segment}.${number}`);
    const readRanges: Disk["readRanges"] = (segment, number, use) =>
      use((from, to) => get(segment, number)!.subarray(from, to));
    const disk = { get, readRanges } as Disk;
    this.host = {
      monotonicMs: () => 0,
      wallMs: () => 0,
      random: () => 0,
      soon: later,
      later,
      fail,
      note: (_level, event, fields) => {
        if (event === "index runs merged") this.mergedLevels.add(fields!.level);
      },
      send: (_to, message) => {
        if (message.type !== "fetch") return;
        this.fetches++;
        const { items } = serveFetch(disk, message.segment, message.wanted);
        later(() =>
          fetcher.receive({ type: "fetched", from: "s", id: message.id, position: 0, reclaimedAt: 0, items }),
        );
      },
    };
    const store = (this.store = new LmdbIndexStore(
      this.path,
      { fail, damaged: () => fail("damaged") },
      new DiskSpace(dirname(this.path)),
    ));
    const mortal: IndexStore = {
      get: (key) => store.get(key),
      scan: (from, to, visit) => store.scan(from, to, visit),
      snapshot: () => store.snapshot(),
      rewrite: (done) => store.rewrite(done),
      write: (writes, done) => {
        if (life.writesLeft-- > 0) store.write(writes, done);
      },
    };
    this.index = new LogIndex(this.host, mortal, this.limits);
    const fetcher = new Fetcher(this.host, "g", this.index.state, timingFor());
    this.bodies = new BodyCache({
      host: this.host,
      fetcher,
      head: this.index.state,
      weights: new TenantWeights(this.host, this.index.catalog),
      cacheBytes: this.cacheBytes,
    });
  }
}
