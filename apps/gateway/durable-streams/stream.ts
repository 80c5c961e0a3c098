/*
 * A stream is two books. The one named by its path has only its data. `PATH/$stream` has its state, as marks: the last
 * record of each of these tags.
 *
 *   stream          its settings. Its seq is where the stream starts. It is also tagged `stream:expires` if it does.
 *   closed          no more may be appended
 *   used            when it was last used, for a time to live
 *   seq             the last `Stream-Seq`
 *   producer:HASH   a producer's epoch and last number
 *
 * Every change is one append, on the condition that the marks it relied on have not changed. So gateways need no lock.
 */
import { hash } from "node:crypto";
import type { Appended, Book, Condition, LogRecord, NewRecord, Tenant } from "../../../packages/sdk/index.ts";
import { hasCode } from "../../../packages/sdk/bookkeeping/backoff.ts";
import { checkFormat } from "../../../packages/sdk/bookkeeping/format.ts";
import { WeftlogError } from "../../../packages/wire/errors.ts";
import { EXPIRING_TAG, STREAM_STATE_SUFFIX } from "../../../packages/wire/names.ts";
import type { Producer, Settings } from "./requests.ts";

const FORMAT = 1;
/** A use is written down only this often, so a stream may outlive its time to live by as much. */
const SLACK_SHARE = 0.1;
const MOST_SLACK_MS = 60_000;
/** A tag's older marks are trimmed each time that it has had this many more. */
const TRIM_EVERY = 128;

export interface Mark<Fields = object> {
  /** How many its tag has had. */
  count: number;
  format: number;
  /** By the gateway's clock, which also judges expiry. The log's own time stays ahead for good after a wrong leap. */
  atMs: number;
  value: Fields;
}

type Place = Pick<Producer, "epoch" | "seq">;

/** A stream as of one position of the log. */
export interface State {
  position: number;
  /** The seq of its first mark. All its data comes after. */
  start: number;
  settings: Settings;
  isClosed: boolean;
  /** Only if it was closed by the producer that was asked about. */
  closedAt: Place | undefined;
  usedAtMs: number;
  writerSeq: string | undefined;
  producer: Place | undefined;
  counts: Map<string, number>;
}

interface Look {
  producerId?: string | undefined;
  position?: number;
}

/** What one append does. */
export interface Change {
  records?: readonly NewRecord[];
  /** By tag. Each is written on the condition that its tag has no newer mark, except `used`. */
  marks: Record<string, object>;
}

export type Writer = (
  records: (NewRecord & { book: string })[],
  unless: (Condition & { book: string })[],
) => Promise<Pick<Appended, "first" | "last">>;

export interface StreamOptions {
  signal?: AbortSignal | undefined;
  /** Makes the append of a change, in place of the tenant's client. */
  write?: Writer;
  /** Throws if the caller may no longer write. It is asked after each look, so a change is to what the caller saw. */
  checkCaller?: () => Promise<unknown>;
  /** Throws if the clock is not to be trusted with deleting the stream. */
  checkClock?: () => Promise<void>;
}

export function producerTag(id: string): string {
  return `producer:${hash("sha256", id, "base64url").slice(0, 22)}`;
}

/** The time by which it has expired, unless it is used before. */
export function expiryOf({ settings, usedAtMs }: Pick<State, "settings" | "usedAtMs">): number {
  const { ttlSeconds, expiresAt = Infinity } = settings;
  return ttlSeconds === undefined ? expiresAt : usedAtMs + 1000 * ttlSeconds + slackMsOf(ttlSeconds);
}

export function isRenewalDue({ settings: { ttlSeconds }, usedAtMs }: State): boolean {
  return ttlSeconds !== undefined && Date.now() - usedAtMs >= slackMsOf(ttlSeconds);
}

/** Whether a change was refused because the stream has changed, or gone, since it was looked at. */
export function isOutdated(error: unknown): boolean {
  return hasCode(error, "condition_failed") || hasCode(error, "trimmed") || hasCode(error, "not_found");
}

function slackMsOf(ttlSeconds: number): number {
  return Math.min(1000 * ttlSeconds * SLACK_SHARE, MOST_SLACK_MS);
}

/** A handle on a stream's two books, with the rights of the tenant's client. */
export class Stream {
  readonly path: string;
  readonly data: Book;
  readonly marks: Book<Mark>;
  readonly signal: AbortSignal | undefined;
  private readonly options: StreamOptions;
  private readonly write: Writer;

  constructor(tenant: Tenant, path: string, options: StreamOptions = {}) {
    this.path = path;
    this.options = options;
    this.write = options.write ?? ((records, unless) => tenant.append(records, { unless }));
    this.data = tenant.book(path);
    this.marks = tenant.book(path + STREAM_STATE_SUFFIX);
    this.signal = options.signal;
  }

  /** Linearizable, unless it is given the position of an earlier look. It also gives a stream that has expired. */
  async find(options: Look = {}): Promise<State | undefined> {
    const state = await this.load(options);
    await this.options.checkCaller?.();
    return state;
  }

  async get(options?: Look): Promise<State> {
    const state = await this.find(options);
    if (state !== undefined && Date.now() < expiryOf(state)) return state;
    throw this.missing();
  }

  missing(): WeftlogError {
    return new WeftlogError("not_found", `there is no stream ${JSON.stringify(this.path)}, or it has expired`);
  }

  /** The seq at which its data ends, as of that state or later. */
  async tail({ start, position }: Pick<State, "start" | "position">): Promise<number> {
    const { last, floor } = await this.data.get({ position, signal: this.signal });
    return Math.max(start, last, floor);
  }

  /** Writes the first marks and records. Gives the seq at which its data then ends. */
  async begin(settings: Settings, { records = [], marks }: Change): Promise<number> {
    const expires = settings.ttlSeconds !== undefined || settings.expiresAt !== undefined;
    const first = { ...this.markOf("stream", settings, 0), tags: ["stream", ...(expires ? [EXPIRING_TAG] : [])] };
    // There is always a second mark, so that a deletion leaves a floor past the start: see `change`.
    const rest = Object.entries({ used: {}, ...marks }).map(([tag, value]) => this.markOf(tag, value, 0));
    const unless = [
      { book: this.marks.name, tag: "stream", after: 0 },
      { book: this.path, after: 0 },
    ];
    const appended = await this.write([first, ...rest, ...this.inBook(records)], unless);
    return records.length > 0 ? appended.last : appended.first;
  }

  /** Fails as outdated unless the stream is still as `state` has it. Gives the last seq written. */
  async change(state: State, { records = [], marks }: Change): Promise<number> {
    const relied = new Set(["stream", ...(records.length > 0 ? ["closed"] : []), ...Object.keys(marks)]);
    relied.delete("used");
    // The start lies below the floor of a book that was deleted and made again, even before that has a mark.
    const unless = [...relied].map((tag) => {
      return { book: this.marks.name, tag, after: tag === "stream" ? state.start : state.position };
    });
    const written = Object.entries(marks).map(([tag, value]) => this.markOf(tag, value, state.counts.get(tag) ?? 0));
    const { first, last } = await this.write([...written, ...this.inBook(records)], unless);
    for (const { tags, data } of written) {
      // The next trim makes up for one that fails.
      if (data.count % TRIM_EVERY === 0) await this.marks.trim({ tag: tags[0], through: first - 1 }).catch(() => {});
    }
    return last;
  }

  /** Deletes it, unless it was renewed or made anew since it was looked at. */
  async expire({ position }: State): Promise<void> {
    await this.options.checkClock?.();
    await this.data.delete({ unlessAfter: position, signal: this.signal }).catch((error: unknown) => {
      if (!isOutdated(error)) throw error;
    });
  }

  private async load(options: Look): Promise<State | undefined> {
    const own = options.producerId === undefined ? [] : [producerTag(options.producerId)];
    const tags = ["stream", "closed", "used", "seq", ...own];
    const consistency = options.position === undefined ? { linearizable: true } : { position: options.position };
    try {
      const { records, position } = await this.marks.latest({ tags, ...consistency, signal: this.signal });
      for (const record of records) if (record) checkMark(record);
      return records[0] && stateOf(tags, records, position);
    } catch (error) {
      if (hasCode(error, "not_found") && error.details.book !== undefined) return undefined;
      throw error;
    }
  }

  private markOf(tag: string, value: object, before: number): { book: string; tags: string[]; data: Mark } {
    return { book: this.marks.name, tags: [tag], data: { format: FORMAT, count: before + 1, atMs: Date.now(), value } };
  }

  private inBook(records: readonly NewRecord[]): (NewRecord & { book: string })[] {
    return records.map(({ data }) => ({ book: this.path, data }));
  }
}

/** A token that may manage the stream can also write to its state by the other routes. */
function checkMark({ book, seq, tags, data }: LogRecord<Partial<Mark<Partial<Settings>>> | null>): void {
  checkFormat(book, data?.format, FORMAT);
  const hasFields = typeof data?.atMs === "number" && typeof data.value === "object" && data.value !== null;
  if (hasFields && (!tags.includes("stream") || typeof data.value!.contentType === "string")) return;
  throw new WeftlogError(
    "invalid",
    `record ${seq} of ${JSON.stringify(book)} is not a stream's state; delete the book`,
  );
}

function stateOf(tags: string[], records: (LogRecord<Mark> | undefined)[], position: number): State {
  const [first, closed, used, seq, producer] = records;
  const place = producer?.data.value as Place | undefined;
  return {
    position,
    start: first!.seq,
    settings: first!.data.value as Settings,
    isClosed: closed !== undefined,
    closedAt: place && (closed?.data.value as { by?: string } | undefined)?.by === tags[4] ? place : undefined,
    usedAtMs: (used ?? first!).data.atMs,
    writerSeq: (seq?.data.value as { seq: string } | undefined)?.seq,
    producer: place,
    counts: new Map(records.map((record, at) => [tags[at]!, record?.data.count ?? 0])),
  };
}
