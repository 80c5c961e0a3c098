import { CsvError, parse } from "csv-parse/sync";
import { MAX_DATA_BYTES } from "../../../../packages/wire/limits.ts";
import { CR, LF, LineCounter } from "../input/line-counter.ts";
import { InputError, rowTooLong } from "../input/row.ts";

const NEWLINE = Buffer.from("\n");
const LENGTH_ADVICE = "Look for a quote that is never closed.";
const QUOTE_ADVICE =
  'A quote inside a quoted cell is written "". If quotes are plain text in this file, add --no-quotes.';

export interface CsvDialect {
  /** One ASCII character. */
  delimiter: string;
  /** Whether a space after a delimiter belongs to the delimiter. */
  spaced: boolean;
  quotes: boolean;
}

export interface CsvRow {
  line: number;
  cells: string[];
}

/**
 * Parses CSV by passing whole lines to csv-parse's synchronous parser, because its stream holds back each row until the
 * next begins. Lines and sizes are counted here, because csv-parse counts a quoted CRLF as two lines, and its
 * `max_record_size` does not limit a row of empty cells.
 */
export class CsvReader {
  private readonly dialect: CsvDialect;
  private readonly lines: LineCounter;
  /** The text that has not yet formed a whole row. */
  private rest: Buffer = Buffer.alloc(0);

  constructor(dialect: CsvDialect, firstLine: number) {
    this.dialect = dialect;
    this.lines = new LineCounter(firstLine);
  }

  /** Calls `onRow` for each row that ends in `chunk` and is not blank. Pass `undefined` at the end of the text. */
  read(chunk: Buffer | undefined, onRow: (row: CsvRow) => void): void {
    const { delimiter, spaced, quotes } = this.dialect;
    const text = Buffer.concat([this.rest, chunk ?? NEWLINE]);
    let at = 0;
    const passEmptyLines = (): void => {
      while (text[at] === LF || text[at] === CR) this.lines.step(text[at++]!);
    };
    try {
      parse(text.subarray(0, Math.max(text.lastIndexOf(LF), text.lastIndexOf(CR)) + 1), {
        delimiter: spaced ? [`${delimiter} `, delimiter] : delimiter,
        record_delimiter: ["\n", "\r"],
        skip_empty_lines: true,
        quote: quotes ? '"' : false,
        relax_quotes: true,
        relax_column_count: true,
        on_record: (cells, { bytes: end }) => {
          passEmptyLines();
          const { line } = this.lines;
          if (end - 1 - at > MAX_DATA_BYTES) throw rowTooLong(line, LENGTH_ADVICE);
          if (quotes && cells.some((cell) => cell.startsWith('"')))
            this.checkQuotes(text.toString("utf8", at, end - 1));
          while (at < end) this.lines.step(text[at++]!);
          if (!cells.every(isBlank)) onRow({ line, cells });
          return null;
        },
      });
    } catch (error) {
      // A later chunk may close the quote.
      if (!(error instanceof CsvError && error.code === "CSV_QUOTE_NOT_CLOSED")) throw error;
    }
    passEmptyLines();
    this.rest = text.subarray(at);
    if (!chunk && at < text.length) throw new InputError(this.lines.line, `a quote is never closed. ${QUOTE_ADVICE}`);
    if (this.rest.length > MAX_DATA_BYTES) throw rowTooLong(this.lines.line, LENGTH_ADVICE);
  }

  /**
   * `relax_quotes` admits `5" pipe` and `"Jaws" (1975)`, but also lets an unclosed quote swallow rows up to the next
   * quote. So text may follow a closing quote only if the quotes hold no delimiter, line break or quote.
   */
  private checkQuotes(row: string): void {
    const { delimiter, spaced } = this.dialect;
    const escaped = `\\x${Buffer.from(delimiter).toString("hex")}`;
    const quotedCell = new RegExp(`(?<=^|${escaped}${spaced ? " ?" : ""})"([^"]*(?:""[^"]*)*)"([^${escaped}]?)`, "g");
    for (const { 0: cell, 1: inside = "", 2: after, index } of row.matchAll(quotedCell)) {
      if (!after || !(inside.includes(delimiter) || /["\r\n]/.test(inside))) continue;
      const lineAt = (end: number): number =>
        new LineCounter(this.lines.line).pass(Buffer.from(row.slice(0, end))).line;
      const [first, last] = [lineAt(index), lineAt(index + cell.length)];
      const where = last === first ? "" : `, on line ${last}`;
      throw new InputError(first, `a quote is not closed, or text follows its end${where}. ${QUOTE_ADVICE}`);
    }
  }
}

/** Ctrl-Z counts as blank, because DOS programs end a file with it. */
export function isBlank(cell: string): boolean {
  return cell.trim() === "" || cell === "\x1a";
}
