/** These only find where values end. What lies between is checked afterwards, a row at a time. */
import { CR, LF } from "../input/line-counter.ts";
import { InputError } from "../input/row.ts";
import { JsonSplitter } from "./splitter.ts";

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

/** JSON Lines. A broken row cannot run on into the next. */
export class LineSplitter extends JsonSplitter {
  protected readonly adviceOnLength: string =
    "If the line holds a list of rows, add --format json, or pick the list out with jq.";

  protected step(byte: number, at: number): void {
    if (this.openLine === 0) {
      if (!isSpace(byte)) this.open(at);
    } else if (byte === LF || byte === CR) this.close(at);
  }

  protected finish(): void {
    if (this.openLine > 0) this.close(0);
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

  /** Is shown every byte between values but white space. */
  protected startsValue(_byte: number): boolean {
    return true;
  }

  protected finish(): void {
    if (this.openLine > 0) this.close(0);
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

/** The elements of one array. A comma after the last is let pass, since it can mean nothing else. */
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

  /** An open row is not handed on: a number that was cut short would pass for a whole one. */
  protected override finish(): void {
    if (this.expected === "nothing") return;
    throw new InputError(this.openLine || this.lines.line, "the file ends before its array does. Was it cut short?");
  }
}
