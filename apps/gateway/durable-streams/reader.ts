import { WeftlogError } from "../../../packages/wire/errors.ts";
import { MAX_PAGE_RECORDS } from "../../../packages/wire/limits.ts";
import { pageCost } from "../../../packages/wire/socket.ts";
import { expiryOf, isRenewalDue } from "../../../packages/wire/stream-marks.ts";
import type { Allowance } from "../fairness/request-cost.ts";
import { type Kind, kindOf, type Piece, piecesOf } from "./messages.ts";
import type { Start } from "./offsets.ts";
import type { State, Stream } from "./stream.ts";
import type { Watches } from "./watches.ts";

/** A stalled reader holds one page. */
const PAGE_BYTES = 256 * 1024;

/** A stretch of a stream, between two offsets. */
export interface Chunk {
  pieces: Piece[];
  from: number;
  to: number;
  isUpToDate: boolean;
  /** The stream is closed, and this reaches its end. */
  isLast: boolean;
}

interface ReaderMeans {
  stream: Stream;
  live: string | undefined;
  allowance: Allowance;
  watches: Watches;
  renew(state: State): Promise<void>;
}

/** Takes one reader through a stream, with that reader's own rights. Each look at the stream renews it. */
export class StreamReader {
  readonly kind: Kind;
  state: State;
  /** The next read goes on after this seq. */
  after: number;
  private readonly stream: Stream;
  private readonly means: ReaderMeans;
  private skipsTrimmed: boolean;
  private heldBytes: number = 0;

  private constructor(means: ReaderMeans, state: State, after: number, start: Start) {
    this.kind = kindOf(state.settings.contentType);
    this.stream = means.stream;
    this.means = means;
    this.state = state;
    this.after = after;
    this.skipsTrimmed = start === "oldest";
  }

  static async open(means: ReaderMeans, start: Start, known?: State): Promise<StreamReader> {
    const { stream } = means;
    const state = known ?? (await stream.get());
    const after = start === "oldest" ? state.start : start === "now" ? await stream.tail(state) : start;
    if (after < state.start) {
      const message = "the offset is from before this stream was made; read it from -1";
      throw new WeftlogError("trimmed", message, { floor: state.start });
    }
    if (isRenewalDue(state)) await means.renew(state);
    return new StreamReader(means, state, after, start);
  }

  /** Sets what it holds of the budget for replies, without waiting for room. */
  hold(bytes: number): void {
    const { replies } = this.means.allowance;
    replies.take(bytes);
    replies.give(this.heldBytes);
    this.heldBytes = bytes;
  }

  /** Waits, holding nothing, until it can hold this much. Reads then take no more, until the next `hold`. */
  async reserve(bytes: number): Promise<void> {
    this.hold(0);
    await this.means.allowance.replies.reserve(bytes, this.stream.options.signal);
    this.heldBytes = bytes;
  }

  /**
   * The next page, up to the last look at the stream: what follows that may be of another stream with its name. Its cost
   * is held until the next `hold`.
   */
  async read(): Promise<Chunk> {
    const { stream, after } = this;
    const { position, isClosed } = this.state;
    const range = { book: stream.path, after, before: Math.max(position, after) + 1, position };
    const onTrimmed = this.skipsTrimmed ? "skip" : "fail";
    const replies = this.heldBytes === 0 ? this.means.allowance.replies : undefined;
    const page = await stream.read({ ...range, onTrimmed, limit: MAX_PAGE_RECORDS, maxBytes: PAGE_BYTES }, replies);
    if (replies !== undefined) this.heldBytes = pageCost(page);
    const pieces = piecesOf(this.kind, page);
    const to = pieces.at(-1)?.seq ?? (this.skipsTrimmed ? await this.end() : after);
    return { pieces, from: after, to, isUpToDate: !page.more, isLast: isClosed && !page.more };
  }

  /** An offset after all that the last look saw, and before all else. */
  async end(): Promise<number> {
    return Math.min(await this.stream.tail(this.state), this.state.position);
  }

  /** Whether a read would give anything, or fail for a trim. It reads no record. */
  async hasNews(): Promise<boolean> {
    const { stream, state } = this;
    const { last, floor } = await stream.call("book.get", { book: stream.path, position: state.position });
    if (last > state.position) await this.look(stream.position);
    if (this.skipsTrimmed && last === 0) this.pass(Math.max(this.after, floor));
    return Math.max(last, floor) > this.after;
  }

  pass(seq: number): void {
    this.skipsTrimmed &&= seq === this.after;
    this.after = seq;
  }

  /** Waits until the stream may have changed, and looks at it again. Gives false if the time ran out, or the reader left. */
  async wait(mostMs: number = Infinity): Promise<boolean> {
    const { stream, state, after } = this;
    const { watches, live, allowance } = this.means;
    // It wakes in time to renew a time to live, or to see an expiry.
    const ownMs = (expiryOf(state) - Date.now()) / (state.settings.ttlSeconds === undefined ? 1 : 2);
    const waitMs = Math.max(Math.ceil(Math.min(mostMs, ownMs)), 1);
    const position = await stream.paced(() => watches.wait({ stream, live, after }, state, waitMs, allowance.requests));
    const { service, signal, tenant } = stream.options;
    // Thousands may leave in one turn of the event loop, and the rest of their replies can wait.
    if (signal.aborted) await service.scheduler?.queueUp(tenant);
    if (signal.aborted || (position === undefined && mostMs < ownMs)) return false;
    await this.look(Math.max(position ?? 0, state.position));
    return true;
  }

  async look(position: number = this.state.position): Promise<void> {
    const state = await this.stream.get({ position });
    if (state.start !== this.state.start) throw this.stream.missing();
    if (isRenewalDue(state)) await this.means.renew(state);
    this.state = state;
  }

  /** Renews the stream during a long read, which still ends where it would have. */
  async keepAlive(): Promise<void> {
    const { state } = this;
    if (!isRenewalDue(state)) return;
    await this.look();
    this.state = { ...state, usedAtMs: this.state.usedAtMs };
  }
}
