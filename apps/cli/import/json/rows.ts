import { WeftlogError } from "../../../../packages/wire/errors.ts";
import { JsonScanner } from "../../../../packages/wire/json.ts";
import { MAX_DATA_BYTES } from "../../../../packages/wire/limits.ts";
import { quoted } from "../../terminal/printable.ts";
import { CR, LF, LineCounter } from "../input/line-counter.ts";
import type { Lookahead } from "../input/lookahead.ts";
import { collectRun, InputError, type InputRow, succeeds } from "../input/row.ts";
import { valuesAt } from "./field-path.ts";
import {
  ArraySplitter,
  isSpace,
  type JsonSplitter,
  LineSplitter,
  OPEN_ARRAY,
  type RowText,
  ValueSplitter,
} from "./splitters.ts";

interface FormatHints {
  /** From --format. */
  stated: string | undefined;
  /** From the file's extension. People choose that loosely, so the content can overrule it. */
  hinted: string | undefined;
}

export async function* jsonRows(text: Lookahead, hints: FormatHints): AsyncGenerator<InputRow[]> {
  const splitter = await chooseSplitter(text, hints);
  for await (const texts of splitter.splitAll(text)) {
    yield* collectRun<InputRow>((rows) => {
      for (const rowText of texts) rows.push(rowOf(rowText));
    });
  }
}

async function chooseSplitter(text: Lookahead, { stated, hinted }: FormatHints): Promise<JsonSplitter> {
  if (stated === "jsonl") return new LineSplitter();
  const first = await firstByte(text);
  if (first === OPEN_ARRAY && stated === "json") return new ArraySplitter();
  const [line = "", next] = await firstLines(text, first === OPEN_ARRAY ? 2 : 1);
  const isWhole = succeeds(() => rowOf({ line: 1, bytes: Buffer.from(line) }));
  if (first !== OPEN_ARRAY) return isWhole && hinted !== "json" ? new LineSplitter() : new ValueSplitter();
  return isWhole && (next !== undefined || hinted === "jsonl") ? new LineSplitter() : new ArraySplitter();
}

/** The first byte that is not white space. */
export async function firstByte(text: Lookahead): Promise<number | undefined> {
  const head = await text.peek((chunk, total) => total > MAX_DATA_BYTES || !chunk.every(isSpace));
  return head.find((byte) => !isSpace(byte));
}

/** The first lines that are not blank: at least `count`, unless the text ends or they are too long to be rows. */
async function firstLines(text: Lookahead, count: number): Promise<string[]> {
  let ended = 0;
  let filled = false;
  const head = await text.peek((chunk, total) => {
    for (const byte of chunk) {
      if (filled && (byte === LF || byte === CR)) ended++;
      filled = byte !== LF && byte !== CR && (filled || !isSpace(byte));
    }
    return ended >= count || total > 2 * MAX_DATA_BYTES;
  });
  return head
    .toString()
    .split(/[\r\n]/)
    .filter((line) => line.trim() !== "");
}

function rowOf({ line, bytes }: RowText): InputRow {
  const scanner = new JsonScanner("the row", bytes);
  try {
    scanner.skipValue();
    const data = bytes.subarray(0, scanner.at);
    scanner.expectEnd();
    return { line, text: () => data.toString(), valuesOf: (field) => valuesAt(data, field, line) };
  } catch (error) {
    if (!(error instanceof WeftlogError)) throw error;
    const rest = bytes.toString("utf8", scanner.at, scanner.at + 24).split(/[\r\n]/)[0]!;
    const reason = `${error.message.replace(/ at byte \d+$/, "")}, at ${rest === "" ? "its end" : quoted(rest)}.`;
    throw new InputError(new LineCounter(line).pass(bytes.subarray(0, scanner.at)).line, reason);
  }
}
