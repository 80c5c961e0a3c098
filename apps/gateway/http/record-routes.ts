import type { FastifyInstance, FastifyReply, FastifyRequest } from "fastify";
import { WeftlogError } from "../../../packages/wire/errors.ts";
import { MAX_APPEND_BYTES } from "../../../packages/wire/limits.ts";
import { checkName, checkNameBytes } from "../../../packages/wire/names.ts";
import type { Page } from "../../../packages/wire/page.ts";
import { NO_FIELDS } from "../schemas.ts";
import { sliceJson, sliceLines } from "./append-body.ts";
import { addAuxRoute } from "./aux-routes.ts";
import { JSON_TYPE, LINES_TYPE, mediaTypeOf } from "./bodies.ts";
import { BOOK_PATH, TENANT_PATH } from "./call-routes.ts";
import { callerOf, type Context } from "./caller.ts";
import { EVENTS_TYPE, streamEvents } from "./event-stream.ts";
import { pageJson } from "./page-text.ts";
import { POSITION_HEADER } from "./problem.ts";
import { typedQuery } from "./query.ts";
import { latestRequestOf, readRequestOf } from "./read-query.ts";

interface OfRecords {
  Params: { tenant: string; book?: string };
}

const APPEND_TYPES = [JSON_TYPE, LINES_TYPE];
const JSON_REPLY_TYPE = `${JSON_TYPE}; charset=utf-8`;

export function addRecordRoutes(app: FastifyInstance, context: Context): void {
  for (const path of [`${BOOK_PATH}/records`, `${TENANT_PATH}/records`]) {
    app.post<OfRecords>(path, (request, reply) => append(context, request, reply));
    app.get<OfRecords>(path, (request, reply) => read(context, request, reply));
  }
  app.get<OfRecords>(`${BOOK_PATH}/latest`, async (request, reply) => {
    const { token, query } = await callerOf(context.service, request.raw);
    return sendPage(context, request, await context.service.read(token, latestRequestOf(request.params, query)), reply);
  });
  addAuxRoute(app, context);
}

async function append(context: Context, request: FastifyRequest<OfRecords>, reply: FastifyReply): Promise<string> {
  const { token, identity, query } = await callerOf(context.service, request.raw);
  const { tenant, book } = request.params;
  if (query.size > 0) typedQuery(query, NO_FIELDS);
  if (book !== undefined) checkName("book", "book", book);
  const idempotencyKey = idempotencyKeyOf(request.headers["idempotency-key"]);
  const slice = mediaTypeOf(request.raw, APPEND_TYPES) === LINES_TYPE ? sliceLines : sliceJson;
  const body = await context.bodies.read(reply.raw, identity, MAX_APPEND_BYTES);
  const turn = context.service.turns?.take(identity.tenant ?? tenant, undefined, body.length);
  if (turn !== undefined) await turn;
  const { frame, records, shard } = slice(body, book);

  const traces = request.headers.traceparent === undefined ? undefined : [String(request.headers.traceparent)];
  const verdict = await context.service.append(token, { tenant, frame, shard, idempotencyKey, traces });
  const { first, time, position, refusals } = verdict;
  if (verdict.outcome !== "judged") throw new Error(`an append without a producer came out as ${verdict.outcome}`);
  if (refusals[0] !== undefined) throw WeftlogError.from({ position, ...refusals[0].problem });
  reply.header(POSITION_HEADER, position).type(JSON_REPLY_TYPE);
  return `{"first":${first},"last":${first + records - 1},"time":"${timeText(time)}"}`;
}

/** The appends of one cut share their time. */
let lastTime = { ms: -1, text: "" };

function timeText(ms: number): string {
  if (ms !== lastTime.ms) lastTime = { ms, text: new Date(ms).toISOString() };
  return lastTime.text;
}

/** Node gives a header's bytes as Latin-1. As UTF-8 they are the same key that the SDK would send. */
function idempotencyKeyOf(header: string | string[] | undefined): string | undefined {
  if (header === undefined) return undefined;
  const bytes = Buffer.from(String(header), "latin1");
  checkNameBytes("label", "Idempotency-Key", bytes, 0, bytes.length);
  return bytes.toString();
}

async function read(context: Context, request: FastifyRequest<OfRecords>, reply: FastifyReply): Promise<Buffer | void> {
  const { token, query } = await callerOf(context.service, request.raw);
  const wanted = readRequestOf(request.params, query);
  if (request.headers.accept?.toLowerCase().includes(EVENTS_TYPE)) return streamEvents(context, token, wanted, reply);
  const signal = wanted.waitMs ? context.exchanges.signalOf(reply.raw) : undefined;
  return sendPage(context, request, await context.service.read(token, wanted, signal), reply);
}

function sendPage(
  { service }: Context,
  request: FastifyRequest<OfRecords>,
  page: Page,
  reply: FastifyReply,
): Promise<Buffer> {
  reply.header(POSITION_HEADER, page.position).header("Cache-Control", "no-store").type(JSON_REPLY_TYPE);
  return pageJson(page, () => service.turns?.take(request.params.tenant));
}
