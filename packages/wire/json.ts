import { invalid, tooLarge, WeftlogError } from "./errors.ts";
import { MAX_JSON_DEPTH, MAX_PARSED_ITEMS } from "./limits.ts";
import { endOfCharacter } from "./utf8.ts";

const QUOTE = 0x22;
const BACKSLASH = 0x5c;
const END = -1;

/**
 * Checks JSON as bytes and finds where values end, without building them. `JSON.parse` would round long numbers, and
 * has no limit on depth.
 */
export class JsonScanner {
  readonly bytes: Uint8Array;
  at: number;
  /** What errors call the text being read. */
  field: string;
  /** How many more items and fields its containers may hold, all together. */
  itemsLeft: number = 2 ** 30 - 1;
  private readonly start: number;
  private readonly end: number;

  constructor(field: string, bytes: Uint8Array, start: number = 0, end: number = bytes.length) {
    this.field = field;
    this.bytes = bytes;
    this.at = start;
    this.start = start;
    this.end = end;
  }

  /** Steps over white space and returns the next byte, or -1 at the end. */
  peek(): number {
    for (; this.at < this.end; this.at++) {
      const byte = this.bytes[this.at]!;
      if (byte > 0x20 || (byte !== 0x20 && byte !== 0x0a && byte !== 0x0d && byte !== 0x09)) return byte;
    }
    return END;
  }

  /** Steps over `character` if it comes next. */
  accept(character: string): boolean {
    if (this.peek() !== character.charCodeAt(0)) return false;
    this.at++;
    return true;
  }

  expect(character: string): void {
    if (!this.accept(character)) throw this.fault(`expected ${character}`);
  }

  expectEnd(): void {
    if (this.peek() !== END) throw this.fault("more follows the value");
  }

  /** Steps over one value. `depth` counts the containers around it that the limit applies to. */
  skipValue(depth: number = 0): void {
    const byte = this.peek();
    if (byte === QUOTE) this.skipString();
    else if (byte === 0x7b) this.skipContainer("}", depth + 1);
    else if (byte === 0x5b) this.skipContainer("]", depth + 1);
    else if (byte === 0x74) this.skipWord("true");
    else if (byte === 0x66) this.skipWord("false");
    else if (byte === 0x6e) this.skipWord("null");
    else this.skipNumber();
  }

  skipString(): void {
    if (this.peek() !== QUOTE) throw this.fault("expected a string");
    const { bytes, end } = this;
    let at = this.at + 1;
    while (at < end && bytes[at] !== QUOTE) {
      const byte = bytes[at]!;
      if (byte >= 0x20 && byte < 0x80 && byte !== BACKSLASH) at++;
      else at = this.endOfSpecial(at);
    }
    this.at = at;
    if (at >= end) throw this.fault("a string does not end");
    this.at++;
  }

  private skipContainer(close: "}" | "]", depth: number): void {
    if (depth > MAX_JSON_DEPTH) throw tooLarge(this.field, MAX_JSON_DEPTH, "levels of nesting");
    this.at++;
    if (this.accept(close)) return;
    do {
      if (--this.itemsLeft < 0) throw tooManyItems(this.field);
      if (close === "}") {
        this.skipString();
        this.expect(":");
      }
      this.skipValue(depth);
    } while (this.accept(","));
    this.expect(close);
  }

  private endOfSpecial(at: number): number {
    this.at = at;
    const byte = this.current();
    if (byte < 0x20) throw this.fault("a string holds a raw control character");
    if (byte === BACKSLASH) return this.endOfEscape();
    const next = endOfCharacter(this.bytes, at, this.end);
    if (next < 0) throw this.fault("the text is not UTF-8");
    return next;
  }

  private endOfEscape(): number {
    this.at++;
    const letter = String.fromCharCode(this.current());
    if ('"\\/bfnrt'.includes(letter)) return this.at + 1;
    if (letter !== "u") throw this.fault("an escape is unknown");
    for (let digit = 0; digit < 4; digit++) {
      this.at++;
      const lower = this.current() | 0x20;
      if (!isDigit(this.current()) && !(lower >= 0x61 && lower <= 0x66)) throw this.fault("expected a hex digit");
    }
    return this.at + 1;
  }

  private skipWord(word: string): void {
    for (let index = 0; index < word.length; index++, this.at++) {
      if (this.current() !== word.charCodeAt(index)) throw this.fault(`expected ${word}`);
    }
  }

  private skipNumber(): void {
    if (this.current() === 0x2d) this.at++;
    if (this.current() === 0x30) this.at++;
    else this.skipDigits("expected a value");
    if (this.current() === 0x2e) {
      this.at++;
      this.skipDigits("expected a digit");
    }
    if ((this.current() | 0x20) === 0x65) {
      this.at++;
      if (this.current() === 0x2b || this.current() === 0x2d) this.at++;
      this.skipDigits("expected a digit");
    }
  }

  private skipDigits(reason: string): void {
    if (!isDigit(this.current())) throw this.fault(reason);
    while (isDigit(this.current())) this.at++;
  }

  private current(): number {
    return this.at < this.end ? this.bytes[this.at]! : END;
  }

  private fault(reason: string): WeftlogError {
    return invalid(this.field, `is not valid JSON: ${reason} at byte ${this.at - this.start}`);
  }
}

function tooManyItems(field: string): WeftlogError {
  const message = `${field} has over ${MAX_PARSED_ITEMS} items and fields, which is more than any request can use`;
  return new WeftlogError("invalid", message, { field, limit: MAX_PARSED_ITEMS });
}

function isDigit(byte: number): boolean {
  return byte >= 0x30 && byte <= 0x39;
}

/** Throws unless the bytes are exactly one JSON value within the depth limit. */
export function checkJson(field: string, bytes: Uint8Array, start: number = 0, end: number = bytes.length): void {
  const scanner = new JsonScanner(field, bytes, start, end);
  scanner.skipValue();
  scanner.expectEnd();
}

/** As `checkJson`, for text that is to be parsed. It also limits the items, since each then takes tens of bytes. */
export function checkParsable(field: string, bytes: Uint8Array, start: number): void {
  const scanner = new JsonScanner(field, bytes, start);
  scanner.itemsLeft = MAX_PARSED_ITEMS;
  scanner.skipValue();
  scanner.expectEnd();
}
