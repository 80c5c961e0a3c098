/** The timeout, in ticks. Counting ticks, and not reading a clock, makes a stall of this process count as one. */
export const SILENT_TICKS: number = 5;

/** Running totals of bytes. The channel may count the last two in its own way, as long as they rise. */
export interface ByteCounts {
  /** Given to the channel. */
  queued: number;
  /** Of those, how many have left this process. */
  sent: number;
  received: number;
}

/** A failure detector for one connection. On each tick it decides whether to ping, or to give the connection up. */
export class Heartbeat {
  private quietTicks: number = 0;
  private last: ByteCounts = { queued: 0, sent: 0, received: 0 };
  /** While a ping is unanswered, how many bytes had been queued ahead of it. */
  private pingBehind: number | undefined;

  tick(counts: ByteCounts): "alive" | "ping" | "dead" {
    const { last } = this;
    this.last = counts;
    if (counts.received > last.received) {
      this.quietTicks = 0;
      this.pingBehind = undefined;
      return "alive";
    }
    if (this.pingBehind === undefined) {
      this.quietTicks = 1;
      this.pingBehind = counts.queued;
      return "ping";
    }
    // Progress counts as life only for bytes queued before the ping: a dead socket's buffers keep taking small
    // messages.
    const isUploading = last.sent < this.pingBehind && counts.sent > last.sent;
    this.quietTicks = isUploading ? 0 : this.quietTicks + 1;
    return this.quietTicks >= SILENT_TICKS - 1 ? "dead" : "alive";
  }
}
