import { Readable } from "node:stream";
import type { FastifyInstance, FastifyReply, FastifyRequest } from "fastify";
import { timeText } from "../../../../packages/primitives/time-text.ts";
import { WeftlogError } from "../../../../packages/wire/errors.ts";
import { MAX_APPEND_BYTES } from "../../../../packages/wire/limits.ts";
import { checkName } from "../../../../packages/wire/names.ts";
import { unpackRefusals } from "../../../../packages/wire/refusals.ts";
import type { AppendRequest, ReadRequest, Verdict } from "../../../../packages/wire/requests.ts";
import { pageCost } from "../../../../packages/wire/socket.ts";
import { BOOK_PATH, LOG_RECORDS_PATH, type Needs, TENANT_PATH } from "../../calls/call.ts";
import { NO_FIELDS } from "../../contract/schemas.ts";
import { readWithinBudget } from "../../records/budgeted-read.ts";
import { pageSourceOf } from "../admission.ts";
import { parseJsonAppend, parseLinesAppend } from "../append-body.ts";
import type { HttpContext } from "../context.ts";
import { streamEvents } from "../event-stream.ts";
import { idempotencyKeyOf } from "../idempotency-key.ts";
import type { Caller } from "../known-callers.ts";
import { JSON_REPLY_TYPE, JSON_TYPE, LINES_TYPE, mediaTypeOf, prefersEvents } from "../media-types.ts";
import { pageJson } from "../page-text.ts";
import { POSITION_HEADER } from "../problem.ts";
import { typedQuery } from "../query.ts";
import { latestRequestOf, logReadRequestOf, readRequestOf } from "../read-query.ts";
import { readBody } from "../request-body.ts";

interface OfRecords {
  Params: { tenant: string; book?: string };
}

const APPEND_TYPES = [JSON_TYPE, LINES_TYPE];

/** Parsing such a body costs less than queueing for a turn. */
const SMALL_BODY_BYTES = 4096;

const MAY_APPEND: Needs = (rights, { book }) =>
  book === undefined ? rights.requireWriter() : rights.require("append", book);

export function addRecordRoutes(app: FastifyInstance, context: HttpContext): void {
  for (const path of [`${BOOK_PATH}/records`, `${TENANT_PATH}/records`]) {
    app.post<OfRecords>(path, { config: { needs: MAY_APPEND } }, (request, reply) => append(context, request, reply));
    app.get<OfRecords>(path, { exposeHeadRoute: true }, (request, reply) =>
      sendRecords(context, readRequestOf(request.params, request.admitted.query), reply),
    );
  }
  app.get<{ Params: { log: string } }>(LOG_RECORDS_PATH, { exposeHeadRoute: true }, (request, reply) =>
    sendRecords(context, logReadRequestOf(request.params.log, request.admitted.query), reply),
  );
  app.get<OfRecords>(`${BOOK_PATH}/latest`, { exposeHeadRoute: true }, (request, reply) =>
    sendPage(context, latestRequestOf(request.params, request.admitted.query), reply),
  );
}

async function append(context: HttpContext, request: FastifyRequest<OfRecords>, reply: FastifyReply): Promise<string> {
  const { identity, query, lifetime } = request.admitted;
  const { book } = request.params;
  const tenant = identity.tenant ?? request.params.tenant;
  if (query.size > 0) typedQuery(query, NO_FIELDS);
  if (book !== undefined) checkName("book", "book", book);
  const idempotencyKey = idempotencyKeyOf(request.headers["idempotency-key"]);
  const parse = mediaTypeOf(request.raw, APPEND_TYPES) === LINES_TYPE ? parseLinesAppend : parseJsonAppend;
  const body = await readBody(reply, MAX_APPEND_BYTES);
  const scheduler = context.scheduler();
  const turn = scheduler.take(tenant, undefined, body.length <= SMALL_BODY_BYTES);
  if (turn !== undefined) await turn;
  const { frame, records, shard } = await scheduler.run(tenant, parse(body, book), lifetime.stopIfOver);

  const traces = request.headers.traceparent === undefined ? undefined : [String(request.headers.traceparent)];
  const verdict = await appendFrame(context, request.admitted, { tenant, frame, shard, idempotencyKey, traces });
  const { first, time, position, refusals } = verdict;
  if (verdict.outcome !== "judged") throw new Error(`an append without a producer came out as ${verdict.outcome}`);
  if (refusals.length > 0) throw WeftlogError.from({ position, ...unpackRefusals(refusals)[0]!.problem });
  reply.header(POSITION_HEADER, position).type(JSON_REPLY_TYPE);
  return `{"first":${first},"last":${first + records - 1},"time":"${timeText(time)}"}`;
}

/** The token may have been revoked while the body arrived, in which case its lane is no longer current. */
function appendFrame({ service }: HttpContext, { token, lane }: Caller, request: AppendRequest): Promise<Verdict> {
  if (!lane?.isCurrent) return service.append(token, request);
  return new Promise((resolve, reject) =>
    lane.append(request, undefined, (verdict, error) => (verdict ? resolve(verdict) : reject(error as Error))),
  );
}

function sendRecords(context: HttpContext, read: ReadRequest, reply: FastifyReply): Promise<Buffer | Readable | void> {
  const { method, headers } = reply.request;
  const wantsEvents = method === "GET" && prefersEvents(headers.accept);
  return wantsEvents ? streamEvents(context, read, reply) : sendPage(context, read, reply);
}

/** A page's text can be many times its size, so it is made a slice at a time, as the client takes it. */
async function sendPage(context: HttpContext, request: ReadRequest, reply: FastifyReply): Promise<Buffer | Readable> {
  const { admitted, headers } = reply.request;
  if (headers.traceparent !== undefined) request.traceparent = String(headers.traceparent);
  const page = await readWithinBudget(pageSourceOf(context, admitted), request);
  admitted.lifetime.keep(admitted.budgets.replies, pageCost(page));
  reply.header(POSITION_HEADER, page.position).header("Cache-Control", "no-store").type(JSON_REPLY_TYPE);
  const text = pageJson(page);
  const first = text.next();
  if (first.done) return first.value;
  async function* slices(): AsyncGenerator<Buffer> {
    for (let slice = first; ; slice = text.next()) {
      yield slice.value;
      if (slice.done) return;
      await context.scheduler().queueUp(request.tenant);
    }
  }
  return Readable.from(slices(), { objectMode: false, highWaterMark: 1 });
}
