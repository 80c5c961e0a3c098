import { MAX_DATA_BYTES } from "../../../../packages/wire/limits.ts";
import { LineCounter, offsetOfLine } from "../input/line-counter.ts";
import type { Lookahead } from "../input/lookahead.ts";
import { collectRun, InputError, type InputRow, type NotifyUser } from "../input/row.ts";
import { type ColumnOptions, CsvColumns } from "./columns.ts";
import { type CsvSample, findDialect, findHeader } from "./detect-layout.ts";
import { type CsvDialect, CsvReader } from "./reader.ts";

const SAMPLE_LINES = 100;
const SAMPLE_BYTES = 4 * MAX_DATA_BYTES;

export interface CsvOptions extends ColumnOptions {
  delimiter?: string | undefined;
  headerLine?: number | undefined;
  /** The names for a file without a header. */
  columns?: string[] | undefined;
  quotes?: boolean | undefined;
}

interface TableOptions extends CsvOptions {
  /** The delimiter to assume if the sample shows none. */
  usualDelimiter: string;
}

export async function* csvRows(text: Lookahead, options: TableOptions, notify: NotifyUser): AsyncGenerator<InputRow[]> {
  const [dialect, line] = await skipToTable(text, options, notify);
  const reader = new CsvReader(dialect, line);
  let columns = options.columns && new CsvColumns({ line, cells: options.columns }, options, notify);
  const rowsOf = (chunk: Buffer | undefined): Iterable<InputRow[]> =>
    collectRun<InputRow>((rows) =>
      reader.read(chunk, (row) => {
        if (columns) rows.push(columns.rowOf(row));
        else columns = new CsvColumns(row, options, notify);
      }),
    );
  for await (const chunk of text) yield* rowsOf(chunk);
  yield* rowsOf(undefined);
}

/** Drops the text above the table. Returns the dialect, and the line of the header (with `columns`, the first row). */
async function skipToTable(text: Lookahead, options: TableOptions, notify: NotifyUser): Promise<[CsvDialect, number]> {
  // Excel declares the delimiter in a first line such as "sep=;".
  const declared = /^"?sep=([\t -~])"?[,;\t]*[\r\n]/i.exec((await peekLines(text, 1)).toString("latin1"))?.[1];
  const firstLine = options.headerLine ?? (declared ? 2 : 1);
  await dropLines(text, firstLine - 1);
  const { fields, quotes = true } = options;
  const sample: CsvSample = { text: await peekLines(text, SAMPLE_LINES), firstLine, quotes, fields };
  if (options.headerLine !== undefined && sample.text.length === 0) {
    throw new InputError(firstLine, "the file ends before this line. Check --header-line.");
  }
  const dialect = findDialect(sample, options.delimiter ?? declared, options.usualDelimiter);
  if (options.headerLine !== undefined || options.columns) return [dialect, firstLine];
  const { line, titled } = findHeader(sample, dialect);
  if (titled) notify(`The header is on line ${line}; what stands above it is left out. --header-line overrules that.`);
  await dropLines(text, line - firstLine);
  return [dialect, line];
}

/** The next `count` lines. The result is independent of chunk sizes, so a resumed import detects the same layout. */
async function peekLines(text: Lookahead, count: number): Promise<Buffer> {
  const lines = new LineCounter();
  // One line more shows whether the last one ends in CR or CRLF.
  const head = await text.peek((chunk, total) => lines.pass(chunk).line > count + 1 || total > SAMPLE_BYTES);
  return head.subarray(0, Math.min(offsetOfLine(head, count + 1), SAMPLE_BYTES));
}

async function dropLines(text: Lookahead, count: number): Promise<void> {
  for (let left = count; left > 0;) {
    const head = await peekLines(text, Math.min(left, SAMPLE_LINES));
    if (head.length === 0) return;
    text.drop(head.length);
    left -= new LineCounter().pass(head).line - 1;
  }
}
