/** Splitters find where each JSON value ends. The values themselves are validated afterwards, in rows.ts. */
import { MAX_DATA_BYTES } from "../../../../packages/wire/limits.ts";
import { CR, LF, LineCounter } from "../input/line-counter.ts";
import { collectRun, InputError, rowTooLong } from "../input/row.ts";

const QUOTE = 0x22;
const COMMA = 0x2c;
const BACKSLASH = 0x5c;
export const OPEN_ARRAY: number = 0x5b;
export const OPEN_OBJECT: number = 0x7b;
const CLOSE_ARRAY = 0x5d;
const CLOSE_OBJECT = 0x7d;

export function isSpace(byte: number): boolean {
  return byte === 0x20 || byte === LF || byte === CR || byte === 0x09;
}

/** The text of one row. */
export interface RowText {
  line: number;
  bytes: Buffer;
}

/** Cuts a text into rows as its chunks arrive. Each byte is looked at once, and at most one row is held. */
export abstract class JsonSplitter {
  protected readonly lines: LineCounter = new LineCounter();
  /** The line on which the open row began, or 0 between rows. */
  protected openLine: number = 0;
  /** What to tell the user when a row passes the limit. */
  protected abstract readonly adviceOnLength: string;
  private chunk: Buffer = Buffer.alloc(0);
  private start: number = 0;
  private earlier: Buffer[] = [];
  private earlierBytes: number = 0;
  private texts: RowText[] = [];

  /** Adds the rows that end in `chunk` to `texts`. `chunk` is `undefined` at the end of the text. */
  private split(chunk: Buffer | undefined, texts: RowText[]): void {
    this.texts = texts;
    this.chunk = chunk ?? Buffer.alloc(0);
    this.start = 0;
    if (!chunk) return this.finish();
    for (let at = 0; at < chunk.length; at++) {
      this.step(chunk[at]!, at);
      this.lines.step(chunk[at]!);
    }
    if (this.openLine === 0) return;
    this.earlierBytes = this.lengthTo(chunk.length);
    this.earlier.push(chunk.subarray(this.start));
  }

  async *splitAll(text: AsyncIterable<Buffer>): AsyncGenerator<RowText[]> {
    for await (const chunk of text) yield* collectRun<RowText>((texts) => this.split(chunk, texts));
    yield* collectRun<RowText>((texts) => this.split(undefined, texts));
  }

  protected abstract step(byte: number, at: number): void;

  /** Called at the end of the text. Closes the last row, or throws if the text may not end here. */
  protected finish(): void {
    if (this.openLine > 0) this.close(0);
  }

  protected open(at: number): void {
    this.openLine = this.lines.line;
    this.start = at;
  }

  protected close(end: number): void {
    const length = this.lengthTo(end);
    const last = this.chunk.subarray(this.start, end);
    this.texts.push({
      line: this.openLine,
      bytes: length === last.length ? last : Buffer.concat([...this.earlier, last]),
    });
    if (this.earlier.length > 0) this.earlier = [];
    this.earlierBytes = 0;
    this.openLine = 0;
  }

  private lengthTo(end: number): number {
    const length = this.earlierBytes + end - this.start;
    if (length > MAX_DATA_BYTES) throw rowTooLong(this.openLine, this.adviceOnLength);
    return length;
  }
}

/** JSON Lines: one row on each line, so a malformed row cannot run on into the next. */
export class LineSplitter extends JsonSplitter {
  protected readonly adviceOnLength: string =
    "If the line holds a list of rows, add --format json, or pick the list out with jq.";

  protected step(byte: number, at: number): void {
    if (this.openLine === 0) {
      if (!isSpace(byte)) this.open(at);
    } else if (byte === LF || byte === CR) this.close(at);
  }
}

/** Values one after another, laid out in any way, as jq prints them. */
export class ValueSplitter extends JsonSplitter {
  protected readonly adviceOnLength: string =
    "Look for a bracket that is never closed. If the rows lie inside it, pick them out: jq -c '.rows[]' FILE.";
  private depth: number = 0;
  private inString: boolean = false;
  private escaped: boolean = false;

  protected step(byte: number, at: number): void {
    if (this.openLine > 0) this.stepInside(byte, at);
    else if (!isSpace(byte) && this.startsValue(byte)) {
      this.open(at);
      if (byte === QUOTE) this.inString = true;
      else if (byte === OPEN_ARRAY || byte === OPEN_OBJECT) this.depth = 1;
    }
  }

  /** Called for every byte between values, except white space. */
  protected startsValue(_byte: number): boolean {
    return true;
  }

  private stepInside(byte: number, at: number): void {
    if (this.inString) this.stepInString(byte, at);
    else if (this.depth === 0) {
      // A number or a word ends only where something else begins.
      if (!isSpace(byte) && byte !== COMMA && byte !== CLOSE_ARRAY) return;
      this.close(at);
      this.step(byte, at);
    } else if (byte === QUOTE) this.inString = true;
    else if (byte === OPEN_ARRAY || byte === OPEN_OBJECT) this.depth++;
    else if ((byte === CLOSE_ARRAY || byte === CLOSE_OBJECT) && --this.depth === 0) this.close(at + 1);
  }

  private stepInString(byte: number, at: number): void {
    if (byte === LF || byte === CR) throw new InputError(this.lines.line, "a JSON string does not end on its line.");
    if (this.escaped) this.escaped = false;
    else if (byte === BACKSLASH) this.escaped = true;
    else if (byte === QUOTE) {
      this.inString = false;
      if (this.depth === 0) this.close(at + 1);
    }
  }
}

/** The elements of one array. A trailing comma is accepted, since it is unambiguous. */
export class ArraySplitter extends ValueSplitter {
  private expected: "[" | "value" | "comma" | "nothing" = "[";

  protected override startsValue(byte: number): boolean {
    const { expected } = this;
    if (expected === "[" && byte === OPEN_ARRAY) this.expected = "value";
    else if (expected === "[" || expected === "nothing") {
      throw new InputError(this.lines.line, "more follows the array's end. If each line is a row, add --format jsonl.");
    } else if (byte === CLOSE_ARRAY) this.expected = "nothing";
    else if ((byte === COMMA) !== (expected === "comma")) {
      throw new InputError(this.lines.line, `the array has a comma ${byte === COMMA ? "too many" : "missing"}.`);
    } else this.expected = byte === COMMA ? "value" : "comma";
    return this.expected === "comma";
  }

  /** An unfinished row is not emitted, because a truncated number would look like a whole one. */
  protected override finish(): void {
    if (this.expected === "nothing") return;
    throw new InputError(this.openLine || this.lines.line, "the file ends before its array does. Was it cut short?");
  }
}
