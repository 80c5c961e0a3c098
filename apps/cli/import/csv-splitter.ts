import { parse } from "csv-parse/sync";
import { CR, LF } from "./lines.ts";
import { InputFault } from "./row.ts";
import { type Piece, Splitter } from "./splitter.ts";

const QUOTE = 0x22;
const SPACE = 0x20;
const NEWLINE = Buffer.from("\n");
const QUOTE_ADVICE =
  'A quote inside a quoted cell is written "". If quotes are plain text in this file, add --no-quotes.';

export interface Dialect {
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

type State = "after delimiter" | "cell start" | "plain" | "quoted" | "after quote";

/**
 * Finds where rows end, and leaves their cells to csv-parse. By itself that either refuses `5" pipe` or lets an unclosed
 * quote swallow the next rows; it also counts a quoted CRLF as two lines, and bounds no row of empty cells.
 */
export class CsvSplitter extends Splitter {
  protected readonly adviceOnLength: string = "Look for a quote that is never closed.";
  private readonly dialect: Dialect;
  private readonly delimiter: number;
  private state: State = "cell start";
  private quoteLine: number = 0;
  /** Whether the open quote holds what only quoting could explain. If not, text may follow it: `"Jaws" (1975)`. */
  private quoteMatters: boolean = false;

  constructor(dialect: Dialect, firstLine: number) {
    super(firstLine);
    this.dialect = dialect;
    this.delimiter = dialect.delimiter.charCodeAt(0);
  }

  cellsOf(pieces: readonly Piece[]): CsvRow[] {
    const { delimiter, spaced, quotes } = this.dialect;
    const records = parse(Buffer.concat(pieces.flatMap(({ bytes }) => [bytes, NEWLINE])), {
      delimiter: spaced ? [`${delimiter} `, delimiter] : delimiter,
      record_delimiter: "\n",
      quote: quotes ? '"' : false,
      relax_quotes: true,
      relax_column_count: true,
    });
    if (records.length !== pieces.length) throw new InputFault(pieces[0]!.line, `quotes from here on do not pair up.`);
    return pieces.map(({ line }, index) => ({ line, cells: records[index]! }));
  }

  protected step(byte: number, at: number): void {
    const endsLine = byte === LF || byte === CR;
    if (this.state === "quoted") {
      if (byte === QUOTE) this.state = "after quote";
      else if (endsLine || byte === this.delimiter) this.quoteMatters = true;
    } else if (endsLine) {
      if (this.openLine > 0) this.close(at);
      this.state = "cell start";
    } else {
      if (this.openLine === 0) this.open(at);
      if (byte === this.delimiter) this.state = this.dialect.spaced ? "after delimiter" : "cell start";
      else if (this.state !== "plain") this.state = this.stateAfter(byte);
    }
  }

  protected finish(): void {
    if (this.state === "quoted") throw new InputFault(this.quoteLine, `a quote is never closed. ${QUOTE_ADVICE}`);
    if (this.openLine > 0) this.close(0);
  }

  private stateAfter(byte: number): State {
    if (this.state === "after quote") {
      if (byte === QUOTE) this.quoteMatters = true;
      else if (this.quoteMatters || byte === 0) throw this.strayQuote();
      return byte === QUOTE ? "quoted" : "plain";
    }
    if (byte === SPACE && this.state === "after delimiter") return "cell start";
    if (byte !== QUOTE || !this.dialect.quotes) return "plain";
    this.quoteLine = this.lines.line;
    this.quoteMatters = false;
    return "quoted";
  }

  private strayQuote(): InputFault {
    const where = this.lines.line === this.quoteLine ? "" : `, on line ${this.lines.line}`;
    return new InputFault(this.quoteLine, `a quote is not closed, or text follows its end${where}. ${QUOTE_ADVICE}`);
  }
}

/** DOS programs end a file with Ctrl-Z. */
export function isBlank(cell: string): boolean {
  return cell.trim() === "" || cell === "\x1a";
}
