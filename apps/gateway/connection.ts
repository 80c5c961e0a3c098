import { setMaxListeners } from "node:events";
import { ByteReader, malformed } from "../../packages/wire/bytes.ts";
import { invalid, problemOf, tooLarge, WeftlogError } from "../../packages/wire/errors.ts";
import { FairChannel } from "../../packages/wire/fair-channel.ts";
import { MAX_NAME_BYTES, MAX_PAGE_BYTES } from "../../packages/wire/limits.ts";
import type { Page } from "../../packages/wire/page.ts";
import {
  type Channel,
  type ChannelListener,
  type ClientMessage,
  decodeClientMessage,
  encodeServerMessage,
  pageCost,
  type ServerMessage,
  SOCKET_VERSION,
} from "../../packages/wire/socket.ts";
import { ByteBudget } from "./byte-budget.ts";
import { PageSender } from "./page-sender.ts";
import { Reader } from "./quota/claims.ts";
import { checkCall, checkRead } from "./schemas.ts";
import type { Service } from "./service.ts";

const MIB = 1024 * 1024;
export const WINDOW_BYTES: number = 32 * MIB;
export const MAX_REQUESTS: number = 4096;
export const MAX_HELLO_BYTES: number = 4096;
/** For pages and lists that are being read or are not yet sent. */
export const PAGE_BUDGET_BYTES: number = 32 * MIB;
/** Only a client that goes on asking while it takes no answers gets this far. */
const MAX_UNSENT_BYTES = 2 * PAGE_BUDGET_BYTES;
/** What a queued message costs beyond its bytes. */
const UNSENT_OVERHEAD_BYTES = 512;
const SMALL_READ_RECORDS = 32;
const HELLO_TIMEOUT_MS = 10_000;

export interface ConnectionOptions {
  service: Service;
  channel: Channel;
  /** Told of failures that are bugs of the server's, whose text the client does not get. */
  onBug(error: unknown): void;
}

type Message<Type> = Extract<ClientMessage, { type: Type }>;

/** A request's share of the window. */
interface Unanswered {
  bytes: number;
  /** Whose turn its replies take. Absent for a call. */
  tenant: string | undefined;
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
  private readonly budget: ByteBudget = new ByteBudget(PAGE_BUDGET_BYTES);
  private readonly ended: AbortController = new AbortController();
  /** Aborted when frames that a quota holds back are no longer worth waiting for. */
  private readonly patience: AbortController = new AbortController();

  constructor(options: ConnectionOptions) {
    this.options = options;
    this.channel = new FairChannel(options.channel);
    const late = (): void => this.fail(new WeftlogError("unavailable", `no welcome within ${HELLO_TIMEOUT_MS} ms`));
    this.helloTimer = setTimeout(late, HELLO_TIMEOUT_MS).unref();
    setMaxListeners(MAX_REQUESTS, this.ended.signal, this.patience.signal);
  }

  get isWelcome(): boolean {
    return this.state === "open" || this.state === "draining";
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

  closed(): void {
    this.state = "closed";
    clearTimeout(this.helloTimer);
    this.ended.abort();
    this.patience.abort();
    for (const { pages } of this.unanswered.values()) pages?.cancel();
    this.unanswered.clear();
  }

  /** Ends reads and subscriptions, refuses new requests, and closes once appends and calls have their answers. */
  drain(): void {
    if (!this.isWelcome) return this.close();
    this.state = "draining";
    this.patience.abort();
    for (const id of this.unanswered.keys()) this.cancel(id);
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
    await this.options.service.authenticate(this.token);
    if (this.state === "closed") return;
    clearTimeout(this.helloTimer);
    this.state = "open";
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
        return this.send({ type: "pong", id: 0 });
      case "credit":
        return this.unanswered.get(message.id)?.pages?.credit(checkCredit(message.creditBytes));
      case "cancel":
        return this.cancel(message.id);
      default:
        return this.start(message, bytes.length);
    }
  }

  /** JSON that nests too deep is a fault of one request's arguments, so it spares the connection. */
  private decode(bytes: Uint8Array): ClientMessage | undefined {
    try {
      return decodeClientMessage(bytes);
    } catch (error) {
      if (!(error instanceof WeftlogError) || error.code !== "too_large") throw error;
      const id = new ByteReader(bytes, 1).varint();
      if (id === 0 || this.unanswered.has(id)) throw error;
      this.send({ type: "error", id, problem: error.toProblem() });
      return undefined;
    }
  }

  private start(message: Message<"append" | "call" | "read" | "subscribe">, bytes: number): void {
    const { id } = message;
    if (id === 0 || this.unanswered.has(id)) throw malformed(`a request's id is ${id === 0 ? "0" : "in use"}`);
    if (this.unanswered.size >= MAX_REQUESTS) throw tooLarge("window", MAX_REQUESTS, "unanswered requests");
    if (this.unansweredBytes + bytes > WINDOW_BYTES) throw tooLarge("window", WINDOW_BYTES, "unanswered bytes");
    if (message.type === "read" && this.answerAtOnce(message)) return;
    const request: Unanswered = { tenant: tenantOf(message), bytes };
    this.unanswered.set(id, request);
    this.unansweredBytes += bytes;
    this.serve(message, request).catch((error: unknown) => {
      if (this.unanswered.get(id) === request) this.answer(this.errorFor(id, error));
    });
  }

  /** Most small reads need no waiting, and so none of the means to queue or cancel them. */
  private answerAtOnce({ id, request }: Message<"read">): boolean {
    const { budget } = this;
    // One record that is not cached would waste all the work on the others.
    const isSmall = ((request?.latest ? request.tags?.length : request?.limit) ?? Infinity) <= SMALL_READ_RECORDS;
    if (!isSmall || this.state !== "open" || !budget.hasRoom) return false;
    try {
      const page = this.options.service.readAtOnce?.(this.token, checkRead(request));
      if (page === undefined) return false;
      const costBytes = pageCost(page);
      budget.take(costBytes);
      this.send({ type: "page", id, page }, () => budget.give(costBytes));
    } catch (error) {
      this.send(this.errorFor(id, error));
    }
    return true;
  }

  /** Reaches `service.append` without an await, which keeps a producer's frames in order. */
  private async serve(message: Message<"append" | "call" | "read" | "subscribe">, request: Unanswered): Promise<void> {
    if (this.state === "draining") throw new WeftlogError("unavailable", "the server is stopping");
    if (message.type === "call") return this.call(message);
    if (message.type !== "append") return this.read(message, request);
    const verdict = await this.options.service.append(this.token, message.request, this.patience.signal);
    this.answer({ type: "verdict", id: message.id, verdict });
  }

  private async call({ id, name, params }: Message<"call">): Promise<void> {
    const call = checkCall(name, params);
    // A list is as large as a page, for a request of a few bytes.
    const reservedBytes = call.name.endsWith(".list") ? MAX_PAGE_BYTES : 0;
    if (reservedBytes > 0) await this.budget.reserve(reservedBytes, this.ended.signal);
    try {
      const answer = await this.options.service.call(this.token, call);
      await new Promise<void>((sent) => this.answer({ type: "answer", id, answer }, sent));
    } finally {
      this.budget.give(reservedBytes);
    }
  }

  private read(message: Message<"read" | "subscribe">, request: Unanswered): Promise<void> {
    const { id, type } = message;
    const send = (page: Page): Promise<void> =>
      new Promise((sent) => {
        if (type === "read") this.answer({ type: "page", id, page }, sent);
        else this.send({ type: "page", id, page }, sent);
      });
    const wanted = checkRead(message.request);
    request.pages = new PageSender({
      reader: new Reader(this.options.service, this.token, wanted.tenant),
      budget: this.budget,
      isShared: () => this.options.service.turns?.isShared ?? false,
      read: (read, signal) => this.options.service.read(this.token, read, signal),
      send,
    });
    if (message.type === "read") return request.pages.readOnce(wanted);
    request.pages.credit(checkCredit(message.creditBytes));
    return request.pages.subscribe(wanted);
  }

  private cancel(id: number): void {
    const pages = this.unanswered.get(id)?.pages;
    if (pages === undefined) return;
    this.release(id);
    pages.cancel();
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
    this.unsentBytes += costBytes;
    this.channel.send(this.unanswered.get(message.id)?.tenant, bytes, () => {
      this.unsentBytes -= costBytes;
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
function tenantOf(message: Message<"append" | "call" | "read" | "subscribe">): string | undefined {
  const tenant: unknown = message.type === "call" ? undefined : message.request?.tenant;
  return typeof tenant === "string" ? tenant.slice(0, MAX_NAME_BYTES) : undefined;
}

function checkCredit(bytes: number): number {
  if (!Number.isSafeInteger(bytes) || bytes < 0) throw invalid("creditBytes", "must be a whole number, 0 or more");
  return bytes;
}
