import { WeftlogError } from "../../../packages/wire/errors.ts";
import { MAX_PAGE_RECORDS } from "../../../packages/wire/limits.ts";
import { pageCost } from "../../../packages/wire/socket.ts";
import { expiryOf, isRenewalDue } from "../../../packages/wire/stream-marks.ts";
import type { Allowance } from "../fairness/request-cost.ts";
import { type ContentKind, contentKindOf, type ReplyFragment, fragmentsOf } from "./body-codec.ts";
import type { StartOffset } from "./offsets.ts";
import type { StreamState, StreamHandle } from "./stream-handle.ts";
import type { StreamWatches } from "./stream-watches.ts";

/** A stalled reader holds one page. */
const PAGE_BYTES = 256 * 1024;

/** A stretch of a stream, between two offsets. */
export interface StreamChunk {
  fragments: ReplyFragment[];
  from: number;
  to: number;
  isUpToDate: boolean;
  /** The stream is closed, and this reaches its end. */
  isLast: boolean;
}

interface ReaderDependencies {
  stream: StreamHandle;
  live: string | undefined;
  allowance: Allowance;
  watches: StreamWatches;
  renew(state: StreamState): Promise<void>;
}

/** Takes one reader through a stream, with that reader's own rights. Each look at the stream renews it. */
export class StreamReader {
  readonly kind: ContentKind;
  state: StreamState;
  /** The next read goes on after this seq. */
  after: number;
  private readonly stream: StreamHandle;
  private readonly dependencies: ReaderDependencies;
  private skipsTrimmed: boolean;
  private heldBytes: number = 0;

  private constructor(dependencies: ReaderDependencies, state: StreamState, after: number, start: StartOffset) {
    this.kind = contentKindOf(state.settings.contentType);
    this.stream = dependencies.stream;
    this.dependencies = dependencies;
    this.state = state;
    this.after = after;
    this.skipsTrimmed = start === "oldest";
  }

  static async open(dependencies: ReaderDependencies, start: StartOffset, known?: StreamState): Promise<StreamReader> {
    const { stream } = dependencies;
    const state = known ?? (await stream.get());
    const after = start === "oldest" ? state.start : start === "now" ? await stream.tail(state) : start;
    if (after < state.start) {
      const message = "the offset is from before this stream was made; read it from -1";
      throw new WeftlogError("trimmed", message, { floor: state.start });
    }
    if (isRenewalDue(state)) await dependencies.renew(state);
    return new StreamReader(dependencies, state, after, start);
  }

  /** Sets what it holds of the budget for replies, without waiting for room. */
  hold(bytes: number): void {
    const { replies } = this.dependencies.allowance;
    replies.take(bytes);
    replies.give(this.heldBytes);
    this.heldBytes = bytes;
  }

  /** Waits, holding nothing, until it can hold this much. Reads then take no more, until the next `hold`. */
  async reserve(bytes: number): Promise<void> {
    this.hold(0);
    await this.dependencies.allowance.replies.reserve(bytes, this.stream.options.signal);
    this.heldBytes = bytes;
  }

  /**
   * The next page, up to the last look at the stream: what follows that may be of another stream with its name. Its cost
   * is held until the next `hold`.
   */
  async read(): Promise<StreamChunk> {
    const { stream, after } = this;
    const { position, isClosed } = this.state;
    const range = { book: stream.path, after, before: Math.max(position, after) + 1, position };
    const onTrimmed = this.skipsTrimmed ? "skip" : "fail";
    const replies = this.heldBytes === 0 ? this.dependencies.allowance.replies : undefined;
    const page = await stream.read({ ...range, onTrimmed, limit: MAX_PAGE_RECORDS, maxBytes: PAGE_BYTES }, replies);
    if (replies !== undefined) this.heldBytes = pageCost(page);
    const fragments = fragmentsOf(this.kind, page);
    const to = fragments.at(-1)?.seq ?? (this.skipsTrimmed ? await this.end() : after);
    return { fragments, from: after, to, isUpToDate: !page.more, isLast: isClosed && !page.more };
  }

  /** An offset after all that the last look saw, and before all else. */
  async end(): Promise<number> {
    return Math.min(await this.stream.tail(this.state), this.state.position);
  }

  /** Whether a read would give anything, or fail for a trim. It reads no record. */
  async hasNewData(): Promise<boolean> {
    const { stream, state } = this;
    const { last, floor } = await stream.call("book.get", { book: stream.path, position: state.position });
    if (last > state.position) await this.refreshState(stream.position);
    if (this.skipsTrimmed && last === 0) this.advanceTo(Math.max(this.after, floor));
    return Math.max(last, floor) > this.after;
  }

  advanceTo(seq: number): void {
    this.skipsTrimmed &&= seq === this.after;
    this.after = seq;
  }

  /** Waits until the stream may have changed, and looks at it again. Gives false if the time ran out, or the reader left. */
  async wait(maxMs: number = Infinity): Promise<boolean> {
    const { stream, state, after } = this;
    const { watches, live, allowance } = this.dependencies;
    // It wakes in time to renew a time to live, or to see an expiry.
    const ownMs = (expiryOf(state) - Date.now()) / (state.settings.ttlSeconds === undefined ? 1 : 2);
    const waitMs = Math.max(Math.ceil(Math.min(maxMs, ownMs)), 1);
    const position = await stream.paced(() => watches.wait({ stream, live, after }, state, waitMs, allowance.requests));
    const { service, signal, tenant } = stream.options;
    // Thousands may leave in one turn of the event loop, and the rest of their replies can wait.
    if (signal.aborted) await service.scheduler?.queueUp(tenant);
    if (signal.aborted || (position === undefined && maxMs < ownMs)) return false;
    await this.refreshState(Math.max(position ?? 0, state.position));
    return true;
  }

  async refreshState(position: number = this.state.position): Promise<void> {
    const state = await this.stream.get({ position });
    if (state.start !== this.state.start) throw this.stream.missing();
    if (isRenewalDue(state)) await this.dependencies.renew(state);
    this.state = state;
  }

  /** Renews the stream during a long read, which still ends where it would have. */
  async keepAlive(): Promise<void> {
    const { state } = this;
    if (!isRenewalDue(state)) return;
    await this.refreshState();
    this.state = { ...state, usedAtMs: this.state.usedAtMs };
  }
}
