import fc from "fast-check";
import { expect, test } from "vitest";
import { WeftlogError } from "../../../packages/wire/errors.ts";
import { MAX_DATA_BYTES } from "../../../packages/wire/limits.ts";
import { Scheduler } from "../fairness/event-loop-scheduler.ts";
import { dataLines, splitBody, recordOfSlice, wholeTextCount } from "./body-codec.ts";
import { offsetOf, parseOffset } from "./offsets.ts";
import { parseRead, parseSettings, parseAppend } from "./parse-request.ts";

const HEADERS = ["content-type", "stream-ttl", "stream-expires-at", "stream-seq", "stream-closed", "last-event-id"];
const PRODUCER = ["producer-id", "producer-epoch", "producer-seq"];
const NEARLY = ["0", "-1", "01", "1e3", "9007199254740992", "now", "sse", "long-poll", "text/plain", "0".repeat(16)];
const time = fc.stringMatching(/^\d{4}-[01]\d-[0-3]\dT[0-2]\d:[0-6]\d:[0-6]\d(\.\d)?(Z|\+[0-2]\d:[0-6]\d)$/);
const text = fc.oneof(fc.string({ unit: "binary-ascii" }), fc.constantFrom(...NEARLY), time);

/** What `parse` gives, or `undefined` for a clear refusal. */
function attempt(parse) {
  try {
    return parse();
  } catch (error) {
    return checkRefusal(error);
  }
}

function checkRefusal(error): undefined {
  if (!(error instanceof WeftlogError) || error.code !== "invalid" || !error.details.field) throw error;
}

test("any headers and query give whole numbers, or a refusal that names the field", () => {
  const headers = fc.dictionary(fc.constantFrom(...HEADERS, ...PRODUCER), text, { maxKeys: 4 });
  const query = fc.dictionary(
    fc.constantFrom("offset", "live", "cursor"),
    fc.array(text, { minLength: 1, maxLength: 2 }),
  );
  const property = fc.property(headers, query, (given, asked) => {
    const { ttlSeconds, expiresAt } = attempt(() => parseSettings(given)) ?? {};
    const { epoch, seq } = attempt(() => parseAppend(given))?.producer ?? {};
    const start = attempt(() => parseRead(new Map(Object.entries(asked)), given))?.start;
    const numbers = [ttlSeconds, expiresAt, epoch, seq, start].filter((value) => typeof value === "number");
    return numbers.every(Number.isSafeInteger);
  });
  fc.assert(property, { numRuns: 2000 });
});

test.each(["2031-02-30T00:00:00Z", "2031-01-01T24:00:00Z", "2031-01-01T00:00:00", "2031-01-01"])(
  "%s is no time of expiry",
  (given) => expect(() => parseSettings({ "stream-expires-at": given })).toThrow("RFC 3339"),
);

test("offsets sort as their seqs do, and lead back to them", () => {
  const property = fc.property(fc.maxSafeNat(), fc.maxSafeNat(), (a, b) => {
    return offsetOf(a) < offsetOf(b) === a < b && parseOffset("offset", offsetOf(a)) === a;
  });
  fc.assert(property);
});

async function messagesIn(body: string) {
  const parts = await new Scheduler().run("acme", splitBody("json", Buffer.from(body)));
  const values = parts.map((part) => JSON.parse(Buffer.from(recordOfSlice(part)[1]).toString()));
  return { parts, messages: values.flatMap((value, at) => (parts[at].as === "pack" ? value : [value])) };
}

test("a body, sound or damaged, gives the messages that JSON.parse finds, or is refused as it refuses", async () => {
  const damage = fc.option(fc.tuple(fc.nat(), fc.constantFrom("", ",", "]", "[", '"', "\\", " ", "0")));
  const property = fc.asyncProperty(fc.jsonValue({ maxDepth: 3 }), fc.nat(2), damage, async (value, indent, edit) => {
    const letters = Array.from(JSON.stringify(value, undefined, indent));
    if (edit) letters[edit[0] % letters.length] = edit[1];
    const body = letters.join("");
    fc.pre(body !== "");
    const found = await messagesIn(body).catch((error) => checkRefusal(error));
    if (found === undefined) expect(() => JSON.parse(body)).toThrow();
    else expect(found.messages).toEqual([JSON.parse(body)].flat());
  });
  await fc.assert(property, { numRuns: 1000 });
});

test("too many messages for one append share a few records, each within the limit, whatever lies among them", async () => {
  const odd = fc.oneof(
    fc.json({ maxDepth: 2 }),
    fc.constantFrom(
      `"${"x".repeat(MAX_DATA_BYTES - 2)}"`,
      `${" ".repeat(MAX_DATA_BYTES)}[]`,
      `"${"y".repeat(65_500)}"`,
    ),
  );
  const property = fc.asyncProperty(
    fc.integer({ min: 9985, max: 40_000 }),
    fc.array(fc.tuple(fc.nat(), odd), { maxLength: 5 }),
    async (count, odds) => {
      const texts = Array.from({ length: count }, (_, n) => `${n}`);
      for (const [at, text] of odds) texts[at % count] = text;
      const body = `[${texts.join()}]`;
      const { parts, messages } = await messagesIn(body);
      expect(JSON.stringify(messages) === JSON.stringify(JSON.parse(body))).toBe(true);
      if (count <= 9990) expect(parts).toHaveLength(count);
      else expect(parts.length).toBeLessThan(20);
      expect(parts.every((part) => recordOfSlice(part)[1].length <= MAX_DATA_BYTES)).toBe(true);
    },
  );
  await fc.assert(property, { numRuns: 20, examples: [9990, 9991].map((count) => [count, []]) });
});

test("of text that is split anywhere, the most records are taken that end with a whole character", () => {
  const property = fc.property(
    fc.string({ unit: "binary" }),
    fc.array(fc.integer({ min: 1, max: 5 })),
    (whole, sizes) => {
      const bytes = Buffer.from(whole);
      const [records, ends] = [[], [0]];
      for (const size of sizes) {
        const start = ends.at(-1);
        if (start >= bytes.length) break;
        records.push({ raw: bytes.subarray(start, start + size) });
        ends.push(start + size);
      }
      expect(wholeTextCount(records)).toBe(ends.findLastIndex((end) => ((bytes[end] ?? 0) & 0xc0) !== 0x80));
    },
  );
  fc.assert(property, { numRuns: 500 });
});

test("a reader of events gets any text back, with a line feed for each line end", () => {
  const property = fc.property(fc.string({ unit: fc.constantFrom("\r", "\n", " ", ":", "é") }), (given) => {
    const [before, ...fields] = Buffer.from(dataLines(Buffer.from(given)))
      .toString()
      .split(/\r\n?|\n/);
    const lines = fields.map((field) => /^data: ?(.*)$/.exec(field)[1]);
    expect([before, lines.join("\n")]).toEqual(["", given.replaceAll(/\r\n?/g, "\n")]);
  });
  fc.assert(property, { numRuns: 500 });
});
