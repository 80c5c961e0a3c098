import { expect, test } from "vitest";
import { ManualHost } from "../../testbed/manual-host.ts";
import { decodeHead, encodeBatch } from "./batch.ts";
import { NO_HASH } from "./entry.ts";
import { Fetcher } from "./fetcher.ts";
import { LogState } from "./state.ts";
import { timingFor } from "./timing.ts";

const BODY = Buffer.from([2, 1, 7]);

test.each([
  { flipped: 0, fetched: { items: [BODY], reclaimedAt: 0 } },
  { flipped: 1, fetched: "corrupt" },
])("a body from another process is verified on arrival, with $flipped bits flipped", ({ flipped, fetched }) => {
  const [host, state] = [new ManualHost(), new LogState()];
  const shard = { name: "s1", policy: "mask", servers: ["s"], quorum: 1, origin: "" };
  const changes = [
    { type: "shard", shard },
    { type: "open", shard: "s1", writer: "g", request: 1 },
  ];
  state.apply({ number: 1, previous: NO_HASH, time: 0, author: "", cut: [], changes }, NO_HASH);
  const [segment] = state.segments.keys();
  const batch = encodeBatch({ segment, number: 0 }, 0, [{ slots: 1, header: Buffer.from([1]), body: BODY }]);
  batch[batch.length - 1] ^= flipped;

  const results = [];
  const fetcher = new Fetcher(host, "g", state, timingFor());
  fetcher.fetch(segment, { kind: "bodies", parts: [{ number: 0 }] }, (result) => results.push(result));
  const items = [batch.subarray(decodeHead(batch).headBytes)];
  fetcher.receive({ type: "fetched", from: "s", id: host.sent[0].id, position: 1, reclaimedAt: 0, items });
  expect(results).toEqual([fetched]);
});
