import fc from "fast-check";
import { expect, test } from "vitest";
import { BAD_DATA } from "./model.ts";
import { Pair } from "./pair.ts";
import { SHARDS } from "./rig.ts";

const HOUR_MS = 3_600_000;
const BOOKS = ["a", "ab", "é", "a/$group/x"];

const maybe = <Value>(value: fc.Arbitrary<Value>, oneIn = 2) =>
  fc.oneof({ arbitrary: fc.constant(undefined), weight: oneIn - 1 }, { arbitrary: value, weight: 1 });
const tenant = fc.constantFrom(1, 1, 1, 256);
const book = fc.constantFrom(...BOOKS);
const tag = fc.constantFrom("t", "tt", "ü", "x".repeat(255));
/** A place in the log, as hundredths of its length at the time. */
const spot = fc.oneof(fc.nat(102), fc.integer({ min: 90, max: 100 }));

const record = fc.record({
  book,
  tags: fc.array(tag, { maxLength: 3 }),
  key: maybe(fc.constantFrom("k", "l", "m", "ñ")),
  padding: fc.constantFrom(0, 0, 0, 0, 0, 0, 0, 30, 30, 200, 9000, -1),
});
const append = fc.record({
  records: fc.array(record, { minLength: 1, maxLength: 3 }),
  unless: maybe(fc.array(fc.record({ book, tag: maybe(tag), after: spot }), { minLength: 1, maxLength: 2 }), 3),
});
const frame = fc.record({
  tenant,
  appends: fc.array(append, { maxLength: 3 }),
  producer: maybe(
    fc.record({
      id: fc.constantFrom(0, 255),
      ahead: fc.constantFrom(0, 0, 0, 0, 1, -1, -2),
      digest: fc.constantFrom(0, 0, 0, 1),
    }),
  ),
});
const query = fc.record({
  tenant,
  book: maybe(book),
  bookPrefix: maybe(fc.constantFrom("a", "ab", "é"), 4),
  tags: maybe(fc.array(tag, { minLength: 1, maxLength: 3 })),
  after: maybe(spot),
  before: maybe(spot, 3),
  since: maybe(fc.nat(), 4),
  direction: fc.constantFrom("forward" as const, "backward" as const),
  limit: fc.constantFrom(1, 1, 2, 5, 1000),
  maxBytes: maybe(fc.constantFrom(0, 1, 40, 600), 3),
  partition: maybe(fc.record({ index: fc.nat(2), of: fc.constant(3) }), 4),
  shards: maybe(fc.subarray(SHARDS, { minLength: 1 }), 5),
  onTrimmed: fc.constantFrom(undefined, "skip" as const, "fail" as const),
});

type Step = (pair: Pair) => unknown;

/** A step prints as its name and values, so that a failing run can be read. */
function step<Value>(
  weight: number,
  name: string,
  values: fc.Arbitrary<Value>,
  run: (pair: Pair, value: Value) => unknown,
) {
  const arbitrary = values.map((value): Step => {
    return Object.assign((pair: Pair) => run(pair, value), { toString: () => `${name} ${JSON.stringify(value)}` });
  });
  return { weight, arbitrary };
}

const seqAt = ({ model }: Pair, hundredths: number) => Math.round((model.position * hundredths) / 100);

const steps = fc.oneof(
  step(36, "append", fc.tuple(fc.array(frame, { minLength: 1, maxLength: 2 }), fc.nat(1)), (pair, [frames, shard]) => {
    const dataOf = (padding: number, index: number) =>
      padding < 0 ? BAD_DATA : `"${pair.model.position}.${index}${" ".repeat(padding)}"`;
    let records = 0;
    const made = frames.map(({ tenant, appends, producer }) => {
      const next = (producer && pair.model.producer(tenant, producer.id)?.verdicts.length) ?? 0;
      return {
        tenant,
        producer: producer && { ...producer, number: Math.max(0, next + producer.ahead) },
        appends: appends.map((each) => ({
          records: each.records.map((one) => ({ ...one, data: dataOf(one.padding, records++) })),
          unless: each.unless?.map((one) => ({ ...one, after: seqAt(pair, one.after) })),
        })),
      };
    });
    pair.append(made, 1 + shard);
  }),
  step(24, "read", query, (pair, { after, before, since, ...rest }) => {
    const { records } = pair.model;
    const time = since === undefined ? undefined : records[since % records.length]?.time;
    return pair.read({
      ...rest,
      after: after && seqAt(pair, after),
      before: before && seqAt(pair, before),
      since: time && time + (since! % 3) - 1,
    });
  }),
  step(30, "flush", fc.constant(0), (pair) => pair.rig.flush()),
  step(4, "tail", fc.tuple(tenant, book, maybe(tag)), (pair, values) => pair.tail(...values)),
  step(4, "usage", tenant, (pair, id) => pair.usage(id)),
  step(6, "create", fc.tuple(tenant, book), (pair, values) => pair.open(...values)),
  step(1, "delete", fc.tuple(tenant, book), (pair, [id, book]) => pair.command(id, { type: "deleteBook", book })),
  step(
    4,
    "trim",
    fc.tuple(tenant, book, fc.option(tag, { nil: undefined, freq: 3 }), spot),
    (pair, [id, book, tag, at]) => pair.command(id, { type: "trim", book, tag, through: seqAt(pair, at) }),
  ),
  step(5, "wait", fc.constantFrom(1, 1, 1000, HOUR_MS, 10_000 * HOUR_MS), (pair, ms) => pair.wait(ms)),
  step(1, "wait hours", fc.integer({ min: 20, max: 26 }), (pair, hours) => {
    for (let hour = 0; hour < hours; hour++) pair.wait(HOUR_MS);
  }),
  step(3, "restart", fc.nat(3), async ({ rig }, writes) => {
    const { verdictHash, steadyTime, position } = rig.index;
    await rig.restart(writes);
    expect({ verdictHash: rig.index.verdictHash, steadyTime: rig.index.steadyTime }).toEqual({
      verdictHash,
      steadyTime,
    });
    expect(rig.index.position).toBe(position);
  }),
);

async function check(length: { minLength?: number; maxLength: number }, parameters: fc.Parameters<unknown>) {
  const pairs: Pair[] = [];
  const property = fc.asyncProperty(fc.array(steps, { ...length, size: "max" }), async (script) => {
    const pair = new Pair().open(1, ...BOOKS).open(256, "a", "ab");
    pairs.push(pair);
    // With a quota of tags the fold keeps the count, and without one each question counts afresh.
    pair.command(1, { type: "updateTenant", changes: { quota: { tags: 1000 } } });
    for (const each of script) await each(pair);
    await pair.rig.restart();
    for (const id of [1, 256]) await pair.read({ tenant: id });
    for (const id of [1, 256]) await pair.usage(id);
    pair.command(256, { type: "closeTenant" });
    pair.open(256, "a").append([{ tenant: 256, appends: [{ records: [{ book: "a", tags: [], data: "1" }] }] }]);
    await pair.rig.close();
  });
  await fc.assert(property, { seed: 20_200_225, ...parameters });
  return pairs;
}

test("short histories agree with the model", async () => {
  const pairs = await check({ maxLength: 80 }, { numRuns: 30 });
  expect(pairs.some(({ rig }) => rig.cutFlushes > 0)).toBe(true);
});

test("long histories agree with the model, through merges of two levels", async () => {
  const pairs = await check({ minLength: 700, maxLength: 800 }, { numRuns: 4, endOnFailure: true, unbiased: true });
  expect(pairs.flatMap(({ rig }) => [...rig.mergedLevels])).toContain(1);
  const verdicts = ["judged", "given_up", "early", "forgotten", "idempotency_mismatch"];
  const refusals = ["invalid", "not_found", "trimmed", "condition_failed", "read trimmed", "read not_found"];
  expect(pairs.flatMap(({ seen }) => [...seen])).toEqual(expect.arrayContaining([...verdicts, ...refusals]));
});
