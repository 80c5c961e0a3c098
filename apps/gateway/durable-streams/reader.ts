import type { LogRecord } from "../../../packages/sdk/index.ts";
import { WeftlogError } from "../../../packages/wire/errors.ts";
import type { Start } from "./offsets.ts";
import { expiryOf, isRenewalDue, type State, type Stream } from "./stream.ts";

/** A stretch of a stream, between two offsets. */
export interface Chunk {
  records: LogRecord[];
  from: number;
  to: number;
  isUpToDate: boolean;
  /** The stream is closed, and this reaches its end. */
  isLast: boolean;
}

/** Takes one reader through a stream, with that reader's own rights. Each look at the stream renews it. */
export class StreamReader {
  state: State;
  private readonly stream: Stream;
  private readonly renew: (state: State) => Promise<void>;
  private after: number;
  private skipsTrimmed: boolean;

  private constructor(stream: Stream, renew: StreamReader["renew"], state: State, after: number, start: Start) {
    this.stream = stream;
    this.renew = renew;
    this.state = state;
    this.after = after;
    this.skipsTrimmed = start === "oldest";
  }

  static async open(stream: Stream, start: Start, renew: StreamReader["renew"]): Promise<StreamReader> {
    const state = await stream.get();
    const after = start === "oldest" ? state.start : start === "now" ? await stream.tail(state) : start;
    if (after < state.start) {
      const message = "the offset is from before this stream was made; read it from -1";
      throw new WeftlogError("trimmed", message, { floor: state.start });
    }
    if (isRenewalDue(state)) await renew(state);
    return new StreamReader(stream, renew, state, after, start);
  }

  /** The next records, up to the last look at the stream: what follows that may be of another stream with its name. */
  async read(): Promise<Chunk> {
    const { stream, after } = this;
    const { position, isClosed } = this.state;
    const onTrimmed = this.skipsTrimmed ? "skip" : "fail";
    const range = { after, before: Math.max(position, after) + 1 };
    const { records, more } = await stream.data.page({ ...range, onTrimmed, position, signal: stream.signal });
    const to = records.at(-1)?.seq ?? (this.skipsTrimmed ? await this.floor() : after);
    return { records, from: after, to, isUpToDate: !more, isLast: isClosed && !more };
  }

  /** The next read goes on after this seq. */
  pass(seq: number): void {
    this.skipsTrimmed &&= seq === this.after;
    this.after = seq;
  }

  /** Waits until the stream may have changed, or for that long, and looks at it again. */
  async wait(mostMs: number): Promise<void> {
    const { data, marks, signal } = this.stream;
    const { position, settings } = this.state;
    // It wakes in time to renew a time to live, or to see an expiry.
    const leftMs = (expiryOf(this.state) - Date.now()) / (settings.ttlSeconds === undefined ? 1 : 2);
    const waitMs = Math.max(Math.ceil(Math.min(mostMs, leftMs)), 1);
    const ended = new AbortController();
    const end = (): void => ended.abort(signal?.reason);
    signal?.throwIfAborted();
    signal?.addEventListener("abort", end);
    try {
      const options = { after: position, position, limit: 1, waitMs, signal: ended.signal };
      const woken = await Promise.race([data.page(options), marks.page({ ...options, tag: "closed" })]);
      await this.look(woken.position);
    } finally {
      signal?.removeEventListener("abort", end);
      ended.abort();
    }
  }

  async look(position: number = this.state.position): Promise<void> {
    const state = await this.stream.get({ position });
    if (state.start !== this.state.start) throw this.stream.missing();
    if (isRenewalDue(state)) await this.renew(state);
    this.state = state;
  }

  /** Where to resume in a stream whose data may all have been trimmed. */
  private async floor(): Promise<number> {
    const { floor } = await this.stream.data.get({ signal: this.stream.signal });
    return Math.max(this.after, floor);
  }
}
