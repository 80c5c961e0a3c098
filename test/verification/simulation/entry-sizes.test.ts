import { expect, test } from "vitest";
import { MAX_CUT_SEGMENTS, QuorumCounts } from "../../../apps/orderer/core/quorum-counts.ts";
import { LogState } from "../../../packages/log/state.ts";
import { range } from "../../client/records.ts";
import { Stage } from "./stage.ts";

const checkpointing = (chunkBytes) => ({
  gateway: { cacheBytes: 1, checkpointLimits: { freedBytes: 1e9, entries: 12, chunkBytes } },
});

function appendUntil(stage, holds) {
  const seqs = [];
  while (!holds()) {
    expect(seqs.push(stage.append())).toBeLessThan(1000);
    stage.clock.runFor(20);
  }
  return seqs;
}

test("the metalog names one chunk of a checkpoint, from which an empty index finds them all", () => {
  const stage = new Stage(checkpointing(1));
  const seqs = appendUntil(stage, () => stage.changes("checkpoint").length >= 3);
  const { checkpoint } = stage.changes("checkpoint").at(-1);
  expect(checkpoint.chunks).toHaveLength(1);
  expect(checkpoint.chunks[0][0] - checkpoint.chain.from).toBeGreaterThan(5);

  const gateway = stage.all("gateway").at(-1);
  gateway.loseIndex();
  gateway.start();
  stage.until("the gateway serves", () => gateway.gateway && gateway.gateway.whyNotServing() === undefined);
  expect(stage.trace.count("index loaded from a checkpoint")).toBe(1);
  expect(stage.read()).toEqual(seqs);
  stage.verify();
});

test("of the chunks between a checkpoint's first and last, another gateway's are not kept", () => {
  const state = new LogState();
  for (const [id, writer] of ["janitor", "deposed"].entries()) state.segments.set(id, { writer });
  state.checkpoints = [{ chunks: [[7, 0, 0, 0]], chain: { writer: "janitor", from: 5 }, namedSeq: 8 }];
  const keptIn = (segment) => range(10).filter((seq) => state.needsChunk(seq, segment));
  expect([keptIn(0), keptIn(1)]).toEqual([[5, 6, 7, 9], [9]]);
});

test("appends go on when the metalog turns out to take no entry as large as a checkpoint's", () => {
  const stage = new Stage({ ...checkpointing(1e5), orderers: 1 });
  const open = stage.metalog.open.bind(stage.metalog);
  // As with NATS, the writer learns of the limit by breaking it.
  let knownLimit;
  stage.metalog.open = (machine, process) => {
    const metalog = open(machine, process);
    const append = (after, entry, done) => {
      if (entry.length <= 500) return metalog.append(after, entry, done);
      knownLimit = 500;
      process.after(1, () => done("unknown"));
    };
    return { ...metalog, append, maxEntryBytes: () => knownLimit };
  };
  const { leader } = stage;
  leader.crash();
  leader.start();
  stage.until("it leads again", () => stage.state.leader.id === leader.runId);
  const seqs = appendUntil(stage, () => stage.trace.count("a checkpoint is too large for a metalog entry") > 0);
  seqs.push(stage.append());
  expect(stage.read()).toEqual(seqs);
});

test("a cut has a bounded number of segments, and those left out come first in the next", () => {
  const state = new LogState();
  const tally = new QuorumCounts(state);
  const ids = range(MAX_CUT_SEGMENTS + 2);
  for (const id of ids) state.open.set(id, { batches: 0 });
  const cuts = [1, 2].map((batches) => {
    for (const id of ids) tally.raise([id, batches, batches]);
    return tally.cut().map(([id]) => id);
  });
  expect(cuts.map(({ length }) => length)).toEqual([MAX_CUT_SEGMENTS, MAX_CUT_SEGMENTS]);
  expect(new Set(cuts.flat()).size).toBe(ids.length);
});
