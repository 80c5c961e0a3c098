/** Answers each method, once the caller's token is known to be good. */
import type { FastifyReply } from "fastify";
import { WeftlogError } from "../../../packages/wire/errors.ts";
import { MAX_APPEND_BYTES } from "../../../packages/wire/limits.ts";
import { linkedAbort } from "../../../packages/wire/waiting.ts";
import { asCaller } from "../http/as-caller.ts";
import type { Caller, Context } from "../http/caller.ts";
import { POSITION_HEADER } from "../http/problem.ts";
import { Reader } from "../quota/claims.ts";
import { type Action, Rights } from "../service/rights.ts";
import { Keeper } from "./keeper.ts";
import { Lines } from "./lines.ts";
import { StreamReader } from "./reader.ts";
import { answerAtOnce, answerEvents, answerLongPoll } from "./replies.ts";
import { closes, type Reading, readingOf, settingsOf, writeOf } from "./requests.ts";
import { expiryOf, Stream } from "./stream.ts";
import { append, create, endHeaders, type Outcome, Refusal } from "./writing.ts";

/** A long poll is answered by then, even if a quota holds its read back. */
const MOST_POLL_MS = 30_000;
const POLL_GRACE_MS = 5000;
/** For the bodies that one tenant has sent and that are not written yet. */
const MOST_HELD_BYTES = 64 * 1024 * 1024;

export interface StreamTimes {
  longPollMs: number;
  /** The shortest time between two searches for expired streams. */
  sweepMs: number;
}

export interface StreamCall extends Caller {
  tenant: string;
  path: string;
  reply: FastifyReply;
}

export class Handlers {
  private readonly context: Context;
  private readonly keeper: Keeper;
  private readonly longPollMs: number;
  /** A producer's pipelined appends must not overtake each other. */
  private readonly producers: Lines = new Lines();
  private readonly held: Map<string, number> = new Map();

  private constructor(context: Context, keeper: Keeper, longPollMs: number) {
    this.context = context;
    this.keeper = keeper;
    this.longPollMs = Math.min(longPollMs, MOST_POLL_MS - 500);
  }

  static async start(context: Context, { longPollMs, sweepMs }: StreamTimes): Promise<Handlers> {
    return new Handlers(context, await Keeper.start(context, sweepMs), longPollMs);
  }

  async PUT(call: StreamCall): Promise<void> {
    const { headers } = call.reply.request;
    const settings = settingsOf(headers);
    const rights = await this.admit(call, "create");
    const body = await this.bodyOf(call);
    if (body.length > 0) rights.require("append", call.path);
    const run = (): Promise<Outcome> => this.write(call, (stream) => create(stream, settings, body, closes(headers)));
    const outcome = await this.holding(call, body, run);
    this.keeper.sweeper.watch(call.tenant);
    if (outcome.status === 201) call.reply.header("Location", locationOf(call.reply));
  }

  async POST(call: StreamCall): Promise<void> {
    const write = writeOf(call.reply.request.headers);
    await this.admit(call, "append");
    const body = await this.bodyOf(call);
    const { producer, writerSeq } = write;
    const run = (): Promise<Outcome> => this.write(call, (stream) => append(stream, write, body));
    const inLine = (): Promise<Outcome> =>
      this.producers.join(JSON.stringify([call.tenant, call.path, producer?.id]), run);
    await this.holding(call, body, producer === undefined && writerSeq === undefined ? run : inLine);
  }

  async DELETE(call: StreamCall): Promise<void> {
    await this.admit(call, "manage");
    await this.asReader(call, async (own) => {
      const stream = this.keeper.stream(call.tenant, call.path, { signal: own.signal });
      const state = await stream.find();
      const hasExpired = state !== undefined && Date.now() >= expiryOf(state);
      if (hasExpired) await stream.expire(state);
      if (state === undefined || hasExpired) throw stream.missing();
      await own.data.delete({ signal: own.signal });
    });
    call.reply.code(204);
  }

  async HEAD(call: StreamCall): Promise<void> {
    await this.admit(call, "read");
    await this.asReader(call, async (stream) => {
      const state = await stream.get();
      const { contentType, ttlSeconds, expiresAt } = state.settings;
      call.reply.headers({ "Content-Type": contentType, ...endHeaders(await stream.tail(state), state.isClosed) });
      if (ttlSeconds !== undefined) call.reply.header("Stream-TTL", ttlSeconds);
      if (expiresAt !== undefined) call.reply.header("Stream-Expires-At", new Date(expiresAt).toISOString());
    });
  }

  async GET(call: StreamCall): Promise<void> {
    const { context } = this;
    const { token, tenant, reply } = call;
    const reading = readingOf(call.query, reply.request.headers);
    await this.admit(call, "read");
    // Only this status keeps an EventSource from connecting again for ever.
    if (reading.hasSeenEnd) return void reply.code(204);
    await this.asReader(call, async (stream) => {
      if (reading.live === "long-poll") return this.poll(call, stream, reading);
      const reader = await this.open(call, stream, reading);
      if (reading.live === undefined) return answerAtOnce(reader, reading, reply);
      return new Reader(context.service, token, tenant).subscribed(() => answerEvents(context, reader, reading, reply));
    });
  }

  close(): Promise<void> {
    return this.keeper.close();
  }

  private open({ tenant, path }: StreamCall, stream: Stream, { start }: Reading): Promise<StreamReader> {
    return StreamReader.open(stream, start, (state) => this.keeper.renew(tenant, path, state));
  }

  private async poll(call: StreamCall, { data, signal }: Stream, reading: Reading): Promise<void> {
    const endMs = performance.now() + this.longPollMs;
    const { controller, release } = linkedAbort(signal);
    const giveUp = (): void =>
      controller.abort(new WeftlogError("unavailable", "the read was held back, as by a quota; try again"));
    const timer = setTimeout(giveUp, Math.min(this.longPollMs + POLL_GRACE_MS, MOST_POLL_MS));
    try {
      const stream = new Stream(data.tenant, call.path, { signal: controller.signal });
      await answerLongPoll(await this.open(call, stream, reading), reading, call.reply, endMs);
    } finally {
      clearTimeout(timer);
      release();
    }
  }

  private async holding({ tenant }: StreamCall, body: Uint8Array, write: () => Promise<Outcome>): Promise<Outcome> {
    const { held } = this;
    const before = held.get(tenant) ?? 0;
    if (before > MOST_HELD_BYTES) throw new WeftlogError("unavailable", "too many writes are waiting; try again");
    held.set(tenant, before + body.length);
    return write().finally(() => {
      const left = (held.get(tenant) ?? 0) - body.length;
      if (left > 0) held.set(tenant, left);
      else held.delete(tenant);
    });
  }

  private async admit({ token, tenant, path, reply }: StreamCall, action: Action): Promise<Rights> {
    const { result, position } = await this.context.service.call(token, { name: "tenant.access", params: { tenant } });
    const rights = new Rights(result);
    if (position !== undefined) reply.header(POSITION_HEADER, position);
    rights.require(action, path);
    this.keeper.sweeper.watch(tenant);
    return rights;
  }

  private bodyOf({ reply, identity }: StreamCall): Promise<Uint8Array> {
    return this.context.bodies.read(reply.raw, identity, MAX_APPEND_BYTES);
  }

  /** With the caller's own token, so that its end also ends a live read. */
  private asReader(call: StreamCall, work: (stream: Stream) => Promise<void>): Promise<void> {
    return asCaller(this.context, call, call.reply, (tenant, signal) =>
      work(new Stream(tenant, call.path, { signal })),
    );
  }

  private async write(call: StreamCall, work: (stream: Stream) => Promise<Outcome>): Promise<Outcome> {
    const { token, tenant, path, reply } = call;
    // A body can take long to arrive, and meanwhile its token may end, or its tenant's name pass to another.
    const checkCaller = (): Promise<unknown> =>
      this.context.service.call(token, { name: "tenant.access", params: { tenant } });
    try {
      const outcome = await work(this.keeper.stream(tenant, path, { checkCaller }));
      reply.code(outcome.status).headers(outcome.headers);
      return outcome;
    } catch (error) {
      if (error instanceof Refusal) reply.headers(error.headers);
      throw error;
    } finally {
      reply.header(POSITION_HEADER, Math.max(this.keeper.positionOf(tenant), Number(reply.getHeader(POSITION_HEADER))));
    }
  }
}

/** Behind a proxy, the scheme is the one that the client used. */
function locationOf({ request: { headers, protocol, url } }: FastifyReply): string {
  const path = url.split("?", 1)[0]!;
  const origin = `${headers["x-forwarded-proto"] === "https" ? "https" : protocol}://${headers.host ?? ""}`;
  return URL.canParse(origin) ? new URL(origin).origin + path : path;
}
