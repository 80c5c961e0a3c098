import { expect, test } from "vitest";
import type { LogState, Segment } from "../../packages/log/state.ts";
import { timingFor } from "../../packages/log/timing.ts";
import type { LeaderClient } from "../../packages/vlog/leader/leader-client.ts";
import {
  ShardWriter,
  SEGMENT_LIMITS,
  SHARED_WINDOW_BYTES,
  type Submission,
} from "../../packages/vlog/write/shard-writer.ts";
import { GOLD, NOISY, QUIET, sharing } from "./shares.ts";

const FRAME_BYTES = 256 * 1024;
const BODY = new Uint8Array(FRAME_BYTES);

/** A lane to a shard that orders a batch only when the test says so. */
function laneOf(isFair = true) {
  const { host, weights } = sharing(isFair);
  const state = { shards: new Map([["s", { state: "active" }]]) } as unknown as LogState;
  const leaderClient = { ask: () => () => {} } as unknown as LeaderClient;
  const options = { host, weights, state, leaderClient, id: "g", timing: timingFor(), limits: SEGMENT_LIMITS };
  const lane = new ShardWriter("s", { ...options, hasPeers: () => false, nextRequest: () => 1 });
  const segment = { id: 1, request: 1, batches: 0, holders: [] } as unknown as Segment;
  const add = (tenant: number, count: number, bytes = FRAME_BYTES) => {
    weights.saw(tenant);
    for (let nth = 0; nth < count; nth++) {
      const part = { slots: 1, header: new Uint8Array(), body: BODY.subarray(0, bytes) };
      lane.add({ ...part, tenant, arrivedMs: nth, answer: undefined });
    }
    lane.pump();
    lane.opened(segment);
    lane.pump();
  };
  const orderOne = (): Submission[] => {
    segment.batches++;
    const [batch] = lane.settle();
    lane.pump();
    return batch!.submissions;
  };
  const sent = () => lane.unordered.map(({ submissions }) => submissions.map(({ tenant }) => tenant));
  return { lane, segment, add, orderOne, sent };
}

test("a lone tenant has the whole window, and a newcomer's frame leaves at once all the same", () => {
  const { add, sent } = laneOf();
  add(NOISY, 100);
  expect(sent()).toHaveLength(32);
  add(QUIET, 1, 100);
  expect(sent().slice(32)).toEqual([[QUIET]]);
});

test("with fairness off the newcomer waits behind the backlog", () => {
  const { add, orderOne } = laneOf(false);
  add(NOISY, 100);
  add(QUIET, 1, 100);
  expect(Array.from({ length: 101 }, () => orderOne()[0]!.tenant).indexOf(QUIET)).toBe(100);
});

test("a tenant with company has a small window, whatever the size of its frames", () => {
  for (const bytes of [FRAME_BYTES, 16 * 1024]) {
    const { lane, add } = laneOf();
    add(QUIET, 0);
    add(NOISY, 1000, bytes);
    expect(1000 * bytes - lane.queue.cost).toBe(SHARED_WINDOW_BYTES);
  }
});

test("two floods share the window by weight, each in its own order", () => {
  const { add, orderOne } = laneOf();
  add(QUIET, 0);
  add(NOISY, 200);
  add(GOLD, 200);
  const gold = Array.from({ length: 200 }, orderOne).flatMap((frames) =>
    frames.filter(({ tenant }) => tenant === GOLD),
  );
  expect(gold.length).toBeCloseTo(150, -1);
  expect(gold.map(({ arrivedMs }) => arrivedMs)).toEqual([...gold.keys()]);
});

test("frames that a seal left out go before their tenant's others", () => {
  const { lane, segment, add } = laneOf();
  add(QUIET, 1, 100);
  add(NOISY, 10);
  segment.sealed = true;
  lane.settle();
  const frames = Array.from({ length: 11 }, () => lane.queue.take()!);
  expect(frames.filter(({ tenant }) => tenant === NOISY).map(({ arrivedMs }) => arrivedMs)).toEqual([
    ...Array(10).keys(),
  ]);
});
