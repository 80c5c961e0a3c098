/** Added to each message's length against the limits, so that the number of tiny ones is bounded too. */
const OVERHEAD_BYTES = 128;

export interface Pipe {
  publish(subject: string, bytes: Uint8Array): void;
  /** Resolves once the server has read all that was published before. Rejects if the connection is lost first. */
  flush(): Promise<void>;
}

export interface OutflowLimits {
  /** How much may be published but not yet confirmed by a flush. */
  windowBytes: number;
  /** Once this much waits for the window, further messages are dropped. */
  queueBytes: number;
}

interface Waiting {
  subject: string;
  pieces: Iterator<Uint8Array, void>;
  bytes: number;
  next?: Waiting;
}

/** Flow control for a NATS connection. The client buffers without bound, so this limits what it is given. */
export class Outflow {
  private readonly pipe: Pipe;
  private readonly limits: OutflowLimits;
  private first: Waiting | undefined;
  private last: Waiting | undefined;
  private queuedBytes: number = 0;
  /** Replaced when the connection is lost, so that a late answer to an old flush changes nothing. */
  private window: { bytes: number; isFlushing: boolean } = { bytes: 0, isFlushing: false };

  constructor(pipe: Pipe, limits: OutflowLimits) {
    this.pipe = pipe;
    this.limits = limits;
  }

  get isEmpty(): boolean {
    return this.first === undefined;
  }

  /** Queues the pieces of a message of `length` bytes, and sends what fits the window. False if it is dropped. */
  send(subject: string, pieces: Iterable<Uint8Array, void>, length: number): boolean {
    if (this.queuedBytes >= this.limits.queueBytes) return false;
    const waiting: Waiting = { subject, pieces: pieces[Symbol.iterator](), bytes: length + OVERHEAD_BYTES };
    if (this.first === undefined) this.first = waiting;
    else this.last!.next = waiting;
    this.last = waiting;
    this.queuedBytes += waiting.bytes;
    this.pump();
    return true;
  }

  /** Drops the queue. After a reconnection it would be stale, and senders repeat the messages that matter. */
  reset(): void {
    this.first = this.last = undefined;
    this.queuedBytes = 0;
    this.window = { bytes: 0, isFlushing: false };
  }

  private pump(): void {
    const { window, limits } = this;
    while (this.first !== undefined && window.bytes < limits.windowBytes) {
      const piece = this.first.pieces.next();
      if (piece.done) {
        this.queuedBytes -= this.first.bytes;
        this.first = this.first.next;
      } else {
        window.bytes += piece.value.length + OVERHEAD_BYTES;
        this.pipe.publish(this.first.subject, piece.value);
      }
    }
    if (this.first === undefined) this.last = undefined;
    // Light traffic is not worth a round trip for each message.
    if (!window.isFlushing && window.bytes >= limits.windowBytes / 4) void this.confirm();
  }

  private async confirm(): Promise<void> {
    const { window } = this;
    const { bytes } = window;
    window.isFlushing = true;
    const failure = await this.pipe.flush().catch(() => "lost");
    if (window !== this.window) return;
    if (failure === "lost") return this.reset();
    window.isFlushing = false;
    window.bytes -= bytes;
    this.pump();
  }
}
