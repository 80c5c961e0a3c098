/** Detects a table's delimiter and header line from its first lines. */
import { CommandFailure } from "../../terminal/failure.ts";
import { quoted } from "../../terminal/printable.ts";
import { foldName } from "../input/field-name.ts";
import { InputError } from "../input/row.ts";
import { type CsvDialect, CsvReader, type CsvRow, isBlank } from "./reader.ts";

const DELIMITERS = [",", ";", "\t", "|"];
const MAX_TITLE_ROWS = 30;

export interface CsvSample {
  text: Buffer;
  firstLine: number;
  quotes: boolean;
  /** The fields that the user named. A row that has them all is the header. */
  fields: readonly string[];
}

interface ParsedSample {
  dialect: CsvDialect;
  /** The rows that are not blank. */
  rows: CsvRow[];
  /** The most common number of cells in a row. `agreeing` is how many rows have it. */
  width: number;
  agreeing: number;
}

export function findDialect(sample: CsvSample, delimiter: string | undefined, usual: string): CsvDialect {
  const parsed = delimiter === undefined ? bestParse(sample, usual) : parseSample(sample, delimiter);
  const header = parsed.rows.find(({ cells }) => cells.length === parsed.width)?.cells ?? [];
  const spaced = header.length > 1 && header.slice(1).every((cell) => cell.startsWith(" "));
  return { ...parsed.dialect, spaced };
}

/** Picks the delimiter that gives the most rows of equal width. A tab wins a tie. `usual` is for a single column. */
function bestParse(sample: CsvSample, usual: string): ParsedSample {
  const tables = DELIMITERS.map((delimiter) => parseSample(sample, delimiter)).filter(({ width }) => width > 1);
  const named = tables.filter(({ rows }) => rowNaming(rows, sample.fields) !== undefined);
  const ranked = (named.length > 0 ? named : tables).sort((a, b) => b.agreeing - a.agreeing || b.width - a.width);
  const [best, second] = ranked;
  if (!best) return parseSample(sample, usual);
  const tabbed = ranked.find(({ dialect, agreeing }) => dialect.delimiter === "\t" && agreeing === best.agreeing);
  if (tabbed || second?.agreeing !== best.agreeing || second.width !== best.width) return tabbed ?? best;
  const both = [best, second].map(({ dialect }) => quoted(dialect.delimiter)).join(" or ");
  throw new InputError(best.rows[0]!.line, `the delimiter could be ${both}. Say which with --delimiter.`);
}

function parseSample(sample: CsvSample, delimiter: string, spaced: boolean = false): ParsedSample {
  const dialect = { delimiter, spaced, quotes: sample.quotes };
  const reader = new CsvReader(dialect, sample.firstLine);
  const rows: CsvRow[] = [];
  try {
    for (const chunk of [sample.text, undefined]) reader.read(chunk, (row) => rows.push(row));
  } catch (error) {
    // The error may come from a wrong delimiter or the sample's end. A real one is raised again when rows are read.
    if (!(error instanceof CommandFailure)) throw error;
  }
  return { dialect, rows, ...usualWidth(rows) };
}

/** The most common width. Rows of one cell count half, so that a few titles do not outvote a short table. */
function usualWidth(rows: readonly CsvRow[]): { width: number; agreeing: number } {
  const counts = new Map<number, number>();
  for (const { cells } of rows) counts.set(cells.length, (counts.get(cells.length) ?? 0) + 1);
  const votes = ([width, count]: [number, number]): number => (width === 1 ? count / 2 + 0.5 : count);
  const [width, agreeing] = [...counts].sort((a, b) => votes(b) - votes(a))[0] ?? [1, 0];
  return { width, agreeing };
}

function rowNaming(rows: readonly CsvRow[], fields: readonly string[]): CsvRow | undefined {
  if (fields.length === 0) return undefined;
  const wanted = fields.map(foldName);
  return rows
    .slice(0, MAX_TITLE_ROWS)
    .find(({ cells }) => wanted.every((field) => cells.map(foldName).includes(field)));
}

/** Returns the header's line, and whether anything but blank rows stands above it. */
export function findHeader(sample: CsvSample, dialect: CsvDialect): { line: number; titled: boolean } {
  const { rows, width } = parseSample(sample, dialect.delimiter, dialect.spaced);
  if (rows.length === 0) return { line: sample.firstLine, titled: false };
  const header = namedHeader(rows, sample.fields) ?? guessHeader(rows, width);
  return { line: header.line, titled: header !== rows[0] };
}

/** The row that has all the user's fields, unless it looks like data or a title that merely contains their names. */
function namedHeader(rows: readonly CsvRow[], fields: readonly string[]): CsvRow | undefined {
  const header = rowNaming(rows, fields);
  if (!header) return undefined;
  const index = rows.indexOf(header);
  const isFullest = rows.slice(0, index).every((row) => filledCells(row) < filledCells(header));
  return isFullest && (filledCells(header) > 1 || (index === 0 && rows[1]?.cells.length === 1)) ? header : undefined;
}

function guessHeader(rows: readonly CsvRow[], width: number): CsvRow {
  const index = countTitles(rows, width);
  const [header, next] = [rows[index]!, rows[index + 1]];
  if (index <= MAX_TITLE_ROWS && (next ? !isLikeData(header, next) : index === 0)) return header;
  throw new InputError(
    header.line,
    `${quoted(header.cells.join(", "))} may be data rather than a header. ` +
      "Name the header's line with --header-line, or the columns of a file that has none with --columns.",
  );
}

/**
 * Counts the title rows above the header. A row with one filled cell above a wider table is a title. A row with several
 * may be a header that is too short, so it is a title only if a gap or the types of the cells set it apart.
 */
function countTitles(rows: readonly CsvRow[], width: number): number {
  const fullest = Math.max(...rows.filter(({ cells }) => cells.length === width).map(filledCells));
  // A spreadsheet pads its titles with empty cells.
  const isPadded = (row: CsvRow): boolean => filledCells(row) * 2 <= fullest && isBlank(row.cells.at(-1)!);
  const start = rows.findIndex((row) => row.cells.length === width && !isPadded(row));
  if (start <= 0) return 0;
  const [above, top, below] = [rows[start - 1]!, rows[start]!, rows[start + 1]];
  const headsNumbers = !top.cells.some(isNumeric) && below?.cells.some(isNumeric);
  const isApart = top.line - above.line > 1 || headsNumbers;
  return rows.findIndex((row, index) => {
    if (index === start) return true;
    if (filledCells(row) === 1 || /^#|:$/.test(row.cells[0]!.trim())) return false;
    return !isApart || row.cells.length > width;
  });
}

function isNumeric(cell: string): boolean {
  return /^[-+$€£]?\d[\d\s.,:/TZ+-]*%?$/.test(cell.trim());
}

function filledCells({ cells }: CsvRow): number {
  return cells.filter((cell) => !isBlank(cell)).length;
}

/** Whether a row has numbers in the same columns as the next row. Years do not count, since they often name columns. */
function isLikeData(row: CsvRow, next: CsvRow): boolean {
  const alike = row.cells.every((cell, column) => {
    const below = next.cells[column] ?? "";
    return isBlank(cell) || isBlank(below) || isNumeric(cell) === isNumeric(below);
  });
  return alike && row.cells.some((cell) => isNumeric(cell) && !/^(19|20)\d\d$/.test(cell.trim()));
}
