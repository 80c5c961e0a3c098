import { FairQueue } from "../primitives/fair-queue.ts";
import { BundlingChannel } from "./bundle.ts";
import type { Channel } from "./socket.ts";

/** How much unsent data the channel is given. A message waits behind at most this, plus one message of any size. */
const UNSENT_BYTES = 256 * 1024;

interface Held {
  message: Uint8Array;
  sent: (() => void) | undefined;
}

/**
 * Fair queueing for the tenants that share a connection. Each tenant's messages stay in order. Until a second tenant
 * sends, messages go straight to the channel.
 */
export class FairChannel {
  private readonly channel: BundlingChannel;
  private readonly queue: FairQueue<string | undefined, Held> = new FairQueue();
  private firstTenant: string | undefined;
  private isShared: boolean = false;
  private isSending: boolean = false;

  constructor(channel: Channel) {
    this.channel = new BundlingChannel(channel, () => this.pump());
  }

  /** What has not been given to the channel yet. */
  get heldBytes(): number {
    return this.queue.cost;
  }

  /** `tenant` is absent for the connection's own messages. */
  send(tenant: string | undefined, message: Uint8Array, sent?: () => void): void {
    this.firstTenant ??= tenant;
    this.isShared ||= tenant !== undefined && tenant !== this.firstTenant;
    const hasRoom = this.queue.size === 0 && this.channel.unsentBytes < UNSENT_BYTES;
    if (hasRoom || !this.isShared) return this.channel.send(message, sent);
    this.queue.push(tenant, { message, sent }, message.length);
    this.pump();
  }

  /** Sends all queued messages, and then closes the channel. */
  close(): void {
    for (const { message, sent } of this.queue.remove(() => true)) this.channel.send(message, sent);
    this.channel.close();
  }

  private pump(): void {
    // A channel may call `sent` synchronously, which would re-enter this loop.
    if (this.isSending) return;
    this.isSending = true;
    while (this.queue.size > 0 && this.channel.unsentBytes < UNSENT_BYTES) {
      const { message, sent } = this.queue.take()!;
      this.channel.send(message, sent);
    }
    this.isSending = false;
  }
}
