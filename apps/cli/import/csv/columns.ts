import { counted, quoted } from "../../terminal/printable.ts";
import { indexOfName, listNames } from "../input/field-name.ts";
import { InputError, type InputRow, type NotifyUser } from "../input/row.ts";
import { type CsvRow, isBlank } from "./reader.ts";

const TOTAL = /^(grand |sub)?(total|sum)s?:?$/i;
const UNIT = /^(\[.*\]|\(.*\)|[\p{Sc}%]|°[CF]|[kmc]?[gms]|USD|EUR|GBP)$/u;

export interface ColumnOptions {
  fields: readonly string[];
  allowRagged?: boolean | undefined;
}

/** Turns rows of cells into JSON objects of strings. Building the text directly keeps every name, and their order. */
export class CsvColumns {
  private readonly header: CsvRow;
  private readonly allowRagged: boolean;
  private readonly notify: NotifyUser;
  private readonly names: string[] = [];
  /** Each name as a JSON string followed by a colon. */
  private readonly labels: string[] = [];
  private readonly taken: Set<string>;
  private readonly lastSuffix: Map<string, number> = new Map();
  /** The number of columns, not counting unnamed ones at the end. */
  private readonly width: number;
  private readonly fieldColumns: Map<string, number> = new Map();
  private readonly noted: Set<string> = new Set();
  private rows: number = 0;

  constructor(header: CsvRow, options: ColumnOptions, notify: NotifyUser) {
    this.header = { line: header.line, cells: header.cells.map((cell) => cell.trim()) };
    this.allowRagged = options.allowRagged ?? false;
    this.notify = notify;
    this.taken = new Set(this.header.cells);
    this.width = this.header.cells.findLastIndex((name) => name !== "") + 1;
    this.nameColumns();
    for (const field of options.fields) this.fieldColumns.set(field, this.columnOf(field));
  }

  rowOf({ line, cells }: CsvRow): InputRow {
    if (cells.length !== this.header.cells.length) this.checkRagged(line, cells);
    this.noteOddRow(line, cells);
    this.rows++;
    return { line, text: () => this.textOf(cells), valuesOf: (field) => [cells[this.fieldColumns.get(field)!] ?? ""] };
  }

  private textOf(cells: readonly string[]): string {
    let text = "";
    for (let column = 0; column < Math.max(this.width, cells.length); column++) {
      const cell = cells[column] ?? "";
      if (!this.header.cells[column] && isBlank(cell)) continue;
      while (column >= this.names.length) this.add(this.unusedName(`column_${this.names.length + 1}`));
      text += `${text === "" ? "" : ","}${this.labels[column]!}${JSON.stringify(cell)}`;
    }
    return `{${text}}`;
  }

  private nameColumns(): void {
    const seen = new Set<string>();
    const renamed: string[] = [];
    for (const [column, name] of this.header.cells.entries()) {
      const unique = name !== "" && !seen.has(name) ? name : this.unusedName(name || `column_${column + 1}`);
      if (unique !== name && column < this.width) renamed.push(unique);
      seen.add(name);
      this.add(unique);
    }
    if (renamed.length > 0) this.notify(`Columns with a repeated or empty name are stored as ${listNames(renamed)}.`);
  }

  private unusedName(base: string): string {
    let name = base;
    let suffix = this.lastSuffix.get(base) ?? 1;
    while (this.taken.has(name)) name = `${base}_${++suffix}`;
    this.lastSuffix.set(base, suffix);
    this.taken.add(name);
    return name;
  }

  private add(name: string): void {
    this.names.push(name);
    this.labels.push(`${JSON.stringify(name)}:`);
  }

  private columnOf(field: string): number {
    const column = indexOfName(this.names, field, this.header.line);
    if (column >= 0) return column;
    throw new InputError(this.header.line, `no column is named ${quoted(field)}. There are ${listNames(this.names)}.`);
  }

  /** Rejects a row of the wrong width: after a missing or split cell, values would land under the wrong names. */
  private checkRagged(line: number, cells: readonly string[]): void {
    const fits = cells.length >= this.width && cells.slice(this.header.cells.length).every(isBlank);
    if (fits || this.allowRagged) return;
    throw new InputError(
      line,
      `the row has ${counted(cells.length, "cell")}, but the header has ${this.width}. ` +
        "Correct the row, or add --allow-ragged to take it as it is. If the header was misread, set --header-line or --delimiter.",
    );
  }

  /** Warns once of each kind of row that may not be data, such as a total. Dropping it on a guess could lose data. */
  private noteOddRow(line: number, cells: readonly string[]): void {
    const oddity = this.oddityOf(cells);
    if (oddity === undefined || this.noted.has(oddity)) return;
    this.noted.add(oddity);
    this.notify(`Line ${line} ${oddity}. It counts as a row like any other.`);
  }

  private oddityOf(cells: readonly string[]): string | undefined {
    if (this.header.cells.every((name, column) => name === cells[column])) return "repeats the header";
    if (TOTAL.test(cells[0]!) && cells.some(isBlank)) return "looks like a total";
    const isUnits = this.rows === 0 && cells.some(isBlank) && cells.every((cell) => isBlank(cell) || UNIT.test(cell));
    return isUnits ? "looks like the columns' units" : undefined;
  }
}
