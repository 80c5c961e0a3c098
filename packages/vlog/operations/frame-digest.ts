import { createHash } from "node:crypto";
import { ByteWriter } from "../../wire/bytes.ts";
import { openFrame } from "../../wire/frame.ts";
import { RecordView, writeRecord } from "../../wire/record.ts";
import { TRACEPARENT } from "../../wire/telemetry.ts";

const record = new RecordView();

/** Headers are slow to decode, so the work yields after so many bytes of them. */
const SLICE_BYTES = 64 * 1024;

/** The SHA-256 of a frame as it would be without its records' `traceparent` headers, which differ in each retry. */
export function* digestOfFrame(frame: Uint8Array): Generator<void, Uint8Array> {
  const hash = createHash("sha256");
  const { body } = openFrame(frame);
  let hashedTo = 0;
  for (let headersBytes = 0; !body.done;) {
    if (headersBytes > SLICE_BYTES) {
      headersBytes = 0;
      yield;
    }
    const start = body.at;
    record.open(frame, body.skip(body.varint()), body.at);
    if (record.headersStart >= 0) headersBytes += record.dataStart - record.tagsStart;
    const untraced = withoutTrace(record);
    if (untraced === undefined) continue;
    hash.update(frame.subarray(hashedTo, start)).update(untraced);
    hashedTo = body.at;
  }
  return hash.update(frame.subarray(hashedTo)).digest();
}

/** Empty headers count as none, since a traced record does not show which it had. */
function withoutTrace(view: RecordView): Uint8Array | undefined {
  const all = view.headers();
  if (all === undefined) return undefined;
  const { [TRACEPARENT]: trace, ...others } = all;
  const headers = Object.keys(others).length > 0 ? others : undefined;
  if (trace === undefined && headers !== undefined) return undefined;
  const out = new ByteWriter();
  writeRecord(out, { tags: view.tags(), key: view.key(), headers }, view.data(), view.binary);
  return out.view();
}
