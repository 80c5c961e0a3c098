import { expect, test } from "vitest";
import { MAX_CUT_SEGMENTS, QuorumCounts } from "../../../apps/orderer/core/quorum-counts.ts";
import { LogState } from "../../../packages/log/state.ts";
import { range } from "../../client/records.ts";
import { Scenario } from "./scenario.ts";

const checkpointing = (chunkBytes) => ({
  gateway: { cacheBytes: 1, checkpointLimits: { freedBytes: 1e9, entries: 12, chunkBytes } },
});

async function appendUntil(scenario, holds) {
  const seqs = [];
  while (!holds()) {
    expect(seqs.push(await scenario.append())).toBeLessThan(1000);
    await scenario.clock.runFor(20);
  }
  return seqs;
}

test("the metalog names one chunk of a checkpoint, from which an empty index finds them all", async () => {
  const scenario = await Scenario.start(checkpointing(1));
  const seqs = await appendUntil(scenario, () => scenario.changes("checkpoint").length >= 3);
  const { checkpoint } = scenario.changes("checkpoint").at(-1);
  expect(checkpoint.chunks).toHaveLength(1);
  expect(checkpoint.chunks[0][0] - checkpoint.chain.from).toBeGreaterThan(5);

  const gateway = scenario.all("gateway").at(-1);
  gateway.loseIndex();
  gateway.start();
  await scenario.until(
    "the gateway serves",
    () => gateway.gateway && gateway.gateway.role.whyNotServing() === undefined,
  );
  expect(scenario.trace.count("index loaded from a checkpoint")).toBe(1);
  expect(await scenario.read()).toEqual(seqs);
  await scenario.verify();
});

test("of the chunks between a checkpoint's first and last, another gateway's are not kept", () => {
  const state = new LogState();
  for (const [id, writer] of ["janitor", "deposed"].entries()) state.segments.set(id, { writer });
  state.checkpoints = [{ chunks: [[7, 0, 0, 0]], chain: { writer: "janitor", from: 5 }, namedSeq: 8 }];
  const keptIn = (segment) => range(10).filter((seq) => state.needsChunk(seq, segment));
  expect([keptIn(0), keptIn(1)]).toEqual([[5, 6, 7, 9], [9]]);
});

test("appends go on when the metalog turns out to take no entry as large as a checkpoint's", async () => {
  const scenario = await Scenario.start({ ...checkpointing(1e5), orderers: 1 });
  const open = scenario.metalog.open.bind(scenario.metalog);
  // As with NATS, the writer learns of the limit by breaking it.
  let knownLimit;
  scenario.metalog.open = (machine, process) => {
    const metalog = open(machine, process);
    const append = (after, entry, done) => {
      if (entry.length <= 500) return metalog.append(after, entry, done);
      knownLimit = 500;
      process.after(1, () => done("unknown"));
    };
    return { ...metalog, append, maxEntryBytes: () => knownLimit };
  };
  const { leader } = scenario;
  leader.crash();
  leader.start();
  await scenario.until("it leads again", () => scenario.state.leader.id === leader.runId);
  const seqs = await appendUntil(
    scenario,
    () => scenario.trace.count("a checkpoint is too large for a metalog entry") > 0,
  );
  seqs.push(await scenario.append());
  expect(await scenario.read()).toEqual(seqs);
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
