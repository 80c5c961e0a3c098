import type { FastifyReply } from "fastify";
import type { MaybePromise } from "../../../../packages/primitives/maybe-promise.ts";
import type { Tenant } from "../../../../packages/sdk/index.ts";
import { tooLarge, WeftlogError } from "../../../../packages/wire/errors.ts";
import { delegateTo } from "../../contract/delegate.ts";
import type { Service } from "../../contract/service.ts";
import { CLIENT_BYTES, PAGE_BYTES, parsedBytesOf, RETRY_MS } from "../../fairness/library-cost.ts";
import { tooManyOpen } from "../../fairness/request-cost.ts";
import type { AdmittedRequest } from "../admission.ts";
import type { HttpContext } from "../context.ts";
import { POSITION_HEADER } from "../problem.ts";

/** No library needs this much to answer a request, unless a tenant has filled its books with something else. */
const MOST_READ_BYTES = 16 * 1024 * 1024;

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
