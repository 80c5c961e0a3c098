/** Marks are the records that hold a Durable Stream's state. This has their format, and the rule for expiry. */
import { textOf } from "./bytes.ts";
import { WeftlogError } from "./errors.ts";
import { type Page, PageReader } from "./page.ts";

export const MARK_FORMAT: number = 1;
/** Far more than the gateway writes. A larger record is refused without being parsed. */
export const MAX_MARK_BYTES: number = 16 * 1024;
/** A use is recorded only once in this share of the time to live, so a stream may expire that much later. */
const SLACK_SHARE = 0.1;
const MAX_SLACK_MS = 60_000;

export interface StreamMark {
  /** How many marks have been written with this mark's tag. */
  count: number;
  format: number;
  /** By the gateway's clock, which also decides expiry. Log time would stay ahead for good after a wrong jump. */
  atMs: number;
  value: object;
}

/** The value of the mark that is tagged `stream`. */
export interface StreamSettings {
  contentType: string;
  ttlSeconds?: number | undefined;
  /** Milliseconds since 1970. */
  expiresAt?: number | undefined;
}

interface Use {
  settings: StreamSettings;
  usedAtMs: number;
}

/** The time at which the stream expires, unless it is used before then. */
export function expiryOf({ settings, usedAtMs }: Use): number {
  const { ttlSeconds, expiresAt = Infinity } = settings;
  return ttlSeconds === undefined ? expiresAt : usedAtMs + 1000 * ttlSeconds + slackMsOf(ttlSeconds);
}

export function isRenewalDue({ settings: { ttlSeconds }, usedAtMs }: Use): boolean {
  return ttlSeconds !== undefined && Date.now() - usedAtMs >= slackMsOf(ttlSeconds);
}

function slackMsOf(ttlSeconds: number): number {
  return Math.min(1000 * ttlSeconds * SLACK_SHARE, MAX_SLACK_MS);
}

/** The marks in a page. Each is validated, since a token that manages a stream can append anything to its state. */
export function marksIn(page: Page): [seq: number, mark: StreamMark][] {
  const marks: [number, StreamMark][] = [];
  for (const reader = new PageReader(page); reader.next();) {
    const { seq, book, record } = reader;
    const data = record.data();
    const mark: unknown = record.binary || data.length > MAX_MARK_BYTES ? null : JSON.parse(textOf(data));
    if (!isMark(mark, record.tags().includes("stream"))) {
      const message = `record ${seq} of ${JSON.stringify(book)} is not a stream's state in format ${MARK_FORMAT}`;
      const advice = "delete the book, or upgrade if a later release wrote it";
      throw new WeftlogError("invalid", `${message}; ${advice}`, { book });
    }
    marks.push([seq, mark]);
  }
  return marks;
}

function isMark(data: unknown, hasSettings: boolean): data is StreamMark {
  const { format, atMs, value } = (data ?? {}) as Partial<StreamMark>;
  if (format !== MARK_FORMAT || typeof atMs !== "number" || typeof value !== "object" || value === null) return false;
  if (!hasSettings) return true;
  const { contentType, ttlSeconds = 0, expiresAt = 0 } = value as StreamSettings;
  return typeof contentType === "string" && Number.isFinite(ttlSeconds) && Number.isFinite(expiresAt);
}
