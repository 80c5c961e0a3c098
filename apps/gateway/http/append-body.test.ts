import fc from "fast-check";
import { expect, test } from "vitest";
import { utf8 } from "../../../packages/wire/bytes.ts";
import { WeftlogError } from "../../../packages/wire/errors.ts";
import { FrameBuilder } from "../../../packages/wire/frame.ts";
import * as slicing from "./append-body.ts";

const whole = (slice) => (body, book) => {
  for (let steps = slice(body, book), step = steps.next(); ; step = steps.next()) if (step.done) return step.value;
};
const [parseJsonAppend, parseLinesAppend] = [whole(slicing.parseJsonAppend), whole(slicing.parseLinesAppend)];

const runs = { seed: 3, numRuns: 1000 };
const label = fc.string({ unit: fc.constantFrom("a", "\\", '"', "é", "😀", "}"), minLength: 1, maxLength: 30 });
const source = fc.oneof(
  fc.jsonValue({ maxDepth: 3, stringUnit: "binary" }).map((value) => JSON.stringify(value, null, 1)),
  fc.constantFrom("9007199254740993", "1e400", "-0.0", '{"a":1,"a":2}', '{"__proto__":1}', '"\\u0041"'),
);
const labels = fc.record(
  { tags: fc.array(label, { maxLength: 3 }), key: label, headers: fc.dictionary(label, fc.string(), { maxKeys: 2 }) },
  { requiredKeys: [] },
);
const append = fc.record({
  records: fc.array(fc.record({ labels, source, dataFirst: fc.boolean() }), { minLength: 1, maxLength: 4 }),
  unless: fc.array(fc.record({ tag: label, after: fc.maxSafeNat() }, { requiredKeys: ["after"] }), { maxLength: 2 }),
  space: fc.constantFrom("", " ", "\r\n\t"),
});
type Append = typeof append extends fc.Arbitrary<infer Value> ? Value : never;

function bodyOf({ records, unless, space }: Append) {
  const texts = records.map(({ labels, source, dataFirst }) => {
    const fields = Object.entries(labels).map(([name, value]) => `"${name}"${space}:${JSON.stringify(value)}`);
    fields.splice(dataFirst ? 0 : fields.length, 0, `"data":${space}${source}${space}`);
    return `{${space}${fields.join(`,${space}`)}}`;
  });
  return utf8(`${space}{"records":[${texts.join(`${space},`)}],"unless":${JSON.stringify(unless)}}${space}`);
}

function frameOf({ records, unless }: Pick<Append, "records" | "unless">) {
  const builder = new FrameBuilder();
  const conditions = unless.map((condition) => ({ ...condition, book: "b" }));
  builder.begin(records.length, conditions);
  for (const { labels, source } of records) builder.record("b", labels, source, false);
  return builder.finish();
}

test("a body becomes the frame of its records, with each data's source text untouched", () => {
  fc.assert(
    fc.property(append, (sample) => {
      expect(parseJsonAppend(bodyOf(sample), "b").frame).toEqual(frameOf(sample));
    }),
    runs,
  );
});

test("a damaged body is refused unless JSON.parse takes it too, and leaves nothing behind for the next", () => {
  const strict = new TextDecoder("utf-8", { fatal: true });
  fc.assert(
    fc.property(append, fc.nat(), fc.nat(255), fc.boolean(), (sample, at, byte, cut) => {
      const body = bodyOf(sample);
      const damaged = cut ? body.subarray(0, at % body.length) : body.with(at % body.length, byte);
      let records: number;
      try {
        records = parseJsonAppend(damaged, "b").records;
      } catch (error) {
        expect(error).toBeInstanceOf(WeftlogError);
        expect(parseJsonAppend(body, "b").frame).toEqual(frameOf(sample));
        return;
      }
      expect(JSON.parse(strict.decode(damaged)).records).toHaveLength(records);
    }),
    runs,
  );
});

test("lines become records, whatever ends them", () => {
  const lines = fc.array(fc.json({ maxDepth: 2, stringUnit: "binary" }), { minLength: 1, maxLength: 5 });
  const ends = fc.constantFrom("\n", "\r\n", " \n\n");
  fc.assert(
    fc.property(lines, ends, fc.constantFrom("", "\ufeff"), fc.boolean(), (sources, end, mark, ended) => {
      const records = sources.map((source) => ({ labels: {}, source, dataFirst: true }));
      const body = utf8(mark + sources.join(end) + (ended ? end : ""));
      expect(parseLinesAppend(body, "b").frame).toEqual(frameOf({ records, unless: [] }));
    }),
    runs,
  );
});
