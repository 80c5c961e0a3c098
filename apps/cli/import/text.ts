import iconv from "iconv-lite";
import { EXIT, Failure } from "../failure.ts";
import { quoted } from "../printable.ts";
import { type Decoder, GuessingDecoder, NamedDecoder, Utf8Decoder } from "./decoders.ts";
import { LF, LineCounter } from "./lines.ts";
import { Lookahead } from "./lookahead.ts";
import { InputFault, type Notify } from "./row.ts";

const HEAD_BYTES = 256;
/** In hex. UTF-32LE stands before UTF-16LE, whose mark starts its own. */
const BYTE_ORDER_MARKS: [mark: string, encoding: string][] = [
  ["efbbbf", "utf-8"],
  ["fffe0000", "utf-32le"],
  ["0000feff", "utf-32be"],
  ["fffe", "utf-16le"],
  ["feff", "utf-16be"],
];
const NOT_TEXT: [magic: string, advice: string][] = [
  ["504b0304", "a ZIP archive or a workbook. Unpack it, or save the sheet as CSV"],
  ["d0cf11e0", "an Excel workbook. Save the sheet as CSV"],
  ["1f8b", "compressed with gzip. Pipe it in: gunzip -c FILE | weftlog import -"],
  ["255044462d", "a PDF document. Export the data as CSV or JSON"],
];

/** Turns a file's bytes into UTF-8 without a byte order mark. Nothing is ever replaced: what cannot be read is a fault. */
export async function* textOf(
  source: AsyncIterable<Buffer>,
  encoding: string | undefined,
  notify: Notify,
): AsyncGenerator<Buffer> {
  const bytes = new Lookahead(source);
  const head = await bytes.peek((chunk, total) => total >= HEAD_BYTES || (total >= 8 && chunk.includes(LF)));
  const hex = head.toString("hex", 0, 8);
  const advice = NOT_TEXT.find(([magic]) => hex.startsWith(magic))?.[1];
  if (advice) throw new Failure(`this is not a text file: it is ${advice}.`);
  const [mark = "", marked] = BYTE_ORDER_MARKS.find(([each]) => hex.startsWith(each)) ?? [];
  bytes.drop(mark.length / 2);
  const decoder = decoderFor(chooseEncoding(encoding, marked, head.subarray(0, HEAD_BYTES)), notify);
  const lines = new LineCounter();
  function* decode(chunk: Buffer | undefined): Generator<Buffer> {
    const { text, fault } = decoder.decode(chunk);
    lines.pass(text);
    if (text.length > 0) yield text;
    if (fault) throw new InputFault(lines.line, fault);
  }
  for await (const chunk of bytes) yield* decode(chunk);
  yield* decode(undefined);
}

function chooseEncoding(named: string | undefined, marked: string | undefined, head: Buffer): string | undefined {
  if (named !== undefined) {
    if (!iconv.encodingExists(named)) {
      throw new Failure(`${quoted(named)} is no known encoding. Try utf-8, utf-16le or windows-1252.`, EXIT.usage);
    }
    // "utf-16" leaves the byte order to the mark.
    return /^utf.?(16|32)$/i.test(named) ? (marked ?? named) : named;
  }
  if (marked !== undefined || !head.includes(0)) return marked;
  // Delimiters, digits and line ends are ASCII in any language, and in UTF-16 each has a zero byte on the same side.
  const zeros = [0, 1].map((side) => head.filter((byte, at) => byte === 0 && at % 2 === side).length);
  const [even, odd] = zeros as [number, number];
  if (even + odd < head.length / 16 || even + odd < 2) return undefined;
  if (odd > 3 * even) return "utf-16le";
  if (even > 3 * odd) return "utf-16be";
  throw new Failure("this does not look like a text file. If it is one, name its encoding with --encoding.");
}

function decoderFor(encoding: string | undefined, notify: Notify): Decoder {
  if (encoding !== undefined) return /^utf.?8$/i.test(encoding) ? new Utf8Decoder() : new NamedDecoder(encoding);
  return new GuessingDecoder(() =>
    notify("The text is not UTF-8, so it is read as Windows-1252. --encoding overrules that."),
  );
}
