/*
 * An exported tenant is JSON Lines: a "tenant" line, then "book", "records", "floor" and "rows" lines in the order
 * in which an import needs them, and last an "end" line with the SHA-256 of all the lines before it.
 */
import { createHash } from "node:crypto";
import { createReadStream } from "node:fs";
import { createInterface } from "node:readline";
import type { BookSettings, ExportedRow, TenantSettings, TokenAddress } from "../../../packages/wire/calls.ts";
import { CommandFailure } from "../terminal/failure.ts";

export const TENANT_FILE_FORMAT: number = 2;

export type TenantFileLine =
  /** `addresses` are those that its tokens name. Format 1 had no tokens. */
  | {
      type: "tenant";
      format: number;
      name: string;
      settings: TenantSettings;
      through: number;
      addresses?: TokenAddress[];
    }
  | { type: "book"; book: string; settings: BookSettings }
  /** One append as a frame, in base64. */
  | { type: "records"; frame: string; seqs: number[]; times: number[] }
  | { type: "floor"; book: string; tag?: string; floor: number }
  | { type: "rows"; rows: ExportedRow[] }
  /** Format 1 had this in place of a row for a deleted book's floor. */
  | { type: "deleted"; book: string };

export async function* withEndLine(lines: AsyncIterable<TenantFileLine>): AsyncGenerator<string> {
  const hash = createHash("sha256");
  for await (const line of lines) {
    const text = JSON.stringify(line);
    hash.update(text);
    yield `${text}\n`;
  }
  yield `${JSON.stringify({ type: "end", sha256: hash.digest("hex") })}\n`;
}

/** A truncated or altered file is detected only at its end, so read it through once before acting on it. */
export async function* readTenantFile(path: string): AsyncGenerator<TenantFileLine> {
  const hash = createHash("sha256");
  const input = createReadStream(path);
  let number = 0;
  try {
    for await (const raw of createInterface({ input, crlfDelay: Infinity })) {
      const text = ++number === 1 ? raw.replace(/^\uFEFF/, "") : raw;
      const line = parse(text, path, number);
      if (line.type === "end" && line.sha256 === hash.digest("hex")) return;
      if (line.type === "end") throw new CommandFailure(`${path} is damaged: it fails its checksum.`);
      hash.update(text);
      yield line;
    }
  } finally {
    input.destroy();
  }
  throw new CommandFailure(`${path} is cut short: it ends after line ${number}.`);
}

function parse(text: string, path: string, number: number): TenantFileLine | { type: "end"; sha256: string } {
  let line: TenantFileLine | undefined;
  try {
    line = JSON.parse(text) as TenantFileLine;
  } catch {
    // Reported below.
  }
  if (number === 1 && line?.type !== "tenant")
    throw new CommandFailure(`${path} is not from \`weftlog tenant export\`.`);
  if (typeof line?.type !== "string") throw new CommandFailure(`${path} is damaged or cut short at line ${number}.`);
  if (line.type === "tenant" && line.format > TENANT_FILE_FORMAT) {
    throw new CommandFailure(
      `${path} is in format ${line.format}, and this version reads up to ${TENANT_FILE_FORMAT}. Upgrade Weftlog.`,
    );
  }
  return line;
}
