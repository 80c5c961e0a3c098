import fc from "fast-check";
import { expect, test } from "vitest";
import { slotOffsets } from "../../packages/log/batch.ts";
import { COMMAND, commandPart, ONE_HOLE, wrapHeader } from "../../packages/vlog/index/frame-header.ts";
import { FLUSH_LIMITS, type LogIndex } from "../../packages/vlog/index/log-index.ts";
import { admit } from "../../packages/vlog/write/admit.ts";
import { ByteWriter, utf8 } from "../../packages/wire/bytes.ts";
import { WeftlogError } from "../../packages/wire/errors.ts";
import { unpackRefusals } from "../../packages/wire/refusals.ts";
import { damaged } from "../verification/simulation/damage.ts";
import { BAD_DATA } from "./model.ts";
import { frameOf, Pair, partOf } from "./pair.ts";
import { Rig } from "./rig.ts";

const RUNS = { seed: 7, numRuns: 2000 };
const APPENDS = [
  { records: [{ book: "a", tags: ["t", "u"], key: "k", data: "[1]" }], unless: [{ book: "b", tag: "v", after: 0 }] },
  { records: [{ book: "b", tags: [], data: BAD_DATA }] },
  { records: [{ book: "b", tags: [], data: "2" }] },
];

const start = () => new Pair(new Rig(FLUSH_LIMITS)).open(1, "a", "b").rig;
const sizeOf = ({ postings, catalog }: LogIndex) => [postings.fresh.postings, catalog.tables.map((t) => t.unflushed)];
const oneSlot = (content: Uint8Array, tenant = 1) => ({
  slots: 1,
  header: wrapHeader(tenant, 1, content),
  body: ONE_HOLE,
});
const MALFORMED = { code: "invalid" };

test("a damaged frame is refused with a code, or admitted as a header that the index can judge", () => {
  const rig = start();
  const property = fc.property(damaged(frameOf(APPENDS)), (frame) => {
    let part;
    try {
      part = admit(frame, { tenant: 1 });
    } catch (error) {
      expect(error).toBeInstanceOf(WeftlogError);
      return;
    }
    expect(slotOffsets(part.body, part.slots).at(-1)).toBe(part.body.length);
    const [{ judgement }] = rig.write([part]);
    expect(unpackRefusals(judgement.refusals)).toEqual(expect.arrayContaining(part.stubs));
  });
  fc.assert(property, RUNS);
});

test("a damaged header is never fatal, takes exactly its slots, and changes nothing if it is refused", async () => {
  const rig = start();
  const parts = [
    partOf({ tenant: 1, appends: APPENDS }),
    partOf({ tenant: 1, appends: APPENDS, producer: { id: 1, number: 0, digest: 1 } }),
    commandPart(1, { type: "trim", book: "a", tag: "t", through: 50 }),
    commandPart(1, { type: "createBook", book: "c", settings: { metadata: "{}" } }),
  ];
  const property = fc.property(damaged(...parts.map(({ header }) => header)), (header) => {
    const [before, position] = [sizeOf(rig.index), rig.index.position];
    const decisions = rig.write([{ slots: 3, header, body: new Uint8Array(3) }]);
    expect(rig.index.position).toBe(position + 3);
    if (decisions.every((each) => "problem" in each || ("effect" in each && each.effect.problem))) {
      expect(sizeOf(rig.index)).toEqual(before);
    }
  });
  fc.assert(property, RUNS);
  const { verdictHash } = rig.index;
  await rig.restart();
  expect(rig.index.verdictHash).toBe(verdictHash);
});

test.each([
  ["no object", null],
  ["an unknown type", { type: "constructor" }],
  ["a type that is no string", { type: ["trim"], book: "a", through: 1 }],
  ["a missing field", { type: "createBook", book: "c" }],
  ["a name too long for a key", { type: "createBook", book: "c".repeat(5000), settings: {} }],
  ["a tag too long for a key", { type: "trim", book: "a", through: 1, tag: "t".repeat(256) }],
  ["an empty tag", { type: "trim", book: "a", through: 1, tag: "" }],
  ["a token whose id is no string", { type: "addToken", token: { id: { toString: 1 } } }],
])("a command with %s is refused", async (_what, command) => {
  const rig = start();
  const content = Uint8Array.of(COMMAND, ...utf8(JSON.stringify(command)));
  expect(rig.write([oneSlot(content)])).toMatchObject([{ effect: { problem: MALFORMED } }]);
  await rig.flush();
});

test.each(["null", '{"code":{"toString":1}}'])("a stub that holds %s is refused", (json) => {
  const content = new ByteWriter();
  content.raw(Uint8Array.of(0, 0, 0, 0, 0, 3));
  content.text(json);
  expect(start().write([oneSlot(content.view())])).toMatchObject([{ problem: MALFORMED }]);
});

test("a tenant id too large for a key does not stand for another tenant", () => {
  const part = commandPart(2 ** 32 + 1, { type: "deleteBook", book: "a" });
  expect(start().write([part])).toMatchObject([{ problem: MALFORMED }]);
});
