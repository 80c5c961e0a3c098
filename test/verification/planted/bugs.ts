import type { Patch } from "./plant.ts";

export interface Bug {
  /** The name that starts the checker's violations, and what they must say after it. */
  checker: string;
  says: RegExp;
  /** The seed that caught it last, which is tried first. If it no longer does, the search only takes longer. */
  seed: number;
  /** No run with one tenant can show it. */
  needsTenants?: true;
  patches: Patch[];
}

const JUDGE = "packages/vlog/index/judge.ts";
const RECRUITING = "apps/orderer/core/re-replication.ts";
const SURVEY = "packages/vlog/janitor/live-slots.ts";
const SEQUENCER = "apps/orderer/core/sequencer.ts";

export const BUGS = {
  "a reclaim that takes the first records past a trim": {
    checker: "reclaim",
    says: /went while they lived/,
    seed: 371,
    patches: [{ file: SURVEY, from: "seq <= book.floor))", to: "seq <= book.floor + 3))" }],
  },
  "headers dropped behind the newer checkpoint": {
    checker: "reclaim",
    says: /went before two checkpoints had passed it/,
    seed: 1,
    patches: [{ file: SURVEY, from: "index.state.olderCheckpoint?.seq", to: "index.state.checkpoints.at(-1)?.seq" }],
  },
  "an erasure that passes over files that are mostly alive": {
    checker: "erasure",
    says: /still has slots/,
    seed: 127,
    patches: [{ file: "packages/log/compaction/compactor.ts", from: "found.erases || ", to: "" }],
  },
  "a scan of a book or tag that ignores erased seqs": {
    checker: "erased records",
    says: /which had been erased/,
    seed: 4,
    patches: [
      {
        file: "packages/vlog/index/postings/postings.ts",
        from: "const erased = this.erasedSeqs(range.stream, range.after);",
        to: "const erased = (range.backward || idOfKey(range.stream, 4) === 0) && this.erasedSeqs(range.stream, range.after);",
      },
    ],
  },
  "an erasure that is recorded as finished without waiting for storage": {
    checker: "deadline",
    says: /(files|journal)$/,
    seed: 2,
    patches: [{ file: "packages/vlog/janitor/deadline.ts", from: 'role === "orderer"', to: 'role !== "gateway"' }],
  },
  "an erasure that leaves removed rows in the index's file": {
    checker: "deadline",
    says: /index$/,
    seed: 2,
    patches: [
      { file: "packages/vlog/janitor/janitor.ts", from: "yield* wait((done) => store.rewrite(done));", to: "" },
    ],
  },
  "a report before fsync": {
    checker: "durability",
    says: /is cut with \d of \d copies/,
    seed: 3,
    patches: [
      {
        file: "apps/storage/core/copies.ts",
        from: "if (this.sharesCommit) return this.count",
        to: "return this.count",
      },
    ],
  },
  "a journal that takes an entry's first sector for all of it": {
    checker: "durability",
    says: /a crash has damaged a journal/,
    seed: 44,
    patches: [{ file: "packages/log/journal/format.ts", from: "if (stamp === position) carried", to: "carried" }],
  },
  "a quorum of one": {
    checker: "durability",
    says: /is cut with 1 of \d copies/,
    seed: 2,
    patches: [{ file: "apps/orderer/core/choose-servers.ts", from: "quorumFor(policy, servers.length)", to: "1" }],
  },
  "a holder dropped before its replacement is durable": {
    checker: "durability",
    says: /takes over segment \d+ without a whole copy/,
    seed: 4,
    patches: [{ file: RECRUITING, from: "heartbeat?.copied.includes(segment.id) &&", to: "heartbeat &&" }],
  },
  "a holder that deletes its copy as soon as a replacement is named": {
    checker: "durability",
    says: /dropped batch/,
    seed: 4,
    patches: [
      {
        file: "apps/storage/core/storage.ts",
        from: "(segment.holders.includes(id) ||",
        to: "((segment.holders.includes(id) && segment.recruit?.from !== id) ||",
      },
    ],
  },
  // The entry is linked afresh, since the hash chain would otherwise make it void.
  "a cut without compare-and-set, which lands after whatever came first": {
    checker: "cuts",
    says: /is not open, or does not move forward/,
    seed: 10,
    patches: [
      { file: SEQUENCER, from: "type Change, encodeEntry", to: "type Change, decodeEntry, encodeEntry" },
      {
        file: SEQUENCER,
        from: "else this.lost(attempt);",
        to: `else {
          this.lost(attempt);
          const { cut } = decodeEntry(attempt.bytes);
          if (cut.length > 0) this.append([], new Map(), cut);
        }`,
      },
      { file: SEQUENCER, from: "Map<string, Proposal>): void {", to: "Map<string, Proposal>, stale?): void {" },
      { file: SEQUENCER, from: "cut: options.quorumCounts.cut()", to: "cut: stale ?? options.quorumCounts.cut()" },
    ],
  },
  "a reused segment id, taken back from an empty segment": {
    checker: "one value per slot",
    says: /is used again/,
    seed: 7,
    patches: [
      {
        file: "packages/log/state.ts",
        from: "this.segments.delete(segment.id);",
        to: "this.segments.delete(segment.id), segment.id === this.nextSegment - 1 && this.nextSegment--;",
      },
    ],
  },
  "log time that follows the wall clock back": {
    checker: "log time",
    says: /it falls/,
    seed: 11,
    patches: [{ file: "apps/orderer/core/log-clock.ts", from: "Math.max(last, Math.floor(slow))", to: "wall" }],
  },
  "no deduplication": {
    checker: "exactly once",
    says: /is in the log twice/,
    seed: 3,
    patches: [
      { file: JUDGE, from: "producer !== undefined && frame.number < next", to: "false" },
      { file: JUDGE, from: "next: next + 1", to: "next: Math.max(next, frame.number + 1)" },
    ],
  },
  "a refused append whose records in other books are shown": {
    checker: "outcomes",
    says: /was refused as not_found, but is at/,
    seed: 1,
    patches: [
      { file: JUDGE, from: "if (this.refuse(append))", to: "if (this.refuse(append) && !this.ids.includes(0))" },
      {
        file: JUDGE,
        from: "const id = this.ids[book]!;",
        to: "if (!this.ids[book]) { runStart++; this.records--; continue; } const id = this.ids[book];",
      },
    ],
  },
  "an SDK that says `unavailable` of what may have been written": {
    checker: "outcomes",
    says: /was refused as unavailable, but is at/,
    seed: 4,
    patches: [
      { file: "packages/sdk/append/core/producer.ts", from: 'problem.code === "outcome_unknown"', to: "false" },
    ],
  },
  "an acknowledgement of a retry with the retry's own seq": {
    checker: "outcomes",
    says: /was acknowledged at seq \d+, but is at/,
    seed: 6,
    patches: [
      {
        file: JUDGE,
        from: "judgeRepeat(producer, frame.number, frame.digest)",
        to: "{ ...judgeRepeat(producer, frame.number, frame.digest), first }",
      },
    ],
  },
  "an append that does not wait for earlier ones under another producer": {
    checker: "producer order",
    says: /overtook/,
    seed: 3,
    patches: [{ file: "packages/sdk/append/core/call-order.ts", from: "this.follow(frame, earlier);", to: ";" }],
  },
  "a condition that misses the very next seq": {
    checker: "conditions",
    says: /was accepted, though/,
    seed: 96,
    patches: [{ file: JUDGE, from: "Math.max(after, book.floor)", to: "Math.max(after + 1, book.floor)" }],
  },
  "an index that restarts without its producers": {
    checker: "indexes",
    says: /differs from/,
    seed: 2,
    patches: [
      {
        file: "packages/vlog/index/log-index.ts",
        from: "[...catalog.tables, places]",
        to: "[...catalog.tables.filter((table) => table !== catalog.producers), places]",
      },
    ],
  },
  "a read that does not wait for the position that it brings": {
    checker: "pages",
    says: /brought position/,
    seed: 22,
    patches: [
      {
        file: "packages/vlog/role/gateway-role.ts",
        from: "position !== undefined && position <= this.index.position",
        to: "position !== undefined",
      },
    ],
  },
  "a read that joins a barrier round already under way": {
    checker: "linearizable reads",
    says: /was answered at \d+, when \d+ was known/,
    seed: 30,
    patches: [
      {
        file: "packages/vlog/leader/read-barrier.ts",
        from: "if (this.next.push(done) === 1)",
        to: "if (this.round) this.round.waiting.push(done); else if (this.next.push(done) === 1)",
      },
    ],
  },
  "a cursor at the end of the log, though the index has not got there": {
    checker: "subscriptions",
    says: /where the log has/,
    seed: 117,
    patches: [
      { file: "packages/vlog/read/page-read.ts", from: "?? 0, before - 1)", to: "?? 0, this.context.head.seq)" },
    ],
  },
  "batches that a seal left out and that are never sent again": {
    checker: "liveness",
    says: /every call is answered/,
    seed: 1,
    patches: [
      { file: "packages/vlog/write/shard-writer.ts", from: "[...excluded, ...this.queue", to: "[...this.queue" },
    ],
  },
  "no repair of a lost server's sealed segments": {
    checker: "liveness",
    says: /is still held by .*, which is lost/,
    seed: 4,
    patches: [{ file: RECRUITING, from: " || isGone(view, id)", to: "" }],
  },
  "one row for the producers of two tenants that chose the same id": {
    checker: "(isolation|outcomes)",
    says: /(only another tenant had used|was acknowledged at seq)/,
    seed: 2,
    needsTenants: true,
    patches: [{ file: JUDGE, from: "frame.producerKey(context.tenant)", to: "frame.producerKey(1)" }],
  },
  "streams that are keyed by the lowest byte of their tenant's id": {
    checker: "isolation",
    says: /which is of/,
    seed: 140,
    needsTenants: true,
    patches: [
      {
        file: "packages/vlog/index/store/keys.ts",
        from: "return keyOfId(tenant) + keyOfId(book)",
        to: "return keyOfId(tenant % 256) + keyOfId(book)",
      },
      {
        file: "packages/vlog/index/postings/memtable.ts",
        from: "let own = this.tenants.get(tenant);",
        to: "let own = this.tenants.get((tenant %= 256));",
      },
    ],
  },
  "a fetch queue that never begins its next turn": {
    checker: "liveness",
    says: /every (call is answered|gateway gives every book)/,
    seed: 32,
    needsTenants: true,
    patches: [{ file: "packages/vlog/cache/fetch-queue.ts", from: "this.turnBytes = 0;", to: "" }],
  },
  "a quota of stored bytes that forgets the appends in flight": {
    checker: "quotas",
    says: /took storedBytes to/,
    seed: 33,
    patches: [
      {
        file: "packages/vlog/operations/storage-quota.ts",
        from: " + reserved.bytes + need.bytes",
        to: " + need.bytes",
      },
    ],
  },
  "a trim that gives no stored bytes back": {
    checker: "usage",
    says: /storedBytes is/,
    seed: 5,
    patches: [{ file: "packages/vlog/index/trimmed-bytes.ts", from: "storedBytes: -bytes", to: "storedBytes: 0" }],
  },
  "a heavy tenant that is blamed for its own wait": {
    checker: "ledger",
    says: /tenant (\d+) is charged .* for \1$/,
    seed: 32,
    patches: [{ file: "packages/vlog/interference/contention.ts", from: "< BLAME_RATIO * own", to: "< own" }],
  },
} satisfies Record<string, Bug>;
