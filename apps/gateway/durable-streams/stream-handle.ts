/*
 * A stream is stored in two books. The book named by its path holds only its data. The book `PATH/$stream` holds its
 * state as small JSON records, called marks. For each of these tags, the latest mark is the current value:
 *
 *   stream          the settings. The stream starts at this mark's seq. Also tagged `stream:expires` if it can expire.
 *   closed          present once no more may be appended
 *   used            when the stream was last used, for its time to live
 *   seq             the last `Stream-Seq`
 *   producer:HASH   a producer's epoch and last sequence number
 *
 * Every change is one append, conditional on the marks that it relied on being unchanged. So gateways need no lock.
 */
import { hash } from "node:crypto";
import { setImmediate as nextTurn } from "node:timers/promises";
import type { CallName, Params, Result } from "../../../packages/wire/calls.ts";
import { WeftlogError } from "../../../packages/wire/errors.ts";
import { FrameBuilder, type FrameCondition } from "../../../packages/wire/frame.ts";
import { MAX_DATA_BYTES } from "../../../packages/wire/limits.ts";
import { EXPIRING_TAG, STREAM_STATE_SUFFIX } from "../../../packages/wire/names.ts";
import type { Page } from "../../../packages/wire/page.ts";
import { unpackRefusals } from "../../../packages/wire/refusals.ts";
import type { ReadRequest } from "../../../packages/wire/requests.ts";
import {
  expiryOf,
  type StreamMark,
  MARK_FORMAT,
  marksIn,
  MAX_MARK_BYTES,
  type StreamSettings,
} from "../../../packages/wire/stream-marks.ts";
import type { CallRequest, Service } from "../contract/service.ts";
import type { BudgetChain } from "../fairness/byte-budget.ts";
import { readWithinBudget } from "../records/budgeted-read.ts";
import { QuotaReader } from "../records/reader-quota.ts";
import { type BodySlice, recordOfSlice } from "./body-codec.ts";
import type { StreamProducer } from "./parse-request.ts";

/** The superseded marks of a tag are trimmed after every so many writes of that tag. */
const TRIM_EVERY = 128;

export type ProducerNumbers = Pick<StreamProducer, "epoch" | "seq">;

/** A stream as of one position of the log. */
export interface StreamState {
  position: number;
  /** The seq of the `stream` mark. All of the stream's data has higher seqs. */
  start: number;
  settings: StreamSettings;
  isClosed: boolean;
  /** The numbers of the append that closed the stream, if the producer in the lookup sent it. */
  closedAt: ProducerNumbers | undefined;
  usedAtMs: number;
  writerSeq: string | undefined;
  producer: ProducerNumbers | undefined;
  /** By tag: how many marks it has had. */
  counts: Map<string, number>;
}

interface StateLookup {
  producerId?: string | undefined;
  position?: number | undefined;
}

/** The data and the marks that one append writes atomically. */
export interface StreamChange {
  slices?: readonly BodySlice[];
  /** The new value for each tag. Except for `used`, the append fails if one of these tags has a newer mark. */
  marks: Record<string, object>;
}

export interface StreamHandleOptions {
  service: Service;
  token: string;
  tenant: string;
  path: string;
  /** Aborts reads that are waiting. */
  signal: AbortSignal;
  /**
   * Use the gateway's own token, because a reader's token cannot renew a stream, and a writer's cannot read its marks.
   * The caller's rights must already have been checked.
   */
  isPrivileged?: boolean;
  /** If set, a write over the tenant's rate limit waits until this aborts. Otherwise it is refused at once. */
  quotaWaitSignal?: AbortSignal | undefined;
  /** Called whenever `position` rises. */
  onPosition?: (position: number) => void;
}

export function hasExpired(state: StreamState): boolean {
  return Date.now() >= expiryOf(state);
}

export function producerTag(id: string): string {
  return `producer:${hash("sha256", id, "base64url").slice(0, 22)}`;
}

/** Whether the log refused a call because the stream changed or was deleted. A `StreamError` names no book. */
export function isOutdated(error: unknown): boolean {
  if (!(error instanceof WeftlogError) || error.details.book === undefined) return false;
  return error.code === "condition_failed" || error.code === "trimmed" || error.code === "not_found";
}

/** One request's handle on a stream's two books. */
export class StreamHandle {
  readonly options: StreamHandleOptions;
  readonly path: string;
  readonly marksBook: string;
  /** The highest log position in any answer so far. */
  position: number = 0;

  constructor(options: StreamHandleOptions) {
    this.options = options;
    this.path = options.path;
    this.marksBook = options.path + STREAM_STATE_SUFFIX;
  }

  /** Loads the state, even of an expired stream. The read is linearizable unless the lookup gives a position. */
  async find(lookup: StateLookup = {}): Promise<StreamState | undefined> {
    const state = await this.load(lookup);
    // Check the caller again: while a slow body arrived, its token may have ended or its tenant been replaced.
    if (this.options.isPrivileged) await this.call("tenant.access", {});
    return state;
  }

  async get(lookup?: StateLookup): Promise<StreamState> {
    const state = await this.find(lookup);
    if (state !== undefined && !hasExpired(state)) return state;
    throw this.missing();
  }

  /**
   * The state, if the stream is open and this gateway knows of no data after `seq`. That may be stale, but is enough to
   * start waiting. It spares each idle poll a read barrier, which in a cluster is a write to the metalog.
   */
  async stateIfIdleAt(seq: number): Promise<StreamState | undefined> {
    const state = await this.find({ position: seq });
    const isOpen = state !== undefined && !state.isClosed && !hasExpired(state);
    return isOpen && (await this.tail(state)) <= seq ? state : undefined;
  }

  missing(): WeftlogError {
    return new WeftlogError("not_found", `there is no stream ${JSON.stringify(this.path)}, or it has expired`);
  }

  /** The seq at which the stream's data ends, as of the given position or later. */
  async tail({ start, position }: Pick<StreamState, "start" | "position">): Promise<number> {
    const { last, floor } = await this.call("book.get", { book: this.path, position }, this.token);
    return Math.max(start, last, floor);
  }

  /** Writes a new stream's first marks and data. Returns the seq at which its data ends. */
  async begin(settings: StreamSettings, { slices = [], marks }: StreamChange): Promise<number> {
    const expires = settings.ttlSeconds !== undefined || settings.expiresAt !== undefined;
    const opening = { ...markOf("stream", settings, 0), tags: ["stream", ...(expires ? [EXPIRING_TAG] : [])] };
    // Always write a second mark, so that deleting the book leaves its floor above `start`. `change` relies on that.
    const rest = Object.entries({ used: {}, ...marks }).map(([tag, value]) => markOf(tag, value, 0));
    const unless = [
      { book: this.marksBook, tag: "stream", after: 0 },
      { book: this.path, after: 0 },
    ];
    const first = await this.append([opening, ...rest], slices, unless);
    return slices.length > 0 ? first + rest.length + slices.length : first;
  }

  /** Appends a change and returns its last seq. Throws an `isOutdated` error if it conflicts with one after `state`. */
  async change(state: StreamState, { slices = [], marks }: StreamChange): Promise<number> {
    const book = this.marksBook;
    const relied = new Set(["stream", ...(slices.length > 0 ? ["closed"] : []), ...Object.keys(marks)]);
    relied.delete("used");
    // If the book was deleted and recreated, `start` is below its floor, so this fails even before it has a new mark.
    const unless = [...relied].map((tag) => ({ book, tag, after: tag === "stream" ? state.start : state.position }));
    const written = Object.entries(marks).map(([tag, value]) => markOf(tag, value, state.counts.get(tag) ?? 0));
    const first = await this.append(written, slices, unless);
    for (const { tags, mark } of written) {
      if (mark.count % TRIM_EVERY !== 0) continue;
      // A failure is ignored, since the next trim covers these marks too.
      await this.call("book.trim", { book, tag: tags[0]!, through: first - 1 }, this.token).catch(() => {});
    }
    return first + written.length + slices.length - 1;
  }

  /** Deletes the stream, unless either of its books has a record after the given seq. */
  async deleteUnlessAfter(unlessAfter: number): Promise<void> {
    await this.call("book.delete", { book: this.path, unlessAfter }, this.token).catch((error: unknown) => {
      if (!isOutdated(error)) throw error;
    });
  }

  /** Makes a service call for the stream's tenant, by default with the caller's token. */
  async call<Name extends CallName>(
    name: Name,
    params: Omit<Params<Name>, "tenant">,
    token: string = this.options.token,
  ): Promise<Result<Name>> {
    const { service, tenant, quotaWaitSignal } = this.options;
    const request = { name, params: { ...params, tenant } } as CallRequest<Name>;
    const answer = await service.call(token, request, quotaWaitSignal && { signal: quotaWaitSignal, canWait: true });
    this.notePosition(answer.position ?? 0);
    return answer.result;
  }

  /** Reads a page, waiting for quota. With `replies`, the page is charged to that budget, and the caller frees it. */
  async read(asked: Omit<ReadRequest, "tenant">, replies?: BudgetChain): Promise<Page> {
    const { token } = this;
    const { service, tenant, signal } = this.options;
    const request = { ...asked, tenant };
    const read = async (): Promise<Page> =>
      replies ? readWithinBudget({ service, token, replies, signal }, request) : service.read(token, request, signal);
    const page = await this.paced(read);
    this.notePosition(page.position);
    return page;
  }

  /** Runs a read, and retries it when the tenant's rate limit allows if that refused it. */
  async paced<Value>(read: () => Promise<Value>): Promise<Value> {
    const { service, tenant, signal } = this.options;
    return new QuotaReader(service, this.token, tenant).paced(read, signal);
  }

  private get token(): string {
    return this.options.isPrivileged ? this.options.service.ownToken : this.options.token;
  }

  private notePosition(position: number): void {
    if (position <= this.position) return;
    this.position = position;
    this.options.onPosition?.(position);
  }

  /** Returns the first seq written. The append has no idempotent producer, since those count against a quota. */
  private async append(marks: NewMark[], slices: readonly BodySlice[], unless: FrameCondition[]): Promise<number> {
    const { service, tenant, quotaWaitSignal } = this.options;
    const frame = this.frameOf(marks, slices, unless);
    // Building a large frame and validating it are both slow, so let other work run between them.
    if (frame.length > MAX_DATA_BYTES) await nextTurn();
    const { first, refusals, position } = await service.append(this.token, { tenant, frame }, quotaWaitSignal);
    this.notePosition(position);
    if (refusals.length > 0) throw WeftlogError.from(unpackRefusals(refusals)[0]!.problem);
    return first;
  }

  private frameOf(marks: NewMark[], slices: readonly BodySlice[], unless: FrameCondition[]): Uint8Array {
    const builder = new FrameBuilder();
    builder.begin(marks.length + slices.length, unless);
    for (const { tags, mark } of marks) builder.record(this.marksBook, { tags }, JSON.stringify(mark), false);
    for (const slice of slices) builder.record(this.path, ...recordOfSlice(slice));
    return builder.finish();
  }

  private async load({ producerId, position }: StateLookup): Promise<StreamState | undefined> {
    const tags = ["stream", "closed", "used", "seq", ...(producerId === undefined ? [] : [producerTag(producerId)])];
    const request = { book: this.marksBook, latest: true, maxBytes: MAX_MARK_BYTES };
    try {
      const first = await this.read({ ...request, tags, position });
      const { seqs } = first.latest!;
      const marks = new Map(marksIn(first));
      // A low read quota makes pages small, so the marks may take several reads.
      for (let page = first; page.more;) {
        const rest = tags.filter((_tag, at) => seqs[at] !== 0 && !marks.has(seqs[at]!));
        page = await this.read({ ...request, tags: rest, before: first.position + 1, position: first.position });
        if (page.latest!.seqs.includes(0)) return await this.load({ producerId, position });
        for (const [seq, mark] of marksIn(page)) marks.set(seq, mark);
      }
      const found = seqs.map((seq) => marks.get(seq));
      return found[0] && stateOf(tags, found, seqs[0]!, first.position);
    } catch (error) {
      if (isOutdated(error) && (error as WeftlogError).code === "not_found") return undefined;
      throw error;
    }
  }
}

interface NewMark {
  tags: string[];
  mark: StreamMark;
}

function markOf(tag: string, value: object, before: number): NewMark {
  return { tags: [tag], mark: { format: MARK_FORMAT, count: before + 1, atMs: Date.now(), value } };
}

function stateOf(tags: string[], marks: (StreamMark | undefined)[], start: number, position: number): StreamState {
  const [first, closed, used, seq, producer] = marks;
  const numbers = producer?.value as ProducerNumbers | undefined;
  return {
    position,
    start,
    settings: first!.value as StreamSettings,
    isClosed: closed !== undefined,
    closedAt: numbers && (closed?.value as { by?: string } | undefined)?.by === tags[4] ? numbers : undefined,
    usedAtMs: (used ?? first!).atMs,
    writerSeq: (seq?.value as { seq: string } | undefined)?.seq,
    producer: numbers,
    counts: new Map(marks.map((mark, at) => [tags[at]!, mark?.count ?? 0])),
  };
}
