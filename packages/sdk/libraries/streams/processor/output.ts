/** Outputs are checked and copied as they are emitted, so that a bad one fails its own step and never a commit. */
import { JsonText, type NewRecord } from "../../../index.ts";
import {
  ByteReader,
  ByteWriter,
  checkFields,
  checkName,
  copyData,
  HIDDEN_MARK,
  invalid,
  MAX_JSON_DEPTH,
  type RecordLabels,
  RecordView,
  writeRecord,
} from "../../../internal.ts";

/** A header that names the tenant-wide processor which wrote a record, so that it can skip its own outputs. */
export const ORIGIN_HEADER: string = "weftlog-processor";

const OUTPUT_FIELDS = ["book", "data", "tags", "key", "headers"];
/** An append's own bytes for each record, at most. */
const FRAMING_BYTES = 12;
/** Each tag counts as at least this much, so a commit within its limit on bytes is also within an append's on tags. */
const TAG_BYTES = 136;

export interface Output<Data = unknown> extends NewRecord<Data> {
  book: string;
}

export interface CheckedOutput extends Output {
  data: JsonText | Uint8Array;
}

export function copyOutput(output: Output, origin: string | undefined): CheckedOutput {
  checkFields("output", output, OUTPUT_FIELDS);
  const { book, key, tags, data } = output;
  if (typeof book !== "string") throw invalid("book", "must be a name: step.emit({ book, data })");
  const headers = headersOf(output.headers, origin);
  return { book, key, tags: Array.isArray(tags) ? [...tags] : tags, headers, data: copyData(data, undefined) };
}

export function checkOutputBook(field: string, book: string): void {
  checkName("book", field, book);
  if (book.includes(HIDDEN_MARK)) throw invalid(field, `must not hold "${HIDDEN_MARK}", which marks bookkeeping`);
}

/** Checks an output as the server would. Gives a bound on the bytes that it adds to an append, less its book's name. */
export function weighOutput(output: CheckedOutput, isParsed: boolean, validKey: string | undefined): number {
  const { key, tags, headers, data } = output;
  const isBare = tags === undefined && headers === undefined && (key === undefined || key === validKey);
  // JSON from `stringify` can be refused only for its size or depth, and this text is too short for either.
  if (isBare && isParsed && data instanceof JsonText && data.text.length <= 2 * MAX_JSON_DEPTH) {
    return FRAMING_BYTES + 3 * (data.text.length + (key?.length ?? 0));
  }
  return Math.max(FRAMING_BYTES + checkRecord(output, data), TAG_BYTES * (tags?.length ?? 0));
}

const scratch = new ByteWriter(1024);
const view = new RecordView();

function checkRecord(labels: RecordLabels, data: JsonText | Uint8Array): number {
  scratch.length = 0;
  if (data instanceof JsonText) writeRecord(scratch, labels, data.text, false);
  else writeRecord(scratch, labels, data, true);
  const reader = new ByteReader(scratch.bytes, 0, scratch.length);
  view.open(scratch.bytes, reader.skip(reader.varint()), scratch.length);
  view.check();
  return scratch.length;
}

/** Drops an origin that was copied from an input, or that processor would skip a record that is not its own. */
function headersOf(given: Output["headers"], origin: string | undefined): Output["headers"] {
  if (given === undefined) return origin === undefined ? undefined : { [ORIGIN_HEADER]: origin };
  if (Object.prototype.toString.call(given) !== "[object Object]") {
    throw invalid("headers", "must be an object of strings");
  }
  const { [ORIGIN_HEADER]: _copied, ...headers } = given;
  return origin === undefined ? headers : { ...headers, [ORIGIN_HEADER]: origin };
}
