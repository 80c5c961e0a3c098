import type { FastifyReply } from "fastify";
import type { MaybePromise } from "../../../../packages/primitives/maybe-promise.ts";
import type { Tenant } from "../../../../packages/sdk/index.ts";
import { tooLarge, WeftlogError } from "../../../../packages/wire/errors.ts";
import { delegateTo } from "../../contract/delegate.ts";
import type { Service } from "../../contract/service.ts";
import { PARSED_ITEM_BYTES, tooManyOpen } from "../../fairness/request-cost.ts";
import type { AdmittedRequest } from "../admission.ts";
import type { HttpContext } from "../context.ts";
import { POSITION_HEADER } from "../problem.ts";

/** Long enough to outlast the seal of a segment. Longer retries are left to the caller, who can try another gateway. */
const RETRY_MS = 2000;
/** The memory of a client, its connection and a library's handle. */
const CLIENT_BYTES = 48 * 1024;
/** Small, since a library decodes a whole page without yielding. */
const PAGE_BYTES = 64 * 1024;
/** No library needs this much to answer a request, unless a tenant has filled its books with something else. */
const MOST_READ_BYTES = 16 * 1024 * 1024;
const [COMMA, OPEN_ARRAY, OPEN_OBJECT] = [0x2c, 0x5b, 0x7b];

/**
 * Lets a route use the SDK and its libraries with the caller's token, and so with exactly its rights. The signal aborts
 * when the caller leaves or the server stops.
 *
 * Each request has a client of its own, which costs a few objects and no socket. Its first read is linearizable, and
 * nothing of it outlives the request. An append without an idempotency key leaves a producer in the index for a day.
 */
export async function asCaller<Result>(
  { service }: HttpContext,
  tenant: string,
  reply: FastifyReply,
  work: (tenant: Tenant, signal: AbortSignal) => Promise<Result>,
): Promise<Result> {
  // Loaded on first use, so that a server starts without the SDK and RxJS.
  const { localClient } = await import("../../socket/local-client.ts");
  const { sessionOf } = await import("../../../../packages/sdk/handles/client.ts");
  const { admitted } = reply.request;
  const { signal } = admitted.lifetime;
  admitted.lifetime.take(admitted.budgets.requests, CLIENT_BYTES);
  const client = await localClient(meteredService(service, admitted, tenant), admitted.token, { retryMs: RETRY_MS });
  try {
    await service.scheduler?.take(tenant);
    return await work(client.tenant(tenant), signal);
  } catch (error) {
    if (!signal.aborted || error !== signal.reason) throw error;
    const code = ["GET", "HEAD"].includes(reply.request.method) ? "unavailable" : "outcome_unknown";
    throw new WeftlogError(code, "the server is stopping; try again");
  } finally {
    const position = sessionOf(client).positions.highest(tenant);
    if (position > 0 && !reply.raw.headersSent) reply.header(POSITION_HEADER, position);
    await client.close();
  }
}

/**
 * The service as a library sees it. A library parses what it reads and may keep it until the request ends, so that is
 * charged to the request. Closing a client waits for its appends, so a quota holds them only while the caller waits.
 */
function meteredService(
  service: Service,
  { lifetime, budgets: { requests } }: AdmittedRequest,
  tenant: string,
): Service {
  let readBytes = 0;
  let largestAnswerBytes = 0;
  const hold = (bytes: number): void => {
    if (!requests.hasRoom) throw tooManyOpen();
    lifetime.take(requests, bytes);
  };
  // A library may parse a megabyte as soon as it has an answer. Taking a turn first charges that time to the tenant.
  const inTurn = async <Value>(answer: MaybePromise<Value>): Promise<Value> => {
    const value = await answer;
    await service.scheduler?.take(tenant);
    return value;
  };
  return {
    ...delegateTo(() => service),
    lane: undefined,
    tail: undefined,
    append: (token, request) => service.append(token, request, lifetime.signal),
    async call(token, request, options) {
      const answer = await inTurn(service.call(token, request, options));
      // A library keeps one page of a list at a time, so only the largest answer is charged.
      const moreBytes = parsedBytesOf(Buffer.from(JSON.stringify(answer))) - largestAnswerBytes;
      if (moreBytes > 0) hold(moreBytes);
      largestAnswerBytes += Math.max(moreBytes, 0);
      return answer;
    },
    async read(token, request, signal) {
      const page = await inTurn(service.read(token, { ...request, maxBytes: PAGE_BYTES }, signal));
      // A subscription is not charged. It may last minutes, and a library keeps only the record that ends its wait.
      if (request.idleWaitMs !== undefined) return page;
      readBytes += page.records.length;
      if (readBytes > MOST_READ_BYTES) throw tooLarge("bookkeeping", MOST_READ_BYTES, "bytes a request");
      hold(parsedBytesOf(page.records));
      return page;
    },
  };
}

/** An upper bound on the memory of this JSON once parsed. It also counts commas and brackets inside strings. */
function parsedBytesOf(json: Uint8Array): number {
  let items = 0;
  // Until V8 has optimised this function, `for...of` takes five times as long.
  for (let at = 0; at < json.length; at++) {
    const byte = json[at];
    if (byte === COMMA || byte === OPEN_ARRAY || byte === OPEN_OBJECT) items++;
  }
  return json.length + PARSED_ITEM_BYTES * items;
}
