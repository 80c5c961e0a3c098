/*
 * What `--resume` carries: the state of the one round that an import left unfinished.
 *
 *   ROWS-DIGEST-DONE[-KEY]
 *
 *   ROWS    how many rows the round has
 *   DIGEST  the start of a hash of those rows, to detect a different file or --skip
 *   DONE    hex; a bit for each of the round's tenants, set if that tenant's rows were written
 *   KEY     the round's idempotency key, if an append went unanswered: nine base-36 digits of time, then random
 */
import { createHash, randomBytes } from "node:crypto";
import { PRODUCER_IDLE_MS } from "../../../packages/wire/limits.ts";
import { CommandFailure, UsageError } from "../terminal/failure.ts";
import { quoted } from "../terminal/printable.ts";
import type { ImportRound } from "./rounds.ts";

const TIME_DIGITS = 9;
/** How long a mark's key stays usable. The server expires keys by its own clock, so this leaves an hour of margin. */
export const KEY_HOURS: number = PRODUCER_IDLE_MS / 3_600_000 - 1;

export interface ResumeMark {
  rows: number;
  digest: string;
  done: bigint;
  key: string | undefined;
}

export function newIdempotencyKey(): string {
  return Date.now().toString(36).padStart(TIME_DIGITS, "0") + randomBytes(8).toString("hex");
}

export function digestOf(round: ImportRound): string {
  const hash = createHash("sha256");
  for (const { tenant, record } of round.rows) hash.update(`${tenant}\n${record.data.text}\n`);
  return hash.digest("hex").slice(0, 8);
}

export function formatResumeMark({ rows, digest, done, key }: ResumeMark): string {
  return [rows, digest, done.toString(16), ...(key ? [key] : [])].join("-");
}

export function parseResumeMark(text: string): ResumeMark {
  const [, rows, digest, done, key] = /^([1-9]\d*)-([\da-f]{8})-([\da-f]+)(?:-([\da-z]{25}))?$/.exec(text) ?? [];
  if (!rows || !digest || !done) throw new UsageError(`${quoted(text)} is not a mark that import printed.`);
  if (key && Date.now() - Number.parseInt(key.slice(0, TIME_DIGITS), 36) > KEY_HOURS * 3_600_000) {
    throw new CommandFailure(
      `the mark is over ${KEY_HOURS} hours old, so the server can no longer tell which of its ${rows} rows it has. ` +
        "Find the last row that went in with `weftlog read --backward --limit 1`, and go on with --skip alone.",
    );
  }
  return { rows: Number(rows), digest, done: BigInt(`0x${done}`), key };
}
