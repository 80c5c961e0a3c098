import fc from "fast-check";
import { expect, test } from "vitest";
import { utf8 } from "./bytes.ts";
import { WeftlogError } from "./errors.ts";
import { checkJson } from "./json.ts";
import { isUtf8 } from "./utf8.ts";

const strict = new TextDecoder("utf-8", { fatal: true, ignoreBOM: true });

function succeeds(attempt: () => unknown) {
  try {
    attempt();
    return true;
  } catch {
    return false;
  }
}

function expectSameAsJsonParse(bytes: Uint8Array) {
  if (succeeds(() => JSON.parse(strict.decode(bytes)))) checkJson("data", bytes);
  else expect(() => checkJson("data", bytes)).toThrow(WeftlogError);
}

const runs = { seed: 7, numRuns: 3000 };

test("accepts all that JSON.stringify writes, indented or not", () => {
  const values = fc.jsonValue({ stringUnit: "binary", maxDepth: 4 });
  fc.assert(
    fc.property(values, fc.constantFrom("", " ", "\t\r"), (value, indent) => {
      checkJson("data", utf8(JSON.stringify(value, null, indent)));
    }),
    runs,
  );
});

test("agrees with JSON.parse on texts made of JSON's own pieces", () => {
  const pieces = fc.constantFrom(...Array.from('{}[],:"\\ \n-+.eE019u/é\0'), "true", "null", "fals", "\\u00", '"a"');
  const texts = fc.array(pieces, { maxLength: 6 }).map((parts) => utf8(parts.join("")));
  fc.assert(fc.property(texts, expectSameAsJsonParse), { ...runs, numRuns: 10_000 });
});

test("agrees with JSON.parse on valid texts with one byte changed or the end cut off", () => {
  fc.assert(
    fc.property(fc.json({ stringUnit: "binary", maxDepth: 3 }), fc.nat(), fc.nat(255), (text, at, byte) => {
      const bytes = utf8(text);
      expectSameAsJsonParse(bytes.subarray(0, at % bytes.length));
      bytes[at % bytes.length] = byte;
      expectSameAsJsonParse(bytes);
    }),
    runs,
  );
});

test("looks at nothing outside the range that it is given", () => {
  const bytes = utf8('"ab"12');
  checkJson("data", bytes, 4, 5);
  expect(() => checkJson("data", bytes, 0, 3)).toThrow("a string does not end");
});

test("takes 128 levels of nesting, and refuses more without using up the stack", () => {
  const nested = (depth: number) => utf8("[".repeat(depth) + "]".repeat(depth));
  checkJson("data", nested(128));
  for (const depth of [129, 1_000_000]) expect(() => checkJson("data", nested(depth))).toThrow("128 levels");
});

test("agrees with the platform on what is UTF-8", () => {
  const edges = [0x41, 0x80, 0x8f, 0x90, 0x9f, 0xa0, 0xbf, 0xc1, 0xc2, 0xdf, 0xe0, 0xed, 0xef, 0xf0, 0xf4, 0xf5];
  fc.assert(
    fc.property(fc.array(fc.constantFrom(...edges), { maxLength: 4 }), (list) => {
      const bytes = Uint8Array.from(list);
      return isUtf8(bytes, 0, bytes.length) === succeeds(() => strict.decode(bytes));
    }),
    { ...runs, numRuns: 10_000 },
  );
});
