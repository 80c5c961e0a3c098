import { extname } from "node:path";
import { type CsvOptions, csvRows } from "./csv/rows.ts";
import { decodeToUtf8 } from "./input/decode.ts";
import { gunzipped } from "./input/gunzip.ts";
import { Lookahead } from "./input/lookahead.ts";
import type { InputRow, NotifyUser } from "./input/row.ts";
import { firstByte, jsonRows } from "./json/rows.ts";
import { OPEN_ARRAY, OPEN_OBJECT } from "./json/splitters.ts";

export type FileFormat = "csv" | "tsv" | "json" | "jsonl";

const EXTENSIONS: Record<string, FileFormat> = {
  ".csv": "csv",
  ".tsv": "tsv",
  ".tab": "tsv",
  ".json": "json",
  ".jsonl": "jsonl",
  ".ndjson": "jsonl",
};

export interface FileReadOptions extends CsvOptions {
  /** The file's name. Its extension hints at the format. */
  name: string;
  format?: FileFormat | undefined;
  encoding?: string | undefined;
}

/** Reads a file of any size as rows. It keeps only the file's first lines and one run of rows in memory. */
export async function* readRows(
  source: AsyncIterable<Buffer>,
  options: FileReadOptions,
  notify: NotifyUser,
): AsyncGenerator<InputRow[]> {
  const text = new Lookahead(decodeToUtf8(gunzipped(source), options.encoding));
  const hinted = EXTENSIONS[extname(options.name.toLowerCase().replace(/\.gz$/, ""))];
  const format = options.format ?? hinted ?? (await sniffFormat(text, options));
  if (format === "json" || format === "jsonl") return yield* jsonRows(text, { stated: options.format, hinted });
  const delimiter = options.delimiter ?? (options.format === "tsv" ? "\t" : undefined);
  yield* csvRows(text, { ...options, delimiter, usualDelimiter: format === "tsv" ? "\t" : "," }, notify);
}

async function sniffFormat(text: Lookahead, { delimiter, headerLine, columns }: FileReadOptions): Promise<FileFormat> {
  if (delimiter !== undefined || headerLine !== undefined || columns !== undefined) return "csv";
  const first = await firstByte(text);
  return first === OPEN_ARRAY || first === OPEN_OBJECT ? "json" : "csv";
}
