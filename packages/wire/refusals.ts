/*
 * A frame's refused appends, as they travel in a verdict and are kept in the index. A frame names a book once however
 * many appends use it, and so does this, which keeps a refusal about as large as what it refuses. For each, in order:
 *
 *   varint  the append's index, less that of the one before
 *   u8      its code's index in CODES, or 255
 *   blob    empty if the details were left out; else a u8 and then
 *             0  text: the problem as JSON
 *             1  text: a book that does not exist
 *             2  text: a book; varint: its floor
 *             3  texts: a book, and a tag or ""; varints: the condition's seq, and the stream's last
 *
 * A text is the varint 0 and a blob, or a varint N for the Nth that was written so.
 */
import { ByteReader, ByteWriter, malformed, NO_BYTES } from "./bytes.ts";
import type { ErrorCode, Problem } from "./errors.ts";

/** These are stored, so new ones go at the end. */
const CODES: readonly ErrorCode[] = [
  "invalid",
  "forbidden",
  "not_found",
  "condition_failed",
  "trimmed",
  "too_large",
  "quota_exceeded",
];
const OTHER_CODE = 255;
const [AS_JSON, MISSING, TRIMMED, FAILED] = [0, 1, 2, 3];
/** Refusals past this size have only their code. No frame that the SDK fills comes near it. */
const MAX_DETAILED_BYTES = 512 * 1024;

export interface AppendRefusal {
  /** The append's index in its frame. */
  append: number;
  problem: Problem;
}

export function noSuchBook(book: string): Problem {
  return { code: "not_found", message: `book ${JSON.stringify(book)} does not exist; create it first`, book };
}

export function trimmed(book: string, tag: string | undefined, floor: number): Problem {
  const message = `${describe(book, tag)} was trimmed through seq ${floor}; go on after that`;
  return { code: "trimmed", message, book, ...(tag !== undefined && { tag }), floor };
}

export function conditionFailed(book: string, tag: string | undefined, after: number, last: number): Problem {
  const message = `${describe(book, tag)} has a record past seq ${after}: its last is ${last}`;
  return { code: "condition_failed", message, book, ...(tag !== undefined && { tag }), last };
}

export function withoutDetails(code: ErrorCode): Problem {
  return { code, message: `the append was refused as ${code}, among too many others for the details to be kept` };
}

function describe(book: string, tag: string | undefined): string {
  return `${tag === undefined ? "" : `tag ${JSON.stringify(tag)} of `}book ${JSON.stringify(book)}`;
}

/** Takes refusals by rising index. */
export class RefusalWriter {
  private readonly out: ByteWriter = new ByteWriter();
  private readonly texts: Map<string | Problem, number> = new Map();
  private last: number = 0;

  /** If the same `problem` object is added many times, its text is written only once. */
  add(append: number, problem: Problem): void {
    this.write(append, problem.code, AS_JSON, [problem], []);
  }

  noSuchBook(append: number, book: string): void {
    this.write(append, "not_found", MISSING, [book], []);
  }

  trimmed(append: number, book: string, floor: number): void {
    this.write(append, "trimmed", TRIMMED, [book], [floor]);
  }

  conditionFailed(append: number, book: string, tag: string | undefined, after: number, last: number): void {
    this.write(append, "condition_failed", FAILED, [book, tag ?? ""], [after, last]);
  }

  finish(): Uint8Array {
    return this.out.view();
  }

  private write(append: number, code: ErrorCode, kind: number, texts: (string | Problem)[], numbers: number[]): void {
    const { out } = this;
    out.varint(append - this.last);
    out.u8(CODES.includes(code) ? CODES.indexOf(code) : OTHER_CODE);
    this.last = append;
    const start = out.beginBlob(0);
    if (start < MAX_DETAILED_BYTES) {
      out.u8(kind);
      for (const text of texts) this.writeText(text);
      for (const number of numbers) out.varint(number);
    }
    out.endBlob(start, 0);
  }

  private writeText(text: string | Problem): void {
    const known = this.texts.get(text);
    this.out.varint(known ?? 0);
    if (known !== undefined) return;
    this.texts.set(text, this.texts.size + 1);
    this.out.text(typeof text === "string" ? text : JSON.stringify(text));
  }
}

export function packRefusals(refusals: readonly AppendRefusal[]): Uint8Array {
  if (refusals.length === 0) return NO_BYTES;
  const writer = new RefusalWriter();
  for (const { append, problem } of refusals) writer.add(append, problem);
  return writer.finish();
}

/** Visits each refusal without building its problem. A code that the list lacks comes as `undefined`. */
export function eachRefusal(
  packed: Uint8Array,
  visit: (append: number, code: ErrorCode | undefined, detailsStart: number, detailsEnd: number) => void,
): void {
  if (packed.length === 0) return;
  for (let append = 0, reader = new ByteReader(packed); !reader.done;) {
    visit((append += reader.varint()), CODES[reader.u8()], reader.skip(reader.varint()), reader.at);
  }
}

/** The same refusals, with the details dropped from those that end after the first `detailedBytes`. */
export function abridgeRefusals(packed: Uint8Array, detailedBytes: number): Uint8Array {
  if (packed.length <= detailedBytes) return packed;
  const out = new ByteWriter(2 * detailedBytes);
  for (const reader = new ByteReader(packed); !reader.done;) {
    out.varint(reader.varint());
    out.u8(reader.u8());
    const details = reader.blob();
    out.blob(reader.at <= detailedBytes ? details : NO_BYTES);
  }
  return out.view();
}

export function unpackRefusals(packed: Uint8Array): AppendRefusal[] {
  const refusals: AppendRefusal[] = [];
  const texts: string[] = [];
  eachRefusal(packed, (append, code = "internal", start, end) => {
    const problem = start === end ? withoutDetails(code) : readProblem(new ByteReader(packed, start, end), texts);
    refusals.push({ append, problem });
  });
  return refusals;
}

function readProblem(reader: ByteReader, texts: string[]): Problem {
  const text = (): string => {
    const found = texts[(reader.varint() || texts.push(reader.text())) - 1];
    if (found === undefined) throw malformed("a refusal refers to a text that it does not hold");
    return found;
  };
  const kind = reader.u8();
  if (kind === MISSING) return noSuchBook(text());
  if (kind === TRIMMED) return trimmed(text(), undefined, reader.varint());
  if (kind === FAILED) return conditionFailed(text(), text() || undefined, reader.varint(), reader.varint());
  const json = text();
  try {
    return JSON.parse(json) as Problem;
  } catch {
    throw malformed("a refusal is not JSON");
  }
}
