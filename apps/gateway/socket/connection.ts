import { invariant } from "../../../packages/primitives/invariant.ts";
import { eagerly, type MaybePromise, type Steps } from "../../../packages/primitives/maybe-promise.ts";
import { ByteReader, malformed } from "../../../packages/wire/bytes.ts";
import type { Answer } from "../../../packages/wire/calls.ts";
import { invalid, problemOf, tooLarge, WeftlogError } from "../../../packages/wire/errors.ts";
import { FairChannel } from "../../../packages/wire/fair-channel.ts";
import { MAX_JWT_BYTES, MAX_NAME_BYTES } from "../../../packages/wire/limits.ts";
import type { Page } from "../../../packages/wire/page.ts";
import type { AppendRequest, Verdict } from "../../../packages/wire/requests.ts";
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
import { LaneCache } from "../contract/lane-cache.ts";
import type { AppendLane, CallRequest, Service, TokenIdentity } from "../contract/service.ts";
import { checkRead } from "../contract/validation.ts";
import { type BudgetChain, ByteBudget } from "../fairness/byte-budget.ts";
import {
  type CallerBudgets,
  chargeRequest,
  type MemoryBudgets,
  REPLY_BYTES,
  reserveAnswer,
  tooManyOpen,
} from "../fairness/request-cost.ts";
import { isMissingTenant } from "../log/directory.ts";
import { changesWithinBudget } from "../records/budgeted-changes.ts";
import { PageSender } from "./page-sender.ts";

const MIB = 1024 * 1024;
/** The window: how many bytes and requests a client may have unanswered. The welcome tells it both. */
export const WINDOW_BYTES: number = 32 * MIB;
export const MAX_REQUESTS: number = 4096;
export const MAX_HELLO_BYTES: number = MAX_JWT_BYTES + 1024;
/** Past this the connection is closed. Only a client that keeps sending while it reads no replies gets so far. */
const MAX_UNSENT_BYTES = 3 * REPLY_BYTES;
/** What a queued message costs beyond its bytes. */
const UNSENT_OVERHEAD_BYTES = 512;
/** What a frame costs beyond its bytes, until it has its verdict. */
const FRAME_OVERHEAD_BYTES = 2048;
const LIGHT_BYTES = 32 * 1024;
const HELLO_TIMEOUT_MS = 10_000;

export interface ServerConnectionOptions {
  service: Service;
  memory: MemoryBudgets;
  channel: Channel;
  onWelcome?(token: string, identity: TokenIdentity): void;
  /** Called with each failure that is a bug in the server. The client is not sent its text. */
  onBug(error: unknown): void;
}

type Message<Type> = Extract<ClientMessage, { type: Type }>;

type Request = Message<"append" | "call" | "read" | "subscribe">;

/** What a connection keeps for a tenant, so that each request need not look it up. */
interface ServedTenant {
  budgets: CallerBudgets;
  lane: AppendLane | undefined;
}

/** A request that counts against the window. */
interface UnansweredRequest {
  bytes: number;
  /** The tenant in whose queue of the channel its replies wait. Absent for a call. */
  tenant: string | undefined;
  budgets: CallerBudgets;
  /** Absent for an append, which cannot be cancelled. */
  cancelled?: AbortController;
  isCall: boolean;
  pages?: PageSender;
}

/** The server's end of the protocol in `wire/socket.ts`. */
export class ServerConnection implements ChannelListener {
  private state: "new" | "authenticating" | "open" | "draining" | "closed" = "new";
  private token: string = "";
  private readonly options: ServerConnectionOptions;
  private readonly channel: FairChannel;
  private readonly helloTimer: NodeJS.Timeout;
  /** Appends are only counted, since nothing looks one up by its id. */
  private readonly unanswered: Map<number, UnansweredRequest> = new Map();
  private unansweredFrames: number = 0;
  private unansweredBytes: number = 0;
  private unsentBytes: number = 0;
  /** The part of `unsentBytes` that is verdicts and errors, for which no memory was reserved. */
  private unreservedBytes: number = 0;
  private isPongUnsent: boolean = false;
  private identity: TokenIdentity | undefined;
  private readonly replies: ByteBudget = new ByteBudget(REPLY_BYTES);
  /** By name. Only a connection of the admin or a service can serve more than one tenant. */
  private readonly tenants: LaneCache<ServedTenant> = new LaneCache();
  /** Aborted when frames that a quota holds back are no longer worth waiting for. */
  private readonly stopHolding: AbortController = new AbortController();
  /** Left unused by a read that was answered synchronously. Making one costs about as much as such a read. */
  private spareController: AbortController | undefined;

  constructor(options: ServerConnectionOptions) {
    this.options = options;
    this.channel = new FairChannel(options.channel);
    const late = (): void => this.fail(new WeftlogError("unavailable", `no welcome within ${HELLO_TIMEOUT_MS} ms`));
    this.helloTimer = setTimeout(late, HELLO_TIMEOUT_MS).unref();
  }

  get isWelcome(): boolean {
    return this.state === "open" || this.state === "draining";
  }

  /** Whether a message may skip the budget for bodies: it is small, is no append, and the client reads its replies. */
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

  /** Shows the client that the server is alive. At most one pong is queued at a time. */
  pong(): void {
    if (this.isPongUnsent) return;
    this.isPongUnsent = true;
    this.send({ type: "pong", id: 0 }, () => (this.isPongUnsent = false));
  }

  closed(): void {
    this.state = "closed";
    clearTimeout(this.helloTimer);
    this.tenants.clear();
    this.stopHolding.abort();
    for (const { cancelled } of this.unanswered.values()) cancelled?.abort(null);
    this.unanswered.clear();
  }

  /** Ends reads and subscriptions, refuses new requests, and closes once appends and calls have their answers. */
  drain(): void {
    if (!this.isWelcome) return this.close();
    this.state = "draining";
    this.stopHolding.abort();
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
    // A duration and not a time, since the client's clock may be wrong.
    const expiresInMs = this.identity.expiresAt && this.identity.expiresAt - Date.now();
    const limits = { windowBytes: WINDOW_BYTES, maxRequests: MAX_REQUESTS, expiresInMs };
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
        return message.id === 0 ? this.stopHolding.abort() : this.cancel(message.id);
      default:
        return this.start(message, bytes.length);
    }
  }

  /** JSON that nests too deep or has too many items fails only its request. Other bad bytes fail the connection. */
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
    if (this.unanswered.size + this.unansweredFrames >= MAX_REQUESTS)
      throw tooLarge("window", MAX_REQUESTS, "unanswered requests");
    if (this.unansweredBytes + bytes > WINDOW_BYTES) throw tooLarge("window", WINDOW_BYTES, "unanswered bytes");
    const tenant = tenantOf(message);
    const served = this.served(tenant);
    const { budgets } = served;
    const isCall = type === "call";
    const request: UnansweredRequest = { tenant: isCall ? undefined : tenant, bytes, budgets, isCall };
    if (type === "append") return this.append(message, request, served);
    const serving = eagerly(this.serve(message, request));
    // A read that was answered synchronously never enters the window.
    if (serving === undefined) return void (this.spareController = request.cancelled);
    this.awaitAnswer(id, request, serving);
  }

  private awaitAnswer(id: number, request: UnansweredRequest, serving: Promise<void>): void {
    this.unanswered.set(id, request);
    this.unansweredBytes += request.bytes;
    serving.catch((error: unknown) => {
      if (this.unanswered.get(id) === request) this.answer(this.errorFor(id, error), request);
    });
  }

  private served(tenant: string = ""): ServedTenant {
    const { identity, token, replies, tenants } = this;
    invariant(identity, "a connection takes requests only after its welcome");
    const name = identity.tenant ?? tenant;
    let found = tenants.get(name);
    if (found === undefined) {
      found = { budgets: this.options.memory.forCaller(token, identity, name, replies), lane: undefined };
      tenants.set(name, found);
    }
    return found;
  }

  /** Reaches the service without an await, which keeps a producer's frames in order. */
  private append({ id, request }: Message<"append">, unanswered: UnansweredRequest, served: ServedTenant): void {
    const { bodies } = served.budgets;
    const servesMany = this.identity!.tenant === undefined;
    if (this.state === "draining") return this.send(this.errorFor(id, stopping()), undefined, unanswered);
    // With no room, a tenant's own socket is paused. Any other serves more tenants, so the frame is refused.
    if (servesMany && !bodies.hasRoom) return this.send(this.errorFor(id, tooManyOpen()), undefined, unanswered);
    bodies.take(unanswered.bytes + FRAME_OVERHEAD_BYTES);
    this.unansweredFrames++;
    this.unansweredBytes += unanswered.bytes;
    const isOwn = request.tenant === (this.identity!.tenant ?? unanswered.tenant);
    if (isOwn && !served.lane?.isCurrent) served.lane = this.options.service.lane?.(this.token, request.tenant);
    if (!isOwn || served.lane === undefined) return this.appendWithoutLane(id, request, unanswered);
    served.lane.append(request, this.stopHolding.signal, (verdict, error) => {
      // The tenant was deleted meanwhile, and its name may belong to a newer one. The retry waits for a microtask, since
      // this callback may run in the middle of a fold.
      if (servesMany && isMissingTenant(error)) queueMicrotask(() => this.appendWithoutLane(id, request, unanswered));
      else this.answerFrame(id, unanswered, verdict, error);
    });
  }

  private appendWithoutLane(id: number, request: AppendRequest, unanswered: UnansweredRequest): void {
    this.options.service.append(this.token, request, this.stopHolding.signal).then(
      (verdict) => this.answerFrame(id, unanswered, verdict),
      (error: unknown) => this.answerFrame(id, unanswered, undefined, error),
    );
  }

  private answerFrame(id: number, request: UnansweredRequest, verdict: Verdict | undefined, error?: unknown): void {
    const { bodies } = request.budgets;
    const costBytes = request.bytes + FRAME_OVERHEAD_BYTES;
    // A repeated frame of a few bytes can fetch a large stored verdict. The client can safely repeat it once more.
    const hasRoom = verdict !== undefined && (verdict.refusals.length <= costBytes || bodies.hasRoom);
    if (hasRoom) this.send({ type: "verdict", id, verdict }, undefined, request);
    else this.send(this.errorFor(id, verdict ? noRoomForVerdict() : error), undefined, request);
    bodies.give(costBytes);
    this.unansweredFrames--;
    this.unansweredBytes -= request.bytes;
    this.closeIfDrained();
  }

  /** A request's cost is held until its work has ended, which may be after its caller has left. */
  private *serve(message: Exclude<Request, { type: "append" }>, request: UnansweredRequest): Steps<void> {
    if (this.state === "draining") throw stopping();
    const costBytes = chargeRequest(request.budgets, request.bytes);
    const { signal } = (request.cancelled = this.spareController ?? new AbortController());
    this.spareController = undefined;
    try {
      yield message.type === "call" ? this.call(message, request, signal) : this.read(message, request, signal);
    } finally {
      request.budgets.requests.give(costBytes);
    }
  }

  private async call(
    { id, name, params, traceparent }: Message<"call">,
    request: UnansweredRequest,
    signal: AbortSignal,
  ): Promise<void> {
    const call = checkCall(name, params, traceparent);
    const [answer, budget, answerBytes] = await this.callWithinBudget(call, request.budgets, signal);
    try {
      if (this.unanswered.get(id) !== request) return;
      await new Promise<void>((sent) => this.answer({ type: "answer", id, answer }, request, sent));
    } finally {
      budget.give(answerBytes);
    }
  }

  /** Also gives the budget and the bytes to give back once the answer has been sent. */
  private async callWithinBudget(
    call: CallRequest,
    budgets: CallerBudgets,
    signal: AbortSignal,
  ): Promise<[Answer, BudgetChain, number]> {
    const [{ service }, { token }] = [this.options, this];
    if (call.name === "all.changes") {
      const source = { service, token, replies: budgets.replies, signal };
      return changesWithinBudget(source, budgets.requests, call as CallRequest<"all.changes">);
    }
    const [budget, bytes] = await reserveAnswer(budgets, callNamed(call.name).answerSize, signal);
    try {
      return [await service.call(token, call, { signal, canWait: true }), budget, bytes];
    } catch (error) {
      budget.give(bytes);
      throw error;
    }
  }

  private read(
    message: Message<"read" | "subscribe">,
    request: UnansweredRequest,
    signal: AbortSignal,
  ): MaybePromise<void> {
    const { id, type } = message;
    const send = (page: Page, sent: () => void): void => {
      this.send({ type: "page", id, page }, sent, request);
      if (type === "read") this.finish(id);
    };
    const source = { service: this.options.service, token: this.token, replies: request.budgets.replies, signal };
    request.pages = new PageSender(source, checkRead(message.request), send);
    if (message.type === "read") return request.pages.readOnce();
    request.pages.credit(checkCredit(message.creditBytes));
    return request.pages.subscribe();
  }

  private cancel(id: number): void {
    const cancelled = this.unanswered.get(id)?.cancelled;
    if (cancelled === undefined) return;
    this.finish(id);
    // Giving a reason avoids building an exception, which matters when thousands of requests end at once.
    cancelled.abort(null);
  }

  private answer(message: ServerMessage, request: UnansweredRequest, sent?: () => void): void {
    this.send(message, sent, request);
    this.finish(message.id);
  }

  private finish(id: number): void {
    this.unansweredBytes -= this.unanswered.get(id)?.bytes ?? 0;
    this.unanswered.delete(id);
    this.closeIfDrained();
  }

  private send(message: ServerMessage, sent?: () => void, request = this.unanswered.get(message.id)): void {
    if (this.unsentBytes > MAX_UNSENT_BYTES) this.close();
    if (this.state === "closed") return sent?.();
    const bytes = encodeServerMessage(message);
    const costBytes = bytes.length + UNSENT_OVERHEAD_BYTES;
    // Verdicts and errors have no reservation. Charging them as bodies pauses a client that does not read them.
    const isUnreserved = this.isWelcome && (message.type === "verdict" || message.type === "error");
    const bodies = isUnreserved ? (request?.budgets ?? this.served().budgets).bodies : undefined;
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
    if (this.state === "draining" && this.unanswered.size + this.unansweredFrames === 0) this.close();
  }

  private close(): void {
    if (this.state === "closed") return;
    this.closed();
    this.channel.close();
  }
}

/** The tenant that a request names. The request has not been validated yet, so this assumes nothing of its shape. */
function tenantOf(message: Request): string | undefined {
  const { tenant } = ((message.type === "call" ? message.params : message.request) ?? {}) as { tenant?: unknown };
  return typeof tenant === "string" && tenant.length <= MAX_NAME_BYTES ? tenant : undefined;
}

function stopping(): WeftlogError {
  return new WeftlogError("unavailable", "the server is stopping");
}

function noRoomForVerdict(): WeftlogError {
  return new WeftlogError("outcome_unknown", "the gateway has no room for the verdict; send the frame again");
}

function checkCredit(bytes: number): number {
  if (!Number.isSafeInteger(bytes) || bytes < 0) throw invalid("creditBytes", "must be a whole number, 0 or more");
  return bytes;
}
