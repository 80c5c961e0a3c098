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
  type Mark,
  MARK_FORMAT,
  marksIn,
  MAX_MARK_BYTES,
  type Settings,
} from "../../../packages/wire/stream-marks.ts";
import type { CallRequest, Service } from "../contract/service.ts";
import type { Share } from "../fairness/byte-budget.ts";
import { readWithinBudget } from "../records/budgeted-read.ts";
import { Reader } from "../records/reader-quota.ts";
import { type BodySlice, recordOfSlice } from "./body-codec.ts";
import type { StreamProducer } from "./parse-request.ts";

/** A tag's older marks are trimmed each time that it has had this many more. */
const TRIM_EVERY = 128;

type ProducerNumbers = Pick<StreamProducer, "epoch" | "seq">;

/** A stream as of one position of the log. */
export interface StreamState {
  position: number;
  /** The seq of its first mark. All its data comes after. */
  start: number;
  settings: Settings;
  isClosed: boolean;
  /** Only if it was closed by the producer that was asked about. */
  closedAt: ProducerNumbers | undefined;
  usedAtMs: number;
  writerSeq: string | undefined;
  producer: ProducerNumbers | undefined;
  counts: Map<string, number>;
}

interface StateLookup {
  producerId?: string | undefined;
  position?: number | undefined;
}

/** What one append does. */
export interface StreamChange {
  slices?: readonly BodySlice[];
  /** By tag. Each is written on the condition that its tag has no newer mark, except `used`. */
  marks: Record<string, object>;
}

export interface StreamHandleOptions {
  service: Service;
  token: string;
  tenant: string;
  path: string;
  /** Ends the waits of reads. */
  signal: AbortSignal;
  /**
   * Reads and writes marks on the gateway's own authority, since a reader's token cannot renew a stream, nor a writer's
   * read its marks. The caller's rights must have been checked.
   */
  isPrivileged?: boolean;
  /** A write that is over its tenant's rate is held until this aborts, and with none is refused. */
  quotaWaitSignal?: AbortSignal | undefined;
  /** Is told each higher position that it sees. */
  onPosition?: (position: number) => void;
}

export function producerTag(id: string): string {
  return `producer:${hash("sha256", id, "base64url").slice(0, 22)}`;
}

/** Whether the log refused a change because the stream has changed, or gone. Our own refusals name no book. */
export function isOutdated(error: unknown): boolean {
  if (!(error instanceof WeftlogError) || error.details.book === undefined) return false;
  return error.code === "condition_failed" || error.code === "trimmed" || error.code === "not_found";
}

/** One request's handle on a stream's two books. */
export class StreamHandle {
  readonly options: StreamHandleOptions;
  readonly path: string;
  readonly marksBook: string;
  /** The highest position that it has seen. */
  position: number = 0;

  constructor(options: StreamHandleOptions) {
    this.options = options;
    this.path = options.path;
    this.marksBook = options.path + STREAM_STATE_SUFFIX;
  }

  /** Linearizable, unless it is given a position. It also gives a stream that has expired. */
  async find(lookup: StateLookup = {}): Promise<StreamState | undefined> {
    const state = await this.load(lookup);
    // A body can take long to arrive, and meanwhile its token may end, or its tenant's name pass to another.
    if (this.options.isPrivileged) await this.call("tenant.access", {});
    return state;
  }

  async get(lookup?: StateLookup): Promise<StreamState> {
    const state = await this.find(lookup);
    if (state !== undefined && Date.now() < expiryOf(state)) return state;
    throw this.missing();
  }

  /**
   * Its state, if it is open and has nothing after this seq as far as this gateway knows. That is enough to start waiting,
   * and spares each idle poll a read barrier, which in a cluster is a write to the metalog.
   */
  async stateIfIdleAt(seq: number): Promise<StreamState | undefined> {
    const state = await this.find({ position: seq });
    const isOpen = state !== undefined && !state.isClosed && Date.now() < expiryOf(state);
    return isOpen && (await this.tail(state)) <= seq ? state : undefined;
  }

  missing(): WeftlogError {
    return new WeftlogError("not_found", `there is no stream ${JSON.stringify(this.path)}, or it has expired`);
  }

  /** The seq at which its data ends, as of that state or later. */
  async tail({ start, position }: Pick<StreamState, "start" | "position">): Promise<number> {
    const { last, floor } = await this.call("book.get", { book: this.path, position }, this.token);
    return Math.max(start, last, floor);
  }

  /** Writes the first marks and records. Gives the seq at which its data then ends. */
  async begin(settings: Settings, { slices = [], marks }: StreamChange): Promise<number> {
    const expires = settings.ttlSeconds !== undefined || settings.expiresAt !== undefined;
    const opening = { ...markOf("stream", settings, 0), tags: ["stream", ...(expires ? [EXPIRING_TAG] : [])] };
    // There is always a second mark, so that a deletion leaves a floor past the start: see `change`.
    const rest = Object.entries({ used: {}, ...marks }).map(([tag, value]) => markOf(tag, value, 0));
    const unless = [
      { book: this.marksBook, tag: "stream", after: 0 },
      { book: this.path, after: 0 },
    ];
    const first = await this.append([opening, ...rest], slices, unless);
    return slices.length > 0 ? first + rest.length + slices.length : first;
  }

  /** Fails as outdated unless the stream is still as `state` has it. Gives the last seq written. */
  async change(state: StreamState, { slices = [], marks }: StreamChange): Promise<number> {
    const book = this.marksBook;
    const relied = new Set(["stream", ...(slices.length > 0 ? ["closed"] : []), ...Object.keys(marks)]);
    relied.delete("used");
    // The start lies below the floor of a book that was deleted and made again, even before that has a mark.
    const unless = [...relied].map((tag) => ({ book, tag, after: tag === "stream" ? state.start : state.position }));
    const written = Object.entries(marks).map(([tag, value]) => markOf(tag, value, state.counts.get(tag) ?? 0));
    const first = await this.append(written, slices, unless);
    for (const { tags, mark } of written) {
      if (mark.count % TRIM_EVERY !== 0) continue;
      // The next trim makes up for one that fails.
      await this.call("book.trim", { book, tag: tags[0]!, through: first - 1 }, this.token).catch(() => {});
    }
    return first + written.length + slices.length - 1;
  }

  /** Does nothing if either book has had a record since. */
  async deleteUnlessAfter(unlessAfter: number): Promise<void> {
    await this.call("book.delete", { book: this.path, unlessAfter }, this.token).catch((error: unknown) => {
      if (!isOutdated(error)) throw error;
    });
  }

  /** With the caller's token, unless told otherwise. */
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

  /** It waits out the tenant's rate. With `replies`, the page's cost is taken from that budget, for the caller to give back. */
  async read(asked: Omit<ReadRequest, "tenant">, replies?: Share): Promise<Page> {
    const { token } = this;
    const { service, tenant, signal } = this.options;
    const request = { ...asked, tenant };
    const read = (): Promise<Page> =>
      replies ? readWithinBudget({ service, token, replies, signal }, request) : service.read(token, request, signal);
    const page = await this.paced(read);
    this.notePosition(page.position);
    return page;
  }

  /** Repeats a read that the tenant's rate refuses, each time its turn comes. */
  paced<Value>(read: () => Promise<Value>): Promise<Value> {
    const { service, tenant, signal } = this.options;
    return new Reader(service, this.token, tenant).paced(read, signal);
  }

  private get token(): string {
    return this.options.isPrivileged ? this.options.service.ownToken : this.options.token;
  }

  private notePosition(position: number): void {
    if (position <= this.position) return;
    this.position = position;
    this.options.onPosition?.(position);
  }

  /** Gives the first seq written. It uses no producer, which has a quota. */
  private async append(marks: NewMark[], slices: readonly BodySlice[], unless: FrameCondition[]): Promise<number> {
    const { service, tenant, quotaWaitSignal } = this.options;
    const frame = this.frameOf(marks, slices, unless);
    // Building a large frame and checking it each take long enough for a turn of their own.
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
      // A low rate of reading keeps pages small.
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
  mark: Mark;
}

function markOf(tag: string, value: object, before: number): NewMark {
  return { tags: [tag], mark: { format: MARK_FORMAT, count: before + 1, atMs: Date.now(), value } };
}

function stateOf(tags: string[], marks: (Mark | undefined)[], start: number, position: number): StreamState {
  const [first, closed, used, seq, producer] = marks;
  const numbers = producer?.value as ProducerNumbers | undefined;
  return {
    position,
    start,
    settings: first!.value as Settings,
    isClosed: closed !== undefined,
    closedAt: numbers && (closed?.value as { by?: string } | undefined)?.by === tags[4] ? numbers : undefined,
    usedAtMs: (used ?? first!).atMs,
    writerSeq: (seq?.value as { seq: string } | undefined)?.seq,
    producer: numbers,
    counts: new Map(marks.map((mark, at) => [tags[at]!, mark?.count ?? 0])),
  };
}
