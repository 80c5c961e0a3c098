/*
 * A bundle carries several small messages of the socket's protocol as one, in either direction:
 *
 *   u8 255, then a blob for each message
 *
 * With many tenants each frame, verdict and page is small, and a WebSocket message of its own would cost more than all
 * the other work on it.
 */
import { allocate, ByteReader, ByteWriter, varintBytes } from "./bytes.ts";
import type { Channel, ChannelListener } from "./socket.ts";

const BUNDLE = 255;
/** A bundle is sent once it has this many messages or bytes, so that the peer works on it while the next is made. */
export const BUNDLE_MESSAGES: number = 128;
const BUNDLE_BYTES = 32 * 1024;
/** A larger message goes alone, which saves copying it. */
const SMALL_BYTES = 4096;
const MAX_BUNDLE_BYTES = BUNDLE_BYTES + 2 * SMALL_BYTES;

/** Bundles the small messages that are sent before the next microtask. All messages stay in order. */
export class BundlingChannel implements Channel {
  /** The bytes of the messages that it was given, and that have not left this process. */
  unsentBytes: number = 0;
  private readonly channel: Channel;
  private readonly afterSent: () => void;
  private messages: Uint8Array[] = [];
  private callbacks: (() => void)[] = [];
  private bytes: number = 0;
  private isScheduled: boolean = false;

  /** `afterSent` is called whenever `unsentBytes` has fallen. */
  constructor(channel: Channel, afterSent: () => void) {
    this.channel = channel;
    this.afterSent = afterSent;
  }

  send(message: Uint8Array, sent?: () => void): void {
    if (message.length > SMALL_BYTES) this.flush();
    this.messages.push(message);
    if (sent !== undefined) this.callbacks.push(sent);
    const bytes = varintBytes(message.length) + message.length;
    this.bytes += bytes;
    this.unsentBytes += bytes;
    const isFull = this.messages.length === BUNDLE_MESSAGES || this.bytes >= BUNDLE_BYTES;
    if (isFull || message.length > SMALL_BYTES) return this.flush();
    if (this.isScheduled) return;
    this.isScheduled = true;
    void Promise.resolve().then(() => {
      this.isScheduled = false;
      this.flush();
    });
  }

  close(): void {
    this.flush();
    this.channel.close();
  }

  private flush(): void {
    const { messages, callbacks, bytes } = this;
    if (bytes === 0) return;
    this.messages = [];
    this.callbacks = [];
    this.bytes = 0;
    this.channel.send(messages.length === 1 ? messages[0]! : bundleOf(messages, bytes), () => {
      this.unsentBytes -= bytes;
      for (const sent of callbacks) sent();
      this.afterSent();
    });
  }
}

function bundleOf(messages: Uint8Array[], bytes: number): Uint8Array {
  const out = new ByteWriter(allocate(1 + bytes));
  out.u8(BUNDLE);
  for (const message of messages) out.blob(message);
  return out.bytes;
}

/**
 * Gives the listener each message of a bundle, or any other message as it is. A bundle that is malformed or too large is
 * given whole, and the listener refuses it as a message of an unknown type.
 */
export function unbundle(received: Uint8Array, listener: Pick<ChannelListener, "message">): void {
  // In Node this may be a `Buffer`, whose `slice` does not copy. Decoders need a plain `Uint8Array`.
  const bytes = new Uint8Array(received.buffer, received.byteOffset, received.length);
  for (const message of messagesIn(bytes) ?? [bytes]) listener.message(message);
}

function messagesIn(bytes: Uint8Array): Uint8Array[] | undefined {
  if (bytes[0] !== BUNDLE || bytes.length > MAX_BUNDLE_BYTES) return undefined;
  const { buffer, byteOffset } = bytes;
  const messages: Uint8Array[] = [];
  try {
    for (const reader = new ByteReader(bytes, 1); !reader.done;) {
      if (messages.length === BUNDLE_MESSAGES) return undefined;
      const length = reader.varint();
      messages.push(new Uint8Array(buffer, byteOffset + reader.skip(length), length));
    }
  } catch {
    return undefined;
  }
  return messages;
}
