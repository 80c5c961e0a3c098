import { unbundle } from "../../wire/bundle.ts";
import { type Problem, WeftlogError } from "../../wire/errors.ts";
import { FairChannel } from "../../wire/fair-channel.ts";
import {
  type Channel,
  type ChannelListener,
  type ClientMessage,
  decodeServerMessage,
  encodeClientMessage,
  type ServerMessage,
  SOCKET_VERSION,
  withId,
} from "../../wire/socket.ts";
import { recentNow } from "../internal/clock.ts";
import { isRetryable } from "../internal/retry.ts";
import { FailureStreaks } from "./failure-streaks.ts";
import { Heartbeat, SILENT_TICKS } from "./heartbeat.ts";
import { SendWindow } from "./send-window.ts";

/** A channel that can tell how far a large message has got, in either direction. */
export interface MeteredChannel extends Channel {
  unsentBytes?(): number;
  receivedBytes?(): number;
}

/** Opens a channel. An abort of the signal means that it is no longer wanted. */
export type Dialer = (listener: ChannelListener, signal: AbortSignal) => Promise<MeteredChannel>;

interface ReplyTypes {
  append: "verdict";
  call: "answer";
  read: "page";
  subscribe: "page";
}
export type RequestType = keyof ReplyTypes;
export type RequestMessage<Type extends RequestType> = {
  [Each in RequestType]: Extract<ClientMessage, { type: Each }>;
}[Type];
export type Reply<Type extends RequestType> = Extract<ServerMessage, { type: ReplyTypes[Type] | "error" }>;

export interface LinkRequest<Type extends RequestType> {
  tenant: string;
  /** The link fills in the id. */
  message: RequestMessage<Type>;
  /** The message encoded with id 0, if the caller already has it. */
  encoded?: Uint8Array;
  /** An upper bound of the encoded size. */
  bytes: number;
  /** A lost connection arrives as the error `outcome_unknown`. */
  receive: (reply: Reply<Type>) => void;
}

/** A request that has been sent. */
export interface SentRequest {
  credit(creditBytes: number): void;
  /** For a read or a subscription. */
  cancel(): void;
}

export interface LinkOptions {
  token: string;
  silenceMs: number;
  connectTimeoutMs: number;
}

export interface LinkEvents {
  /** `expiresInMs` is how long the token has left, if it expires. `ended` aborts when the link does. */
  welcomed(expiresInMs: number | undefined, ended: AbortSignal): void;
  /** The gateway has refused a request because the token has ended. Returns whether the client can get another. */
  refused(): boolean;
  /** A request has ended, and returned its share of the send window. */
  windowFreed(): void;
  /** The gateway has answered nothing but `unavailable` or `outcome_unknown` for a while. */
  failing(): void;
  /** `unansweredBytes` is given only if the link was closed because the gateway was silent. */
  closed(problem: Problem, unansweredBytes?: number): void;
}

class Unanswered {
  readonly type: RequestType;
  readonly tenant: string;
  readonly sentAtMs: number = recentNow();
  readonly bytes: number;
  receive: (reply: ServerMessage) => void;

  constructor({ message, tenant, bytes, receive }: LinkRequest<RequestType>) {
    this.type = message.type;
    this.tenant = tenant;
    this.bytes = bytes;
    this.receive = receive as Unanswered["receive"];
  }

  /** The tenant whose share of the window the request uses. Absent for a subscription. */
  get account(): string | undefined {
    return this.type === "subscribe" ? undefined : this.tenant;
  }
}

/** The client's end of the protocol in `wire/socket.ts`, for the life of one channel. */
export class Link implements ChannelListener {
  window: SendWindow | undefined;
  private readonly options: LinkOptions;
  private readonly events: LinkEvents;
  private readonly ended: AbortController = new AbortController();
  private readonly unanswered: Map<number, Unanswered> = new Map();
  private readonly failures: FailureStreaks = new FailureStreaks();
  private retiredFor: Problem | undefined;
  private channel: MeteredChannel | undefined;
  private fairChannel: FairChannel | undefined;
  private timer: ReturnType<typeof setInterval>;
  private nextId: number = 1;
  private queuedBytes: number = 0;
  private receivedMessages: number = 0;

  constructor(dialer: Dialer, options: LinkOptions, events: LinkEvents) {
    this.options = options;
    this.events = events;
    let ticks = 0;
    this.timer = setInterval(() => {
      if (++ticks >= SILENT_TICKS) this.close(`no gateway answered within ${options.connectTimeoutMs} ms`);
    }, options.connectTimeoutMs / SILENT_TICKS);
    this.dial(dialer).catch((error: unknown) => this.closed(error instanceof Error ? error : undefined));
  }

  /**
   * Sends the request and returns its id, or returns `undefined` if it does not fit in the window or the link is
   * ending.
   */
  trySend<Type extends RequestType>(request: LinkRequest<Type>): number | undefined {
    const { tenant, message, bytes } = request;
    const account = message.type === "subscribe" ? undefined : tenant;
    if (this.ended.signal.aborted || this.retiredFor || !this.window?.tryAcquire(account, bytes)) return undefined;
    const id = this.nextId++;
    (message as { id: number }).id = id;
    this.unanswered.set(id, new Unanswered(request as unknown as LinkRequest<RequestType>));
    this.sendBytes(tenant, request.encoded ? withId(request.encoded, id) : encodeClientMessage(message));
    return id;
  }

  /** As `trySend`, for a request that may need credit or be cancelled. */
  tryRequest<Type extends RequestType>(request: LinkRequest<Type>): SentRequest | undefined {
    const { tenant } = request;
    const id = this.trySend(request);
    if (id === undefined) return undefined;
    return {
      credit: (creditBytes) => {
        if (this.unanswered.has(id)) this.send({ type: "credit", id, creditBytes }, tenant);
      },
      cancel: () => {
        if (!this.release(id)) return;
        this.send({ type: "cancel", id }, tenant);
        this.events.windowFreed();
        this.endIfRetiredAndIdle();
      },
    };
  }

  message(bytes: Uint8Array): void {
    if (this.ended.signal.aborted) return;
    this.receivedMessages++;
    let message: ServerMessage;
    try {
      message = decodeServerMessage(bytes);
    } catch {
      return this.close("the server does not speak Weftlog's protocol");
    }
    if (message.type === "welcome") this.welcome(message);
    else if (message.type === "error" && message.id === 0) this.end(message.problem);
    else if (message.type !== "pong") this.deliver(message);
  }

  closed(cause?: Error): void {
    if (cause instanceof WeftlogError) this.end(cause.toProblem());
    else this.close(cause?.message ?? "the connection was closed");
  }

  close(reason: string): void {
    this.end({ code: "unavailable", message: reason });
  }

  /** Tells the gateway to refuse, from now on, the appends that a quota is delaying or would delay. */
  markOverdue(): void {
    this.send({ type: "cancel", id: 0 });
  }

  /**
   * Takes no more requests, and closes after the last answer. Requests of the types in `moved` fail at once as
   * `unavailable`, so that they are sent again elsewhere. Appends and calls stay, since their answers tell what was written.
   */
  retire(reason: string, moved: readonly ("read" | "subscribe")[]): void {
    const problem = (this.retiredFor = { code: "unavailable", message: reason } as const);
    for (const [id, request] of this.unanswered) {
      if (!moved.some((type) => type === request.type)) continue;
      const { receive } = request;
      this.release(id);
      this.send({ type: "cancel", id }, request.tenant);
      receive({ type: "error", id, problem });
    }
    this.endIfRetiredAndIdle();
  }

  private async dial(dialer: Dialer): Promise<void> {
    const listener: ChannelListener = {
      message: (bytes) => unbundle(bytes, this),
      closed: (cause) => this.closed(cause),
    };
    const channel = await dialer(listener, this.ended.signal);
    if (this.ended.signal.aborted) return channel.close();
    this.channel = channel;
    this.fairChannel = new FairChannel(channel);
    this.send({ type: "hello", id: 0, version: SOCKET_VERSION, token: this.options.token });
  }

  private welcome(limits: Extract<ServerMessage, { type: "welcome" }>): void {
    if (this.window !== undefined) return this.close("the server said welcome twice");
    this.window = new SendWindow(limits);
    const heartbeat = new Heartbeat();
    clearInterval(this.timer);
    this.timer = setInterval(() => this.beat(heartbeat), this.options.silenceMs / SILENT_TICKS);
    this.events.welcomed(limits.expiresInMs, this.ended.signal);
  }

  private beat(heartbeat: Heartbeat): void {
    const state = heartbeat.tick({
      queued: this.queuedBytes,
      sent: this.queuedBytes - (this.fairChannel?.heldBytes ?? 0) - (this.channel?.unsentBytes?.() ?? 0),
      received: this.receivedMessages + (this.channel?.receivedBytes?.() ?? 0),
    });
    if (state === "ping") this.send({ type: "ping", id: 0 });
    if (state !== "dead") return;
    const message = `the gateway was silent for ${this.options.silenceMs} ms`;
    this.end({ code: "unavailable", message }, this.window?.usedBytes);
  }

  private deliver(message: ServerMessage): void {
    const request = this.unanswered.get(message.id);
    if (request === undefined) return;
    const { receive } = request;
    const isLast = request.account !== undefined || message.type === "error";
    if (isLast) this.release(message.id);
    // A refused request has had no effect, so it can be sent again under a new token.
    if (message.type === "error" && message.problem.code === "unauthenticated" && this.events.refused())
      message.problem = { code: "unavailable", message: `${message.problem.message}, and is being renewed` };
    receive(message);
    this.trackFailures(request, message);
    if (isLast) this.events.windowFreed();
  }

  private trackFailures({ type, sentAtMs }: Unanswered, reply: ServerMessage): void {
    if (this.retiredFor) this.endIfRetiredAndIdle();
    else if (reply.type !== "error" || !isRetryable(reply.problem)) this.failures.served(type, recentNow());
    else if (this.failures.failed(type, sentAtMs, recentNow())) this.events.failing();
  }

  private endIfRetiredAndIdle(): void {
    if (this.retiredFor && this.unanswered.size === 0) this.end(this.retiredFor);
  }

  private release(id: number): boolean {
    const request = this.unanswered.get(id);
    if (request === undefined) return false;
    this.window?.release(request.account, request.bytes);
    // The map's outgrown tables keep the entry until a full collection. It must not keep its frame and callers too.
    request.receive = ignore;
    return this.unanswered.delete(id);
  }

  /** For `credit` and `cancel`, pass the request's tenant, so that the message cannot overtake the request. */
  private send(message: ClientMessage, tenant?: string): void {
    this.sendBytes(tenant, encodeClientMessage(message));
  }

  private sendBytes(tenant: string | undefined, bytes: Uint8Array): void {
    this.queuedBytes += bytes.length;
    this.fairChannel?.send(tenant || undefined, bytes);
  }

  private end(problem: Problem, unansweredBytes?: number): void {
    if (this.ended.signal.aborted) return;
    this.ended.abort();
    clearInterval(this.timer);
    this.channel?.close();
    const lost = [...this.unanswered];
    this.unanswered.clear();
    this.events.closed(problem, unansweredBytes);
    const unknown: Problem = { code: "outcome_unknown", message: `no answer came: ${problem.message}` };
    for (const [id, request] of lost) request.receive({ type: "error", id, problem: unknown });
  }
}

function ignore(): void {}
