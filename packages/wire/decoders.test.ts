import fc from "fast-check";
import { describe, expect, test } from "vitest";
import { ByteReader, ByteWriter } from "./bytes.ts";
import { WeftlogError } from "./errors.ts";
import { FrameBuilder, openFrame } from "./frame.ts";
import { type Page, PageReader, PageWriter } from "./page.ts";
import { RecordView, writeRecord } from "./record.ts";
import { OUTCOMES } from "./requests.ts";
import {
  type ClientMessage,
  decodeClientMessage,
  decodeServerMessage,
  encodeClientMessage,
  encodeServerMessage,
  type ServerMessage,
} from "./socket.ts";

const runs = { seed: 11, numRuns: 500 };
const whole = fc.oneof(fc.nat(300), fc.maxSafeNat());
const label = fc.string({ unit: fc.constantFrom("a", "/", '"', "é", "\ufeff", "😀"), minLength: 1, maxLength: 40 });
const maybe = <Value>(value: fc.Arbitrary<Value>) => fc.option(value, { nil: undefined });
const bytes = fc.uint8Array({ maxLength: 300, size: "max" });

const record = fc.record({
  tags: fc.array(label, { maxLength: 4 }),
  key: maybe(label),
  headers: maybe(fc.dictionary(label, fc.string({ unit: "grapheme", maxLength: 60, size: "max" }), { maxKeys: 3 })),
  data: bytes,
});
type Written = typeof record extends fc.Arbitrary<infer Value> ? Value : never;

function encodeRecord(written: Written) {
  const out = new ByteWriter();
  writeRecord(out, written, written.data, true);
  return out.view();
}

const partsOf = (view: RecordView) => ({
  tags: view.tags(),
  key: view.key(),
  headers: view.headers(),
  data: view.data(),
});

function decodeRecord(blob: Uint8Array) {
  const reader = new ByteReader(blob);
  const view = new RecordView();
  view.open(blob, reader.skip(reader.varint()), reader.at);
  view.check();
  return partsOf(view);
}

const imported = fc.option(fc.record({ seq: fc.integer({ min: 1, max: 2 ** 40 }), time: whole }), { nil: undefined });
const entries = fc.array(
  fc.record({ step: fc.integer({ min: 1, max: 2 ** 40 }), book: label, tenant: label, imported, record }),
  { maxLength: 4 },
);

const page = fc.tuple(entries, fc.boolean(), fc.constantFrom(true, undefined)).map(([list, backward, hasTenants]) => {
  let seq = 0;
  const rows = list.map(({ step, book, tenant, imported, record }) => {
    const across = { tenant: hasTenants && tenant, imported: hasTenants && imported };
    return { seq: (seq += step), time: Math.floor(seq / 4), book, ...across, record };
  });
  if (backward) rows.reverse();
  const writer = new PageWriter();
  for (const row of rows) {
    const blob = encodeRecord(row.record);
    writer.add(row.seq, row.time, row.book, blob, 0, blob.length, 1, row.tenant, row.imported);
  }
  const records = writer.finish();
  return { rows, page: { cursor: seq, position: seq, more: true, backward, count: rows.length, records, hasTenants } };
});

function decodePage(page: Page) {
  const rows = [];
  for (const reader = new PageReader(page); reader.next();) {
    const { seq, time, book, tenant, imported } = reader;
    rows.push({ seq, time, book, tenant, imported, record: partsOf(reader.record) });
  }
  return rows;
}

const clientMessage: fc.Arbitrary<ClientMessage> = fc.oneof(
  fc.record({
    type: fc.constant("append" as const),
    id: whole,
    request: fc.record({
      tenant: label,
      frame: bytes,
      shard: maybe(label),
      target: maybe(label),
      idempotencyKey: maybe(label),
      traces: maybe(fc.array(fc.stringMatching(/^00-[\da-f]{8}$/), { maxLength: 3 })),
      producer: maybe(
        fc.record({
          id: fc.uint8Array({ minLength: 16, maxLength: 16 }),
          number: whole,
          unanswered: maybe(fc.nat(31)),
        }),
      ),
    }),
  }),
  fc.record({
    type: fc.constant("subscribe" as const),
    id: whole,
    request: fc.record({ tenant: label, after: whole }),
    creditBytes: whole,
  }),
  fc.record({ type: fc.constant("cancel" as const), id: whole }),
);

const problem = fc.record({ code: fc.constant("trimmed" as const), message: fc.string(), floor: whole });
const serverMessage: fc.Arbitrary<ServerMessage> = fc.oneof(
  fc.record({
    type: fc.constant("verdict" as const),
    id: whole,
    verdict: fc.record({
      outcome: fc.constantFrom(...OUTCOMES),
      first: whole,
      time: whole,
      position: whole,
      placementVersion: whole,
      frameBytes: fc.option(fc.integer({ min: 1 }), { nil: undefined }),
      refusals: fc.uint8Array({ maxLength: 8 }),
    }),
  }),
  fc.record({ type: fc.constant("page" as const), id: whole, page: page.map(({ page }) => page) }),
  fc.record({ type: fc.constant("error" as const), id: whole, problem }),
);

const frame = fc.array(fc.tuple(label, record), { minLength: 1, maxLength: 3 }).map((records) => {
  const builder = new FrameBuilder();
  builder.begin(records.length, [{ book: "b", tag: "t", after: 300 }]);
  for (const [book, written] of records) builder.record(book, written, written.data, true);
  return builder.finish();
});

describe("what is written reads back the same", () => {
  test("numbers and texts", () => {
    fc.assert(
      fc.property(whole, fc.string({ unit: "grapheme", maxLength: 200, size: "max" }), (number, text) => {
        const out = new ByteWriter(0);
        out.varint(number);
        out.text(text);
        const reader = new ByteReader(out.view());
        expect([reader.varint(), reader.text(), reader.done]).toEqual([number, text, true]);
      }),
      runs,
    );
  });

  test("records", () => {
    fc.assert(
      fc.property(record, (written) => {
        expect(decodeRecord(encodeRecord(written))).toEqual(written);
      }),
      runs,
    );
  });

  test("pages, in both directions", () => {
    fc.assert(
      fc.property(page, ({ rows, page }) => {
        expect(decodePage(page)).toEqual(rows);
      }),
      runs,
    );
  });

  test("messages", () => {
    fc.assert(
      fc.property(clientMessage, serverMessage, (request, reply) => {
        expect(decodeClientMessage(encodeClientMessage(request))).toEqual(request);
        expect(decodeServerMessage(encodeServerMessage(reply))).toEqual(reply);
      }),
      runs,
    );
  });
});

describe("damaged or random bytes decode or are refused, and never crash", () => {
  const asPage = (records: Uint8Array) => ({ cursor: 0, position: 0, more: false, backward: false, count: 0, records });

  test.each<[string, fc.Arbitrary<Uint8Array>, (bytes: Uint8Array) => unknown]>([
    ["client messages", clientMessage.map(encodeClientMessage), decodeClientMessage],
    ["server messages", serverMessage.map(encodeServerMessage), decodeServerMessage],
    ["records", record.map(encodeRecord), decodeRecord],
    ["pages", page.map(({ page }) => page.records), (records) => decodePage(asPage(records))],
    ["frames", frame, openFrame],
  ])("%s", (_name, valid, decode) => {
    const changes = fc.array(fc.tuple(fc.nat(), fc.nat(255)), { minLength: 1, maxLength: 3 });
    fc.assert(
      fc.property(valid, changes, fc.nat(), bytes, (original, edits, end, noise) => {
        const changed = original.slice();
        for (const [at, byte] of edits) changed[at % changed.length] = byte;
        for (const input of [changed, original.subarray(0, end % (original.length + 1)), noise]) {
          try {
            decode(input);
          } catch (error) {
            if (!(error instanceof WeftlogError)) throw error;
          }
        }
      }),
      runs,
    );
  });

  test("a varint past 2^53, or one that never ends", () => {
    for (const input of [[...Array<number>(7).fill(0x80), 0x10], Array<number>(200).fill(0x80)]) {
      expect(() => new ByteReader(Uint8Array.from(input)).varint()).toThrow("a number is too large");
    }
  });
});
