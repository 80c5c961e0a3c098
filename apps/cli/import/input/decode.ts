import { isAscii } from "node:buffer";
import { getBOMEncoding, normalizeEncoding, TextDecoder } from "@exodus/bytes/encoding.js";
import { CommandFailure, UsageError } from "../../terminal/failure.ts";
import { quoted } from "../../terminal/printable.ts";
import { LF, LineCounter } from "./line-counter.ts";
import { Lookahead } from "./lookahead.ts";
import { InputError, succeeds } from "./row.ts";

const HEAD_BYTES = 256;
/** This includes the line's end, which in UTF-16 has a zero byte whatever the language. */
const NUL_IN_FIRST_LINE = /^[^\r\n]*[\r\n]?\0/;
const NOT_TEXT: [magic: string, advice: string][] = [
  ["504b0304", "a ZIP archive or a workbook. Unpack it, or save the sheet as CSV"],
  ["d0cf11e0", "an Excel workbook. Save the sheet as CSV"],
  ["255044462d", "a PDF document. Export the data as CSV or JSON"],
];

/** Converts a file's bytes to UTF-8 without a byte order mark. Invalid bytes are an error, and are never replaced. */
export async function* decodeToUtf8(source: AsyncIterable<Buffer>, named: string | undefined): AsyncGenerator<Buffer> {
  const bytes = new Lookahead(source);
  const head = await bytes.peek((chunk, total) => total >= HEAD_BYTES || (total >= 8 && chunk.includes(LF)));
  const marked = getBOMEncoding(head);
  const stated = marked ?? named;
  const encoding = stated ?? "utf-8";
  checkStart(head.subarray(0, HEAD_BYTES), encoding, named);
  const lines = new LineCounter();
  /** The first line whose meaning depends on the assumption that the file is UTF-8. */
  let assumedFrom: number | undefined;
  for await (const { text, fault } of decode(bytes, encoding)) {
    const doubtAt = stated || isAscii(text) ? text.length : text.findIndex((byte) => byte >= 0x80);
    lines.pass(text.subarray(0, doubtAt));
    if (!fault && doubtAt < text.length) assumedFrom ??= lines.line;
    lines.pass(text.subarray(doubtAt));
    // Other encodings can look like UTF-8 by chance, so in a chunk with an error only the leading ASCII is trusted.
    yield fault ? text.subarray(0, doubtAt) : text;
    if (fault) throw new InputError(lines.line, `${fault} ${adviceOn(marked !== null, assumedFrom)}`);
  }
}

function checkStart(head: Buffer, encoding: string, named: string | undefined): void {
  if (named !== undefined && (normalizeEncoding(named) ?? "replacement") === "replacement") {
    throw new UsageError(`--encoding cannot be ${quoted(named)}. Try utf-16le, windows-1252 or shift_jis.`);
  }
  const advice = NOT_TEXT.find(([magic]) => head.toString("hex").startsWith(magic))?.[1];
  if (advice) throw new CommandFailure(`this is not a text file: it is ${advice}.`);
  // NUL is a valid character, so the decoder would let these files through.
  if (named === undefined && NUL_IN_FIRST_LINE.test(new TextDecoder(encoding).decode(head))) {
    throw new CommandFailure(
      "the first line has NUL characters. If it is UTF-16, or they are meant, name its encoding with --encoding. " +
        "UTF-32 must be converted to UTF-8, and an archive unpacked.",
    );
  }
}

/** A decoder does not say where it failed, so a second one repeats each chunk, and takes a bad one byte by byte. */
async function* decode(
  bytes: AsyncIterable<Buffer>,
  encoding: string,
): AsyncGenerator<{ text: Buffer; fault?: string }> {
  const [ahead, behind] = [new TextDecoder(encoding, { fatal: true }), new TextDecoder(encoding, { fatal: true })];
  for await (const chunk of bytes) {
    const isValid = succeeds(() => ahead.decode(chunk, { stream: true }));
    let text = "";
    for (const part of isValid ? [chunk] : Array.from(chunk, (byte) => Uint8Array.of(byte))) {
      if (!succeeds(() => (text += behind.decode(part, { stream: true })))) break;
    }
    if (!isValid) return yield { text: Buffer.from(text), fault: `the text is not ${encoding}.` };
    yield { text: Buffer.from(text) };
  }
  if (succeeds(() => ahead.decode())) return;
  yield { text: Buffer.alloc(0), fault: `the file ends in the middle of a character, or is not ${encoding}.` };
}

function adviceOn(isMarked: boolean, assumedFrom: number | undefined): string {
  if (isMarked) return "Its byte order mark says that it is, and overrules --encoding. Correct the line.";
  if (assumedFrom === undefined)
    return "Name the file's encoding with --encoding, such as windows-1252, or correct the line.";
  return (
    "If the rest is UTF-8, correct the line. If not, any rows that went in may be garbled from " +
    `line ${assumedFrom} on: import the whole file into a new book, with --encoding and no --skip.`
  );
}
