import { ByteReader, malformed } from "../../../packages/wire/bytes.ts";
import { invalid, problemOf, tooLarge, WeftlogError } from "../../../packages/wire/errors.ts";
import { FairChannel } from "../../../packages/wire/fair-channel.ts";
import { MAX_NAME_BYTES } from "../../../packages/wire/limits.ts";
import type { Page } from "../../../packages/wire/page.ts";
import {
  type Channel,
  type ChannelListener,
  CLIENT_TYPES,
  type ClientMessage,
  decodeClientMessage,
  encodeServerMessage,
  type ServerMessage,
  SOCKET_VERSION,
} from "../../../packages/wire/socket.ts";
import { callNamed, checkCall } from "../calls/calls.ts";
import { checkRead } from "../contract/schemas.ts";
import type { Identity, Service } from "../contract/service.ts";
import { ByteBudget } from "../fairness/byte-budget.ts";
import {
  type Allowance,
  type Budgets,
  holdAnswer,
  openRequest,
  REPLY_BYTES,
  tooManyOpen,
} from "../fairness/request-cost.ts";
import { PageSender } from "./page-sender.ts";

const MIB = 1024 * 1024;
export const WINDOW_BYTES: number = 32 * MIB;
export const MAX_REQUESTS: number = 4096;
export const MAX_HELLO_BYTES: number = 4096;
/** Only a client that goes on asking while it takes no answers gets this far. */
const MAX_UNSENT_BYTES = 3 * REPLY_BYTES;
/** What a queued message costs beyond its bytes. */
const UNSENT_OVERHEAD_BYTES = 512;
/** And what a frame does until its verdict. */
const FRAME_OVERHEAD_BYTES = 2048;
const LIGHT_BYTES = 32 * 1024;
const HELLO_TIMEOUT_MS = 10_000;

export interface ConnectionOptions {
  service: Service;
  budgets: Budgets;
  channel: Channel;
  onWelcome?(token: string, identity: Identity): void;
  /** Told of failures that are bugs of the server's, whose text the client does not get. */
  onBug(error: unknown): void;
}

type Message<Type> = Extract<ClientMessage, { type: Type }>;

type Request = Message<"append" | "call" | "read" | "subscribe">;

/** A request's share of the window. */
interface Unanswered {
  bytes: number;
  /** Whose turn its replies take. Absent for a call. */
  tenant: string | undefined;
  allowance: Allowance;
  /** Absent for an append, which cannot be cancelled. */
  cancelled?: AbortController;
  isCall: boolean;
  pages?: PageSender;
}

/** The server's end of the protocol in `wire/socket.ts`. */
export class Connection implements ChannelListener {
  private state: "new" | "authenticating" | "open" | "draining" | "closed" = "new";
  private token: string = "";
  private readonly options: ConnectionOptions;
  private readonly channel: FairChannel;
  private readonly helloTimer: NodeJS.Timeout;
  private readonly unanswered: Map<number, Unanswered> = new Map();
  private unansweredBytes: number = 0;
  private unsentBytes: number = 0;
  /** Those of them that are verdicts and errors. */
  private unreservedBytes: number = 0;
  private isPongUnsent: boolean = false;
  private identity: Identity | undefined;
  private readonly replies: ByteBudget = new ByteBudget(REPLY_BYTES);
  /** The last that was needed. Only the admin has more than one. */
  private allowance: { name: string; of: Allowance } | undefined;
  /** Aborted when frames that a quota holds back are no longer worth waiting for. */
  private readonly patience: AbortController = new AbortController();
  /** Left unused by a read that was answered synchronously. Making one costs about as much as such a read. */
  private spareController: AbortController | undefined;

  constructor(options: ConnectionOptions) {
    this.options = options;
    this.channel = new FairChannel(options.channel);
    const late = (): void => this.fail(new WeftlogError("unavailable", `no welcome within ${HELLO_TIMEOUT_MS} ms`));
    this.helloTimer = setTimeout(late, HELLO_TIMEOUT_MS).unref();
  }

  get isWelcome(): boolean {
    return this.state === "open" || this.state === "draining";
  }

  /** Whether a message needs no room among the bodies: it is small and no append, and the client takes its answers. */
  isLight(bytes: Uint8Array): boolean {
    return bytes.length <= LIGHT_BYTES && CLIENT_TYPES[bytes[0]!] !== "append" && this.unreservedBytes <= LIGHT_BYTES;
  }

  message(bytes: Uint8Array): void {
    if (this.state === "closed") return;
    try {
      if (this.isWelcome) this.dispatch(bytes);
      else this.greet(bytes);
    } catch (error) {
      this.fail(error);
    }
  }

  /** Shows the client that the server lives. One that is still unsent does so as well as many. */
  pong(): void {
    if (this.isPongUnsent) return;
    this.isPongUnsent = true;
    this.send({ type: "pong", id: 0 }, () => (this.isPongUnsent = false));
  }

  closed(): void {
    this.state = "closed";
    clearTimeout(this.helloTimer);
    this.patience.abort();
    for (const { cancelled } of this.unanswered.values()) cancelled?.abort(null);
    this.unanswered.clear();
  }

  /** Ends reads and subscriptions, refuses new requests, and closes once appends and calls have their answers. */
  drain(): void {
    if (!this.isWelcome) return this.close();
    this.state = "draining";
    this.patience.abort();
    for (const [id, request] of this.unanswered) {
      if (request.isCall) request.cancelled?.abort(null);
      else this.cancel(id);
    }
    this.closeIfDrained();
  }

  private greet(bytes: Uint8Array): void {
    if (bytes.length > MAX_HELLO_BYTES) throw tooLarge("hello", MAX_HELLO_BYTES, "bytes");
    const hello = decodeClientMessage(bytes);
    if (hello.type !== "hello" || this.state !== "new") throw malformed("say hello once, and wait for the welcome");
    if (hello.version !== SOCKET_VERSION) {
      throw invalid("version", `must be ${SOCKET_VERSION}: use a client of the same release as the server`);
    }
    if (typeof hello.token !== "string") throw new WeftlogError("unauthenticated", "the hello has no token");
    this.state = "authenticating";
    this.token = hello.token;
    this.welcome().catch((error: unknown) => this.fail(error));
  }

  private async welcome(): Promise<void> {
    this.identity = await this.options.service.authenticate(this.token);
    if (this.state === "closed") return;
    clearTimeout(this.helloTimer);
    this.state = "open";
    this.options.onWelcome?.(this.token, this.identity);
    const limits = { windowBytes: WINDOW_BYTES, maxRequests: MAX_REQUESTS };
    this.send({ type: "welcome", id: 0, version: SOCKET_VERSION, ...limits });
  }

  private dispatch(bytes: Uint8Array): void {
    const message = this.decode(bytes);
    if (message === undefined) return;
    switch (message.type) {
      case "hello":
        throw malformed("hello came twice");
      case "ping":
        return this.pong();
      case "credit":
        return this.unanswered.get(message.id)?.pages?.credit(checkCredit(message.creditBytes));
      case "cancel":
        return message.id === 0 ? this.patience.abort() : this.cancel(message.id);
      default:
        return this.start(message, bytes.length);
    }
  }

  /** JSON that nests too deep or has too many items is a fault of one request's arguments, so it spares the connection. */
  private decode(bytes: Uint8Array): ClientMessage | undefined {
    try {
      return decodeClientMessage(bytes);
    } catch (error) {
      if (!(error instanceof WeftlogError) || error.details.limit === undefined) throw error;
      const id = new ByteReader(bytes, 1).varint();
      if (id === 0 || this.unanswered.has(id)) throw error;
      this.send({ type: "error", id, problem: error.toProblem() });
      return undefined;
    }
  }

  private start(message: Request, bytes: number): void {
    const { id, type } = message;
    if (id === 0 || this.unanswered.has(id)) throw malformed(`a request's id is ${id === 0 ? "0" : "in use"}`);
    if (this.unanswered.size >= MAX_REQUESTS) throw tooLarge("window", MAX_REQUESTS, "unanswered requests");
    if (this.unansweredBytes + bytes > WINDOW_BYTES) throw tooLarge("window", WINDOW_BYTES, "unanswered bytes");
    const tenant = tenantOf(message);
    const allowance = this.allowanceFor(tenant);
    const request: Unanswered = {
      tenant: type === "call" ? undefined : tenant,
      bytes,
      allowance,
      isCall: type === "call",
    };
    this.unanswered.set(id, request);
    this.unansweredBytes += bytes;
    const served = type === "append" ? this.append(message, request) : this.serve(message, request);
    served.catch((error: unknown) => {
      if (this.unanswered.get(id) === request) this.answer(this.errorFor(id, error));
    });
  }

  private allowanceFor(tenant: string = ""): Allowance {
    const name = this.identity!.tenant ?? tenant;
    if (this.allowance?.name === name) return this.allowance.of;
    this.allowance = { name, of: this.options.budgets.allowanceOf(this.token, this.identity!, name, this.replies) };
    return this.allowance.of;
  }

  /** Reaches `service.append` without an await, which keeps a producer's frames in order. */
  private async append(
    { id, request }: Message<"append">,
    { bytes, allowance: { bodies } }: Unanswered,
  ): Promise<void> {
    if (this.state === "draining") throw stopping();
    // A tenant's own socket is not read while it has no room. The admin's must go on for the other tenants.
    if (this.identity!.tenant === undefined && !bodies.hasRoom) throw tooManyOpen();
    bodies.take(bytes + FRAME_OVERHEAD_BYTES);
    try {
      const verdict = await this.options.service.append(this.token, request, this.patience.signal);
      // A repeat of a few bytes can get a large kept verdict. It is safe to send again.
      if (verdict.refusals.length > bytes + FRAME_OVERHEAD_BYTES && !bodies.hasRoom) {
        throw new WeftlogError("outcome_unknown", "the gateway has no room for the verdict; send the frame again");
      }
      this.answer({ type: "verdict", id, verdict });
    } finally {
      bodies.give(bytes + FRAME_OVERHEAD_BYTES);
    }
  }

  /** A request's cost is held until its work has ended, which may be after its caller has left. */
  private async serve(message: Exclude<Request, { type: "append" }>, request: Unanswered): Promise<void> {
    if (this.state === "draining") throw stopping();
    const costBytes = openRequest(request.allowance, request.bytes);
    const { signal } = (request.cancelled = this.spareController ?? new AbortController());
    this.spareController = undefined;
    try {
      const work = message.type === "call" ? this.call(message, request, signal) : this.read(message, request, signal);
      if (!this.unanswered.has(message.id) && !signal.aborted) this.spareController = request.cancelled;
      await work;
    } finally {
      request.allowance.requests.give(costBytes);
    }
  }

  private async call({ id, name, params }: Message<"call">, request: Unanswered, signal: AbortSignal): Promise<void> {
    const call = checkCall(name, params);
    const [share, answerBytes] = await holdAnswer(request.allowance, callNamed(call.name).answerSize, signal);
    try {
      const answer = await this.options.service.call(this.token, call, { signal, canWait: true });
      if (this.unanswered.get(id) !== request) return;
      await new Promise<void>((sent) => this.answer({ type: "answer", id, answer }, sent));
    } finally {
      share.give(answerBytes);
    }
  }

  private read(message: Message<"read" | "subscribe">, request: Unanswered, signal: AbortSignal): Promise<void> {
    const { id, type } = message;
    const send = (page: Page): Promise<void> =>
      new Promise((sent) => {
        if (type === "read") this.answer({ type: "page", id, page }, sent);
        else this.send({ type: "page", id, page }, sent);
      });
    const source = { service: this.options.service, token: this.token, replies: request.allowance.replies, signal };
    request.pages = new PageSender(source, checkRead(message.request), send);
    if (message.type === "read") return request.pages.readOnce();
    request.pages.credit(checkCredit(message.creditBytes));
    return request.pages.subscribe();
  }

  private cancel(id: number): void {
    const cancelled = this.unanswered.get(id)?.cancelled;
    if (cancelled === undefined) return;
    this.release(id);
    // A reason saves making an exception, which counts when thousands leave at once.
    cancelled.abort(null);
    this.closeIfDrained();
  }

  private answer(message: ServerMessage, sent?: () => void): void {
    this.send(message, sent);
    this.release(message.id);
    this.closeIfDrained();
  }

  private release(id: number): void {
    this.unansweredBytes -= this.unanswered.get(id)?.bytes ?? 0;
    this.unanswered.delete(id);
  }

  private send(message: ServerMessage, sent?: () => void): void {
    if (this.unsentBytes > MAX_UNSENT_BYTES) this.close();
    if (this.state === "closed") return sent?.();
    const bytes = encodeServerMessage(message);
    const costBytes = bytes.length + UNSENT_OVERHEAD_BYTES;
    const request = this.unanswered.get(message.id);
    // Nothing is reserved for these. Counting them with the bodies stops the reading of a client that takes none.
    const isUnreserved = this.isWelcome && (message.type === "verdict" || message.type === "error");
    const bodies = isUnreserved ? (request?.allowance ?? this.allowanceFor()).bodies : undefined;
    bodies?.take(costBytes);
    if (isUnreserved) this.unreservedBytes += costBytes;
    this.unsentBytes += costBytes;
    this.channel.send(request?.tenant, bytes, () => {
      this.unsentBytes -= costBytes;
      if (isUnreserved) this.unreservedBytes -= costBytes;
      bodies?.give(costBytes);
      sent?.();
    });
  }

  private errorFor(id: number, error: unknown): ServerMessage {
    if (!(error instanceof WeftlogError)) this.options.onBug(error);
    return { type: "error", id, problem: problemOf(error) };
  }

  private fail(error: unknown): void {
    this.send(this.errorFor(0, error));
    this.close();
  }

  private closeIfDrained(): void {
    if (this.state === "draining" && this.unanswered.size === 0) this.close();
  }

  private close(): void {
    if (this.state === "closed") return;
    this.closed();
    this.channel.close();
  }
}

/** The request has not been checked yet. */
function tenantOf(message: Request): string | undefined {
  const { tenant } = ((message.type === "call" ? message.params : message.request) ?? {}) as { tenant?: unknown };
  return typeof tenant === "string" ? tenant.slice(0, MAX_NAME_BYTES) : undefined;
}

function stopping(): WeftlogError {
  return new WeftlogError("unavailable", "the server is stopping");
}

function checkCredit(bytes: number): number {
  if (!Number.isSafeInteger(bytes) || bytes < 0) throw invalid("creditBytes", "must be a whole number, 0 or more");
  return bytes;
}
