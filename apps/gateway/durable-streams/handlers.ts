/** Answers each method, once the caller's rights have been checked. */
import type { FastifyReply } from "fastify";
import { linkedAbort } from "../../../packages/primitives/abort.ts";
import { KeyedQueue } from "../../../packages/primitives/keyed-queue.ts";
import { within } from "../../../packages/primitives/within.ts";
import { WeftlogError } from "../../../packages/wire/errors.ts";
import { MAX_APPEND_BYTES } from "../../../packages/wire/limits.ts";
import { expiryOf, isRenewalDue } from "../../../packages/wire/stream-marks.ts";
import type { Admitted } from "../http/admission.ts";
import type { Context } from "../http/caller.ts";
import { throughOutage, whileAllowed } from "../http/patience.ts";
import { POSITION_HEADER } from "../http/problem.ts";
import { readBody } from "../http/request-body.ts";
import { Reader } from "../records/reader-quota.ts";
import { kindOf, type Part, partsOf } from "./messages.ts";
import { StreamReader } from "./reader.ts";
import { type Answering, answerEvents, answerLongPoll, answerToEnd } from "./replies.ts";
import { closes, type Reading, readingOf, settingsOf, writeOf } from "./requests.ts";
import { isOutdated, type State, Stream, type StreamOptions } from "./stream.ts";
import { Watches } from "./watches.ts";
import { append, create, endHeaders, expire, type Outcome, Refusal } from "./writing.ts";

/** A long poll is answered by then, even if a quota holds its read back. */
const MOST_POLL_MS = 30_000;
const POLL_GRACE_MS = 5000;
/** The longest that a read waits for its renewal, which a quota may hold for longer. */
const RENEWAL_WAIT_MS = 1000;

export interface StreamTimes {
  longPollMs: number;
}

export interface StreamCall extends Admitted {
  tenant: string;
  path: string;
  reply: FastifyReply;
}

export class Handlers {
  private readonly context: Context;
  private readonly longPollMs: number;
  /** A producer's pipelined appends must not overtake each other. */
  private readonly producers: KeyedQueue = new KeyedQueue();
  private readonly renewals: KeyedQueue = new KeyedQueue();
  private readonly watches: Watches = new Watches();
  private readonly closing: AbortController = new AbortController();

  constructor(context: Context, { longPollMs }: StreamTimes) {
    this.context = context;
    this.longPollMs = Math.min(longPollMs, MOST_POLL_MS - 500);
  }

  async PUT(call: StreamCall): Promise<void> {
    const { headers } = call.reply.request;
    const settings = settingsOf(headers);
    const body = await readBody(call.reply, MAX_APPEND_BYTES);
    if (body.length > 0) call.rights.require("append", call.path);
    const parts = await this.split(call, settings.contentType, body);
    // It takes three writes, so under a low rate every try would be refused at the last.
    const stream = this.streamOf(call, { isPrivileged: true, patience: call.exchange.signal });
    await answerWith(call.reply, create(stream, settings, parts, closes(headers)));
    if (call.reply.statusCode === 201) call.reply.header("Location", locationOf(call.reply));
  }

  async POST(call: StreamCall): Promise<void> {
    const { tenant, path, reply, exchange } = call;
    const write = writeOf(reply.request.headers);
    const { producer, writerSeq, contentType } = write;
    const bytes = await readBody(reply, MAX_APPEND_BYTES);
    let parts: Promise<Part[]> | undefined;
    const body = { isEmpty: bytes.length === 0, parts: () => (parts ??= this.split(call, contentType ?? "", bytes)) };
    const once = (patience?: AbortSignal): Promise<Outcome> =>
      append(this.streamOf(call, { isPrivileged: true, patience }), write, body);
    if (producer === undefined && writerSeq === undefined) return answerWith(reply, once());
    const checkCaller = (): Promise<unknown> => this.context.service.authenticate(call.token);
    // The protocol's own producer never sends an append again, and its numbers make it safe to do that here.
    const persistently = (): Promise<Outcome> =>
      throughOutage(exchange.signal, () => whileAllowed(exchange.signal, checkCaller, once));
    const key = JSON.stringify([tenant, path, producer?.id]);
    return answerWith(reply, this.producers.join(key, producer === undefined ? () => once() : persistently));
  }

  async DELETE(call: StreamCall): Promise<void> {
    const stream = this.streamOf(call, { isPrivileged: true });
    const state = await stream.find();
    const hasExpired = state !== undefined && Date.now() >= expiryOf(state);
    if (hasExpired) await expire(stream, state);
    if (state === undefined || hasExpired) throw stream.missing();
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
    const reading = readingOf(call.query, reply.request.headers);
    // Only this status keeps an EventSource from connecting again for ever.
    if (reading.hasSeenEnd) return void reply.code(204);
    if (reading.live === "long-poll") return this.poll(call, reading);
    const stream = this.streamOf(call);
    if (reading.live === undefined) return this.read(call, stream, reading, answerToEnd);
    const follow = (): Promise<void> => this.read(call, stream, reading, answerEvents);
    return new Reader(this.context.service, token, tenant).subscribed(follow);
  }

  close(): void {
    this.closing.abort();
  }

  private async read(
    call: StreamCall,
    stream: Stream,
    reading: Reading,
    answer: (answering: Answering) => Promise<void>,
    known?: State,
  ): Promise<void> {
    const renew = (state: State): Promise<void> => this.renew(call, state);
    const means = { stream, live: reading.live, allowance: call.allowance, watches: this.watches, renew };
    const reader = await StreamReader.open(means, reading.start, known);
    await answer({ context: this.context, reader, reading, reply: call.reply }).finally(() => reader.hold(0));
  }

  private async poll(call: StreamCall, reading: Reading): Promise<void> {
    const endMs = performance.now() + this.longPollMs;
    const { controller, release } = linkedAbort(call.exchange.signal);
    const giveUp = (): void =>
      controller.abort(new WeftlogError("unavailable", "the read was held back, as by a quota; try again"));
    const timer = setTimeout(giveUp, Math.min(this.longPollMs + POLL_GRACE_MS, MOST_POLL_MS));
    try {
      const stream = this.streamOf(call, { signal: controller.signal });
      const quiet = await this.quietState(stream, reading);
      const answer = (answering: Answering): Promise<void> => answerLongPoll(answering, quiet !== undefined, endMs);
      await this.read(call, stream, reading, answer, quiet);
    } catch (error) {
      throw controller.signal.reason instanceof WeftlogError ? controller.signal.reason : error;
    } finally {
      clearTimeout(timer);
      release();
    }
  }

  /** A poll that follows an empty one finds the state in that one's watch, and reads nothing. */
  private async quietState(stream: Stream, { start, live }: Reading): Promise<State | undefined> {
    if (typeof start !== "number") return undefined;
    const watched = this.watches.stateAt({ stream, live, after: start });
    const holds = watched !== undefined && !isRenewalDue(watched) && Date.now() < expiryOf(watched);
    return holds ? watched : stream.quietAt(start);
  }

  /**
   * A lost renewal would lose the stream, so it waits out the tenant's rate, even after its reader has left. A read is
   * served even if its renewal cannot be written. Readers who come together share one.
   */
  private async renew({ token, tenant, path }: StreamCall, state: State): Promise<void> {
    const { context } = this;
    const { signal } = this.closing;
    const options = { service: context.service, token, tenant, path, signal, patience: signal, isPrivileged: true };
    const renew = (): Promise<unknown> =>
      new Stream(options)
        .change(state, { marks: { used: {} } })
        .catch((error: unknown) => isOutdated(error) || context.report(error));
    await within(RENEWAL_WAIT_MS, this.renewals.share(JSON.stringify([tenant, path]), renew));
  }

  private streamOf(call: StreamCall, options?: Partial<StreamOptions>): Stream {
    const { token, tenant, path, reply } = call;
    if (call.identity.position !== undefined) reply.header(POSITION_HEADER, call.identity.position);
    const onPosition = (position: number): void => void reply.header(POSITION_HEADER, position);
    const { service } = this.context;
    return new Stream({ service, token, tenant, path, signal: call.exchange.signal, onPosition, ...options });
  }

  private split({ tenant, exchange }: StreamCall, contentType: string, body: Uint8Array): Promise<Part[]> {
    return this.context.scheduler().run(tenant, partsOf(kindOf(contentType), body), exchange.stopIfOver);
  }
}

async function answerWith(reply: FastifyReply, outcome: Promise<Outcome>): Promise<void> {
  try {
    const { status, headers } = await outcome;
    reply.code(status).headers(headers);
  } catch (error) {
    if (error instanceof Refusal) reply.headers(error.headers);
    throw error;
  }
}

/** Behind a proxy, the scheme is the one that the client used. */
function locationOf({ request: { headers, protocol, url } }: FastifyReply): string {
  const path = url.split("?", 1)[0]!;
  const origin = `${headers["x-forwarded-proto"] === "https" ? "https" : protocol}://${headers.host ?? ""}`;
  return URL.canParse(origin) ? new URL(origin).origin + path : path;
}
