import type { FastifyReply } from "fastify";
import type { MaybePromise } from "../../../../packages/primitives/maybe-promise.ts";
import type { Tenant } from "../../../../packages/sdk/index.ts";
import { tooLarge, WeftlogError } from "../../../../packages/wire/errors.ts";
import type { Service } from "../../contract/service.ts";
import { PARSED_ITEM_BYTES, tooManyOpen } from "../../fairness/request-cost.ts";
import type { Admitted } from "../admission.ts";
import type { Context } from "../caller.ts";
import { POSITION_HEADER } from "../problem.ts";

/** Enough to outlast a seal. The caller is the one to retry for longer, and can try another gateway. */
const RETRY_MS = 2000;
/** A client, its connection and a library's handle. */
const CLIENT_BYTES = 48 * 1024;
/** A library decodes a page in one go. */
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
  { service }: Context,
  caller: { token: string; tenant: string },
  reply: FastifyReply,
  work: (tenant: Tenant, signal: AbortSignal) => Promise<Result>,
): Promise<Result> {
  // Loaded on first use, so that a server starts without the SDK and RxJS.
  const { localClient } = await import("../../socket/local-client.ts");
  const { sessionOf } = await import("../../../../packages/sdk/handles/client.ts");
  const { admitted } = reply.request;
  const { signal } = admitted.exchange;
  admitted.exchange.take(admitted.allowance.requests, CLIENT_BYTES);
  const client = await localClient(onBehalf(service, admitted, caller.tenant), caller.token, { retryMs: RETRY_MS });
  try {
    await service.scheduler?.take(caller.tenant);
    return await work(client.tenant(caller.tenant), signal);
  } catch (error) {
    if (!signal.aborted || error !== signal.reason) throw error;
    const code = ["GET", "HEAD"].includes(reply.request.method) ? "unavailable" : "outcome_unknown";
    throw new WeftlogError(code, "the server is stopping; try again");
  } finally {
    const position = sessionOf(client).positions.highest(caller.tenant);
    if (position > 0 && !reply.raw.headersSent) reply.header(POSITION_HEADER, position);
    await client.close();
  }
}

/**
 * What a library reads, it parses and may keep until the request ends, so that counts as part of the request's cost.
 * Closing a client waits for its appends, so a quota must not hold them once nobody waits for the reply.
 */
function onBehalf(service: Service, { exchange, allowance: { requests } }: Admitted, tenant: string): Service {
  let readBytes = 0;
  let largestAnswerBytes = 0;
  const hold = (bytes: number): void => {
    if (!requests.hasRoom) throw tooManyOpen();
    exchange.take(requests, bytes);
  };
  // A library may parse a megabyte as soon as it has an answer. Taking a turn first charges that time to the tenant.
  const inTurn = async <Value>(answer: MaybePromise<Value>): Promise<Value> => {
    const value = await answer;
    await service.scheduler?.take(tenant);
    return value;
  };
  return {
    scheduler: service.scheduler,
    ownToken: service.ownToken,
    append: (token, request) => service.append(token, request, exchange.signal),
    authenticate: service.authenticate.bind(service),
    async call(token, request, options) {
      const answer = await inTurn(service.call(token, request, options));
      // A library goes through a list a page at a time.
      const moreBytes = parsedBytesOf(Buffer.from(JSON.stringify(answer))) - largestAnswerBytes;
      if (moreBytes > 0) hold(moreBytes);
      largestAnswerBytes += Math.max(moreBytes, 0);
      return answer;
    },
    async read(token, request, signal) {
      const page = await inTurn(service.read(token, { ...request, maxBytes: PAGE_BYTES }, signal));
      // A subscription may go on for minutes, and a library keeps nothing of it but the record that ends its wait.
      if (request.idleWaitMs !== undefined) return page;
      readBytes += page.records.length;
      if (readBytes > MOST_READ_BYTES) throw tooLarge("bookkeeping", MOST_READ_BYTES, "bytes a request");
      hold(parsedBytesOf(page.records));
      return page;
    },
    claim: service.claim.bind(service),
    whyNotReady: service.whyNotReady.bind(service),
  };
}

/** At most, since those within strings count too. */
function parsedBytesOf(json: Uint8Array): number {
  let items = 0;
  // Until it has been compiled, `for...of` takes five times as long.
  for (let at = 0; at < json.length; at++) {
    const byte = json[at];
    if (byte === COMMA || byte === OPEN_ARRAY || byte === OPEN_OBJECT) items++;
  }
  return json.length + PARSED_ITEM_BYTES * items;
}
