import { OutputClosed } from "./failure.ts";
import { printable, printableLines } from "./printable.ts";

/** What a command prints: `value` with --json, and otherwise `text`, which defaults to a table of `value`'s fields. */
export interface CommandOutput {
  value: object;
  text?: string | undefined;
}

/** Without these listeners a failed write would crash the process. `print` gets the error through its callback. */
export function watchOutput(): void {
  process.stdout.on("error", () => undefined);
  process.stderr.on("error", () => undefined);
}

/** Writes lines to stdout, and resolves once they are flushed, so that a slow reader slows the command. */
export function print(text: string): Promise<void> {
  return new Promise((resolve, reject) => {
    process.stdout.write(`${process.stdout.isTTY ? printableLines(text) : text}\n`, (error) => {
      if (!error) resolve();
      else reject((error as NodeJS.ErrnoException).code === "EPIPE" ? new OutputClosed() : error);
    });
  });
}

export function printJson(value: unknown): Promise<void> {
  return print(JSON.stringify(value));
}

/** Prints the value for a script or the text for a person. */
export function printResult(options: { json?: boolean }, value: unknown, text: string): Promise<void> {
  return options.json ? printJson(value) : print(text);
}

/** Prints a remark that is not part of the command's result, on stderr. */
export function note(text: string): void {
  process.stderr.write(`${printableLines(text)}\n`);
}

export type TableCell = string | number | undefined;

export function table(rows: readonly (readonly TableCell[])[]): string {
  const texts = rows.map((row) => row.map((cell) => printable(String(cell ?? "-"))));
  const widths: number[] = [];
  for (const row of texts) row.forEach((text, column) => (widths[column] = Math.max(widths[column] ?? 0, text.length)));
  const lines = texts.map((row) => row.map((text, column) => text.padEnd(widths[column]!)).join("  "));
  return lines.map((line) => line.trimEnd()).join("\n");
}

/** A table with a row for each defined field of an object. */
export function fieldTable(value: object): string {
  const present = Object.entries(value).filter(([, field]) => field !== undefined);
  return table(present.map(([name, field]) => [name, typeof field === "string" ? field : JSON.stringify(field)]));
}

export async function flushOutput(): Promise<void> {
  for (const stream of [process.stdout, process.stderr]) {
    if (stream.writableLength > 0) await new Promise((resolve) => stream.write("", resolve));
  }
}
