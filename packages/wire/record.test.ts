import { expect, test } from "vitest";
import { ByteReader, ByteWriter } from "./bytes.ts";
import { RecordView, writeRecord } from "./record.ts";

function stored(headers) {
  const [out, view] = [new ByteWriter(), new RecordView()];
  writeRecord(out, { headers }, "0", false);
  const reader = new ByteReader(out.view());
  view.open(reader.bytes, reader.skip(reader.varint()), reader.at);
  return view.headers();
}

test("headers that are used again are written as they are by then", () => {
  let count = 0;
  const [plain, frozen] = [{ a: "1" }, Object.freeze({ b: "1" })];
  const counting = Object.freeze({
    get c() {
      return String(++count);
    },
  });
  expect([stored(frozen), stored(frozen), stored(plain)]).toEqual([{ b: "1" }, { b: "1" }, { a: "1" }]);
  plain.a = "2";
  expect([stored(plain), stored(counting), stored(counting)]).toEqual([{ a: "2" }, { c: "1" }, { c: "2" }]);
});
