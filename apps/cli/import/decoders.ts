import { isAscii, isUtf8 } from "node:buffer";
import iconv from "iconv-lite";
import { endOfCharacter } from "../../../packages/wire/utf8.ts";
import { CR, LF } from "./lines.ts";

export interface Decoded {
  /** UTF-8, in whole characters. */
  text: Buffer;
  /** Why what follows `text` cannot be read. */
  fault?: string | undefined;
}

export interface Decoder {
  /** No chunk marks the end. */
  decode(chunk: Buffer | undefined): Decoded;
}

const NOTHING: Buffer = Buffer.alloc(0);
const NAME_IT = "Name the file's encoding with --encoding, or save it as UTF-8.";

export class Utf8Decoder implements Decoder {
  private held: Buffer = NOTHING;

  decode(chunk: Buffer | undefined): Decoded {
    const bytes = Buffer.concat([this.held, chunk ?? NOTHING]);
    const text = chunk ? bytes.subarray(0, endOfWholeCharacters(bytes)) : bytes;
    this.held = bytes.subarray(text.length);
    if (isUtf8(text)) return { text };
    let at = 0;
    for (let next = 0; next >= 0; next = text[at]! < 0x80 ? at + 1 : endOfCharacter(text, at, text.length)) at = next;
    const byte = text[at]!.toString(16).toUpperCase();
    return { text: text.subarray(0, at), fault: `the byte 0x${byte} is not UTF-8, unlike the rest. ${NAME_IT}` };
  }
}

/** Leaves out a last character that the next chunk may complete. */
function endOfWholeCharacters(bytes: Buffer): number {
  for (let back = 1; back <= Math.min(3, bytes.length); back++) {
    const byte = bytes[bytes.length - back]!;
    if (byte >= 0xc0) return back < (byte < 0xe0 ? 2 : byte < 0xf0 ? 3 : 4) ? bytes.length - back : bytes.length;
  }
  return bytes.length;
}

export class NamedDecoder implements Decoder {
  private readonly encoding: string;
  private readonly decoder: ReturnType<typeof iconv.getDecoder>;
  private readonly unitBytes: number;
  private totalBytes: number = 0;
  private held: string = "";

  constructor(encoding: string) {
    this.encoding = encoding;
    this.decoder = iconv.getDecoder(encoding as iconv.Encoding);
    this.unitBytes = /^(utf.?16|ucs.?2)/i.test(encoding) ? 2 : /^(utf.?32|ucs.?4)/i.test(encoding) ? 4 : 1;
  }

  decode(chunk: Buffer | undefined): Decoded {
    this.totalBytes += chunk?.length ?? 0;
    const all = this.held + (chunk ? this.decoder.write(chunk) : (this.decoder.end() ?? ""));
    this.held = chunk && /[\ud800-\udbff]/.test(all.slice(-1)) ? all.slice(-1) : "";
    const text = all.slice(0, all.length - this.held.length);
    // iconv-lite puts U+FFFD for what it cannot read. Only a Unicode encoding can hold that character itself.
    const bad = text.search(this.unitBytes > 1 ? /\p{Surrogate}/u : /\ufffd/);
    if (bad >= 0) return { text: Buffer.from(text.slice(0, bad)), fault: `this is not ${this.encoding}. ${NAME_IT}` };
    const cutShort = !chunk && this.totalBytes % this.unitBytes !== 0;
    return { text: Buffer.from(text), fault: cutShort ? "the file ends in the middle of a character." : undefined };
  }
}

/** UTF-8 for accented Latin letters and for punctuation. Read as Windows-1252 these are pairs that nobody writes. */
const SURELY_UTF8 = /[\xc2\xc3][\x80-\xbf]|\xe2[\x80-\x82][\x80-\xbf]/;
const MAX_HELD_BYTES = 4096;

/** ASCII is the same in UTF-8 and Windows-1252, so the choice waits for the first other byte, however late. */
export class GuessingDecoder implements Decoder {
  private readonly onWindows1252: () => void;
  private chosen: Decoder | undefined;
  private held: Buffer = NOTHING;

  constructor(onWindows1252: () => void) {
    this.onWindows1252 = onWindows1252;
  }

  decode(chunk: Buffer | undefined): Decoded {
    if (this.chosen instanceof Utf8Decoder) return this.chosen.decode(chunk);
    const bytes = Buffer.concat([this.held, chunk ?? NOTHING]);
    const ready = bytes.subarray(0, chunk ? endOfEvidence(bytes) : bytes.length);
    this.held = bytes.subarray(ready.length);
    if (isAscii(ready)) return { text: ready };
    if (!this.chosen && looksLikeUtf8(ready)) {
      this.chosen = new Utf8Decoder();
      const decoded = this.chosen.decode(bytes);
      return chunk || decoded.fault ? decoded : { text: decoded.text, fault: this.chosen.decode(undefined).fault };
    }
    if (!this.chosen) this.onWindows1252();
    this.chosen ??= new NamedDecoder("windows-1252");
    const mixed = ready.toString("latin1").search(SURELY_UTF8);
    if (mixed < 0) return this.chosen.decode(ready);
    const { text, fault } = this.chosen.decode(ready.subarray(0, mixed));
    return { text, fault: fault ?? `this line is UTF-8, but earlier text is Windows-1252. ${NAME_IT}` };
  }
}

/** Whole lines are judged where they are short enough, and never part of a character. */
function endOfEvidence(bytes: Buffer): number {
  const end = Math.max(bytes.lastIndexOf(LF), bytes.lastIndexOf(CR)) + 1;
  return bytes.length - end > MAX_HELD_BYTES ? endOfWholeCharacters(bytes) : end;
}

/** Damaged UTF-8 counts too: it must be refused at the damage, not read as something else. */
function looksLikeUtf8(bytes: Buffer): boolean {
  if (isUtf8(bytes) || SURELY_UTF8.test(bytes.toString("latin1"))) return true;
  let balance = 0;
  for (let at = 0; at < bytes.length; at++) {
    if (bytes[at]! < 0x80) continue;
    const next = endOfCharacter(bytes, at, bytes.length);
    balance += next < 0 ? -1 : 1;
    at = Math.max(at, next - 1);
  }
  return balance > 0;
}
