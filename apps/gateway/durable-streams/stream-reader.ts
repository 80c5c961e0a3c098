import { WeftlogError } from "../../../packages/wire/errors.ts";
import { MAX_PAGE_RECORDS } from "../../../packages/wire/limits.ts";
import { pageCost } from "../../../packages/wire/socket.ts";
import { expiryOf, isRenewalDue } from "../../../packages/wire/stream-marks.ts";
import type { CallerBudgets } from "../fairness/request-cost.ts";
import { type ContentKind, contentKindOf, type Fragment, messagePartsOf } from "./body-codec.ts";
import type { StartOffset } from "./offsets.ts";
import type { StreamHandle, StreamState } from "./stream-handle.ts";
import type { StreamWatches } from "./stream-watches.ts";

/** The size of one read, and so the memory that a stalled reader holds. */
const PAGE_BYTES = 256 * 1024;

/** The data of a stream between two offsets. */
export interface StreamChunk {
  fragments: Fragment[];
  from: number;
  to: number;
  isUpToDate: boolean;
  /** Whether the stream is closed and this chunk reaches its end. */
  isLast: boolean;
}

interface ReaderDependencies {
  stream: StreamHandle;
  live: string | undefined;
  budgets: CallerBudgets;
  watches: StreamWatches;
  renew(state: StreamState): Promise<void>;
}

/** One client's read of a stream, with that client's rights. Loading the state also renews the time to live. */
export class StreamReader {
  readonly kind: ContentKind;
  state: StreamState;
  /** The next read starts after this seq. */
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

  /** Sets how many bytes this reader holds of the memory budget for replies. It does not wait if the budget is full. */
  hold(bytes: number): void {
    const { replies } = this.dependencies.budgets;
    replies.take(bytes);
    replies.give(this.heldBytes);
    this.heldBytes = bytes;
  }

  /** Releases what it holds and waits for `bytes` of the budget. That covers all reads until the next `hold`. */
  async reserve(bytes: number): Promise<void> {
    this.hold(0);
    await this.dependencies.budgets.replies.reserve(bytes, this.stream.options.signal);
    this.heldBytes = bytes;
  }

  /**
   * Reads the next page, but not past the position of `state`: later records may belong to a new stream of the same
   * name. The page counts against the reply budget until the next `hold`.
   */
  async read(): Promise<StreamChunk> {
    const { stream, after } = this;
    const { position, isClosed } = this.state;
    const range = { book: stream.path, after, before: Math.max(position, after) + 1, position };
    const onTrimmed = this.skipsTrimmed ? "skip" : "fail";
    const replies = this.heldBytes === 0 ? this.dependencies.budgets.replies : undefined;
    const page = await stream.read({ ...range, onTrimmed, limit: MAX_PAGE_RECORDS, maxBytes: PAGE_BYTES }, replies);
    if (replies !== undefined) this.heldBytes = pageCost(page);
    const fragments = messagePartsOf(this.kind, page);
    const to = fragments.at(-1)?.seq ?? (this.skipsTrimmed ? await this.end() : after);
    return { fragments, from: after, to, isUpToDate: !page.more, isLast: isClosed && !page.more };
  }

  /** The seq at which the stream's data ended when `state` was loaded. */
  async end(): Promise<number> {
    return Math.min(await this.stream.tail(this.state), this.state.position);
  }

  /** Whether `read` would return data or fail because of a trim. It reads no records. */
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

  /** Waits until the stream may have changed, and reloads its state. Returns false on a timeout or a disconnect. */
  async wait(maxMs: number = Infinity): Promise<boolean> {
    const { stream, state, after } = this;
    const { watches, live, budgets } = this.dependencies;
    // Wake halfway to the expiry to renew a time to live, or at a fixed expiry to notice it.
    const wakeMs = (expiryOf(state) - Date.now()) / (state.settings.ttlSeconds === undefined ? 1 : 2);
    const waitMs = Math.max(Math.ceil(Math.min(maxMs, wakeMs)), 1);
    const position = await stream.paced(() => watches.wait({ stream, live, after }, state, waitMs, budgets.requests));
    const { service, signal, tenant } = stream.options;
    // Thousands of clients may disconnect at once. Queue their clean-up, so that it does not block the event loop.
    if (signal.aborted) await service.scheduler?.queueUp(tenant);
    if (signal.aborted || (position === undefined && maxMs < wakeMs)) return false;
    await this.refreshState(Math.max(position ?? 0, state.position));
    return true;
  }

  async refreshState(position: number = this.state.position): Promise<void> {
    const state = await this.stream.get({ position });
    if (state.start !== this.state.start) throw this.stream.missing();
    if (isRenewalDue(state)) await this.dependencies.renew(state);
    this.state = state;
  }

  /** Renews the time to live during a long read, without moving the position at which the read ends. */
  async keepAlive(): Promise<void> {
    const { state } = this;
    if (!isRenewalDue(state)) return;
    await this.refreshState();
    this.state = { ...state, usedAtMs: this.state.usedAtMs };
  }
}
