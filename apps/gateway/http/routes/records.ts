import { Readable } from "node:stream";
import type { FastifyInstance, FastifyReply, FastifyRequest } from "fastify";
import { WeftlogError } from "../../../../packages/wire/errors.ts";
import { MAX_APPEND_BYTES } from "../../../../packages/wire/limits.ts";
import { checkName, checkNameBytes } from "../../../../packages/wire/names.ts";
import { unpackRefusals } from "../../../../packages/wire/refusals.ts";
import type { ReadRequest } from "../../../../packages/wire/requests.ts";
import { pageCost } from "../../../../packages/wire/socket.ts";
import { BOOK_PATH, type Needs, TENANT_PATH } from "../../calls/call.ts";
import { NO_FIELDS } from "../../contract/schemas.ts";
import { readWithinBudget } from "../../records/budgeted-read.ts";
import { prefersEvents } from "../accept.ts";
import { sliceJson, sliceLines } from "../append-body.ts";
import type { Context } from "../caller.ts";
import { streamEvents } from "../event-stream.ts";
import { pageJson } from "../page-text.ts";
import { POSITION_HEADER } from "../problem.ts";
import { typedQuery } from "../query.ts";
import { latestRequestOf, readRequestOf } from "../read-query.ts";
import { JSON_TYPE, LINES_TYPE, mediaTypeOf, readBody } from "../request-body.ts";
import { addAuxRoute } from "./aux.ts";

interface OfRecords {
  Params: { tenant: string; book?: string };
}

const APPEND_TYPES = [JSON_TYPE, LINES_TYPE];
const JSON_REPLY_TYPE = `${JSON_TYPE}; charset=utf-8`;

const MAY_APPEND: Needs = (rights, { book }) =>
  book === undefined ? rights.requireWriter() : rights.require("append", book);

export function addRecordRoutes(app: FastifyInstance, context: Context): void {
  for (const path of [`${BOOK_PATH}/records`, `${TENANT_PATH}/records`]) {
    app.post<OfRecords>(path, { config: { needs: MAY_APPEND } }, (request, reply) => append(context, request, reply));
    app.get<OfRecords>(path, { exposeHeadRoute: true }, (request, reply) => read(context, request, reply));
  }
  app.get<OfRecords>(`${BOOK_PATH}/latest`, { exposeHeadRoute: true }, (request, reply) =>
    sendPage(context, latestRequestOf(request.params, request.admitted.query), reply),
  );
  addAuxRoute(app, context);
}

async function append(context: Context, request: FastifyRequest<OfRecords>, reply: FastifyReply): Promise<string> {
  const { token, query, exchange } = request.admitted;
  const { tenant, book } = request.params;
  if (query.size > 0) typedQuery(query, NO_FIELDS);
  if (book !== undefined) checkName("book", "book", book);
  const idempotencyKey = idempotencyKeyOf(request.headers["idempotency-key"]);
  const slice = mediaTypeOf(request.raw, APPEND_TYPES) === LINES_TYPE ? sliceLines : sliceJson;
  const body = await readBody(reply, MAX_APPEND_BYTES);
  const scheduler = context.scheduler();
  const turn = scheduler.take(tenant);
  if (turn !== undefined) await turn;
  const { frame, records, shard } = await scheduler.run(tenant, slice(body, book), exchange.stopIfOver);

  const traces = request.headers.traceparent === undefined ? undefined : [String(request.headers.traceparent)];
  const verdict = await context.service.append(token, { tenant, frame, shard, idempotencyKey, traces });
  const { first, time, position, refusals } = verdict;
  if (verdict.outcome !== "judged") throw new Error(`an append without a producer came out as ${verdict.outcome}`);
  if (refusals.length > 0) throw WeftlogError.from({ position, ...unpackRefusals(refusals)[0]!.problem });
  reply.header(POSITION_HEADER, position).type(JSON_REPLY_TYPE);
  return `{"first":${first},"last":${first + records - 1},"time":"${timeText(time)}"}`;
}

/** The appends of one cut share their time. */
let lastTime = { ms: -1, text: "" };

function timeText(ms: number): string {
  if (ms !== lastTime.ms) lastTime = { ms, text: new Date(ms).toISOString() };
  return lastTime.text;
}

/**
 * Node gives a header's bytes as Latin-1. As UTF-8 they are the same key that the SDK would send. The header's
 * specification puts the key in quotes, and most clients do not, so both spell the same key.
 */
function idempotencyKeyOf(header: string | string[] | undefined): string | undefined {
  if (header === undefined) return undefined;
  const quoted = /^"((?:[^"\\]|\\["\\])*)"$/.exec(String(header))?.[1];
  const bytes = Buffer.from(quoted?.replaceAll(/\\(.)/g, "$1") ?? String(header), "latin1");
  checkNameBytes("label", "Idempotency-Key", bytes, 0, bytes.length);
  return bytes.toString();
}

function read(
  context: Context,
  request: FastifyRequest<OfRecords>,
  reply: FastifyReply,
): Promise<Buffer | Readable | void> {
  const wanted = readRequestOf(request.params, request.admitted.query);
  const wantsEvents = request.method === "GET" && prefersEvents(request.headers.accept);
  return wantsEvents ? streamEvents(context, wanted, reply) : sendPage(context, wanted, reply);
}

/** A page's text can be many times its size, so it is made a slice at a time, as the client takes it. */
async function sendPage(
  { service, scheduler }: Context,
  request: ReadRequest,
  reply: FastifyReply,
): Promise<Buffer | Readable> {
  const {
    token,
    allowance: { replies },
    exchange,
  } = reply.request.admitted;
  const page = await readWithinBudget({ service, token, replies, signal: exchange.signal }, request);
  exchange.keep(replies, pageCost(page));
  reply.header(POSITION_HEADER, page.position).header("Cache-Control", "no-store").type(JSON_REPLY_TYPE);
  const text = pageJson(page);
  const first = text.next();
  if (first.done) return first.value;
  async function* slices(): AsyncGenerator<Buffer> {
    for (let slice = first; ; slice = text.next()) {
      yield slice.value;
      if (slice.done) return;
      await scheduler().queueUp(request.tenant);
    }
  }
  return Readable.from(slices(), { objectMode: false, highWaterMark: 1 });
}
