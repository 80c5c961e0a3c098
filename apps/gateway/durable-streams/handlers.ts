/** One handler for each HTTP method of a stream. The caller's rights have been checked before a handler runs. */
import type { FastifyReply } from "fastify";
import { linkedAbort, within } from "../../../packages/primitives/abort.ts";
import { KeyedQueue } from "../../../packages/primitives/keyed-queue.ts";
import { WeftlogError } from "../../../packages/wire/errors.ts";
import { MAX_APPEND_BYTES } from "../../../packages/wire/limits.ts";
import { isRenewalDue } from "../../../packages/wire/stream-marks.ts";
import type { AdmittedRequest } from "../http/admission.ts";
import type { HttpContext } from "../http/context.ts";
import { POSITION_HEADER } from "../http/problem.ts";
import { readBody } from "../http/request-body.ts";
import { retryThroughOutage, whileAuthorized } from "../http/retry-for-client.ts";
import { QuotaReader } from "../records/reader-quota.ts";
import { type BodySlice, contentKindOf, splitBody } from "./body-codec.ts";
import { asksToClose, parseAppend, parseRead, parseSettings, type StreamRead } from "./parse-request.ts";
import { answerEvents, answerLongPoll, answerToEnd, type StreamReadContext } from "./read-replies.ts";
import { hasExpired, isOutdated, StreamHandle, type StreamHandleOptions, type StreamState } from "./stream-handle.ts";
import { StreamReader } from "./stream-reader.ts";
import { StreamWatches } from "./stream-watches.ts";
import {
  appendToStream,
  createStream,
  deleteExpired,
  endHeaders,
  StreamError,
  type WriteReply,
} from "./stream-writes.ts";

/** A long poll is answered within this time, even if a quota delays its read. */
const MAX_POLL_MS = 30_000;
/** How long past the poll's own timeout its reads may take. */
const POLL_GRACE_MS = 5000;
/** How long a read waits for the stream's time to live to be renewed. A quota may delay the renewal for longer. */
const RENEWAL_WAIT_MS = 1000;

export interface StreamTimes {
  longPollMs: number;
}

export interface StreamCall extends AdmittedRequest {
  tenant: string;
  path: string;
  reply: FastifyReply;
}

export class StreamHandlers {
  private readonly context: HttpContext;
  private readonly longPollMs: number;
  /** Runs each producer's pipelined appends one at a time, so that they stay in order. */
  private readonly producerQueues: KeyedQueue = new KeyedQueue();
  private readonly renewals: KeyedQueue = new KeyedQueue();
  private readonly watches: StreamWatches = new StreamWatches();
  private readonly closing: AbortController = new AbortController();

  constructor(context: HttpContext, { longPollMs }: StreamTimes) {
    this.context = context;
    this.longPollMs = Math.min(longPollMs, MAX_POLL_MS - 500);
  }

  async PUT(call: StreamCall): Promise<void> {
    const { headers } = call.reply.request;
    const settings = parseSettings(headers);
    const body = await readBody(call.reply, MAX_APPEND_BYTES);
    if (body.length > 0) call.rights.require("append", call.path);
    const slices = await this.split(call, settings.contentType, body);
    const marks: Record<string, object> = asksToClose(headers) ? { closed: {} } : {};
    // Creation takes three writes. They wait for quota, or a low rate limit would refuse the last one on every try.
    const stream = this.streamOf(call, { isPrivileged: true, quotaWaitSignal: call.lifetime.signal });
    await answerWith(call.reply, createStream(stream, settings, { slices, marks }));
    if (call.reply.statusCode === 201) call.reply.header("Location", locationOf(call.reply));
  }

  async POST(call: StreamCall): Promise<void> {
    const { tenant, path, reply, lifetime } = call;
    const write = parseAppend(reply.request.headers);
    const { producer, writerSeq, contentType } = write;
    const bytes = await readBody(reply, MAX_APPEND_BYTES);
    let slices: Promise<BodySlice[]> | undefined;
    const body = { isEmpty: bytes.length === 0, slices: () => (slices ??= this.split(call, contentType ?? "", bytes)) };
    const once = (quotaWaitSignal?: AbortSignal): Promise<WriteReply> =>
      appendToStream(this.streamOf(call, { isPrivileged: true, quotaWaitSignal }), write, body);
    if (producer === undefined && writerSeq === undefined) return answerWith(reply, once());
    const checkCaller = (): Promise<unknown> => this.context.service.authenticate(call.token);
    // The reference client's producer never retries, so the gateway does. Producer-Seq makes a repeat harmless.
    const withRetries = (): Promise<WriteReply> =>
      retryThroughOutage(lifetime.signal, () => whileAuthorized(lifetime.signal, checkCaller, once));
    const key = JSON.stringify([tenant, path, producer?.id]);
    return answerWith(reply, this.producerQueues.join(key, producer === undefined ? () => once() : withRetries));
  }

  async DELETE(call: StreamCall): Promise<void> {
    const stream = this.streamOf(call, { isPrivileged: true });
    const state = await stream.find();
    const isExpired = state !== undefined && hasExpired(state);
    if (isExpired) await deleteExpired(stream, state);
    if (state === undefined || isExpired) throw stream.missing();
    await stream.call("book.delete", { book: call.path });
    call.reply.code(204);
  }

  async HEAD(call: StreamCall): Promise<void> {
    const stream = this.streamOf(call);
    const state = await stream.get();
    const { contentType, ttlSeconds, expiresAt } = state.settings;
    call.reply.headers({ "Content-Type": contentType, ...endHeaders(await stream.tail(state), state.isClosed) });
    if (ttlSeconds !== undefined) call.reply.header("Stream-TTL", ttlSeconds);
    if (expiresAt !== undefined) call.reply.header("Stream-Expires-At", new Date(expiresAt).toISOString());
  }

  async GET(call: StreamCall): Promise<void> {
    const { token, tenant, reply } = call;
    const request = parseRead(call.query, reply.request.headers);
    // 204 is the only successful status that stops an EventSource from reconnecting for ever.
    if (request.hasSeenEnd) return void reply.code(204);
    if (request.live === "long-poll") return this.poll(call, request);
    const stream = this.streamOf(call);
    if (request.live === undefined) return this.read(call, stream, request, answerToEnd);
    const follow = (): Promise<void> => this.read(call, stream, request, answerEvents);
    return new QuotaReader(this.context.service, token, tenant).subscribed(follow);
  }

  close(): void {
    this.closing.abort();
  }

  private async read(
    call: StreamCall,
    stream: StreamHandle,
    request: StreamRead,
    answer: (read: StreamReadContext) => Promise<void>,
    known?: StreamState,
  ): Promise<void> {
    const renew = (state: StreamState): Promise<void> => this.renew(call, state);
    const dependencies = { stream, live: request.live, budgets: call.budgets, watches: this.watches, renew };
    const reader = await StreamReader.open(dependencies, request.start, known);
    await answer({ context: this.context, reader, request, reply: call.reply }).finally(() => reader.hold(0));
  }

  private async poll(call: StreamCall, request: StreamRead): Promise<void> {
    const endMs = performance.now() + this.longPollMs;
    const { controller, release } = linkedAbort(call.lifetime.signal);
    const giveUp = (): void =>
      controller.abort(new WeftlogError("unavailable", "the read was held back, as by a quota; try again"));
    const timer = setTimeout(giveUp, Math.min(this.longPollMs + POLL_GRACE_MS, MAX_POLL_MS));
    try {
      const stream = this.streamOf(call, { signal: controller.signal });
      const idleState = await this.stateIfIdle(stream, request);
      const answer = (read: StreamReadContext): Promise<void> => answerLongPoll(read, idleState !== undefined, endMs);
      await this.read(call, stream, request, answer, idleState);
    } catch (error) {
      throw controller.signal.reason instanceof WeftlogError ? controller.signal.reason : error;
    } finally {
      clearTimeout(timer);
      release();
    }
  }

  /** The state of a stream with nothing past the offset. After an empty poll its watch has this, so nothing is read. */
  private async stateIfIdle(stream: StreamHandle, { start, live }: StreamRead): Promise<StreamState | undefined> {
    if (typeof start !== "number") return undefined;
    const watched = this.watches.stateAt({ stream, live, after: start });
    return watched && !isRenewalDue(watched) && !hasExpired(watched) ? watched : stream.stateIfIdleAt(start);
  }

  /**
   * Renews the stream's time to live. Without that the stream would expire, so the write waits for the tenant's quota
   * even after the reader has left. The read is served even if the write fails. Concurrent readers share one renewal.
   */
  private async renew({ token, tenant, path }: StreamCall, state: StreamState): Promise<void> {
    const { context } = this;
    const { signal } = this.closing;
    const options = { service: context.service, token, tenant, path, signal };
    const renew = (): Promise<unknown> =>
      new StreamHandle({ ...options, quotaWaitSignal: signal, isPrivileged: true })
        .change(state, { marks: { used: {} } })
        .catch((error: unknown) => isOutdated(error) || context.report(error));
    await within(RENEWAL_WAIT_MS, this.renewals.share(JSON.stringify([tenant, path]), renew));
  }

  private streamOf(call: StreamCall, options?: Partial<StreamHandleOptions>): StreamHandle {
    const { token, tenant, path, reply } = call;
    if (call.identity.position !== undefined) reply.header(POSITION_HEADER, call.identity.position);
    const onPosition = (position: number): void => void reply.header(POSITION_HEADER, position);
    const { service } = this.context;
    return new StreamHandle({ service, token, tenant, path, signal: call.lifetime.signal, onPosition, ...options });
  }

  private split({ tenant, lifetime }: StreamCall, contentType: string, body: Uint8Array): Promise<BodySlice[]> {
    return this.context.scheduler().run(tenant, splitBody(contentKindOf(contentType), body), lifetime.stopIfOver);
  }
}

async function answerWith(reply: FastifyReply, outcome: Promise<WriteReply>): Promise<void> {
  try {
    const { status, headers } = await outcome;
    reply.code(status).headers(headers);
  } catch (error) {
    if (error instanceof StreamError) reply.headers(error.headers);
    throw error;
  }
}

/** The request's absolute URL. Behind a proxy, X-Forwarded-Proto gives the scheme that the client used. */
function locationOf({ request: { headers, protocol, url } }: FastifyReply): string {
  const path = url.split("?", 1)[0]!;
  const origin = `${headers["x-forwarded-proto"] === "https" ? "https" : protocol}://${headers.host ?? ""}`;
  return URL.canParse(origin) ? new URL(origin).origin + path : path;
}
