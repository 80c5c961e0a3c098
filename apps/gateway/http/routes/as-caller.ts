import type { FastifyReply } from "fastify";
import type { Tenant } from "../../../../packages/sdk/index.ts";
import { tooLarge, WeftlogError } from "../../../../packages/wire/errors.ts";
import { libraryService } from "../../contract/library-service.ts";
import type { Service } from "../../contract/service.ts";
import { CLIENT_BYTES, parsedBytesOf } from "../../fairness/library-cost.ts";
import { tooManyOpen } from "../../fairness/request-cost.ts";
import type { AdmittedRequest } from "../admission.ts";
import type { HttpContext } from "../context.ts";
import { POSITION_HEADER } from "../problem.ts";
import type { WarmAccess } from "../warm-handles.ts";

/** No library needs this much to answer a request, unless a tenant has filled its books with something else. */
const MOST_READ_BYTES = 16 * 1024 * 1024;

/**
 * Lets a route use the SDK and its libraries with the caller's token, and so with exactly its rights. The signal aborts
 * when the caller leaves or the server stops.
 *
 * Each request has a client of its own, which costs a few objects and no socket. Its first read is linearizable, and
 * its handles end with the request. Only its producers go on, in a later request of the tenant.
 */
export async function asCaller<Result>(
  { service, libraryClients }: HttpContext,
  tenant: string,
  reply: FastifyReply,
  work: (tenant: Tenant, signal: AbortSignal) => Promise<Result>,
): Promise<Result> {
  const { admitted } = reply.request;
  admitted.lifetime.take(admitted.budgets.requests, CLIENT_BYTES);
  const metered = meteredService(service, admitted, tenant, isAdminLooking(reply));
  const client = await libraryClients.open(metered, admitted.token, tenant, !isRead(reply));
  try {
    return await answering(service, client, reply, (signal) => work(client.tenant, signal));
  } finally {
    await client.close();
  }
}

/**
 * As `asCaller`, with a client and handles that the requests of one token and tenant share. Other requests have used the
 * client, so a read that must see all acknowledged appends has to ask for `linearizable`.
 */
export function asWarmCaller<Result>(
  { service, warmHandles }: HttpContext,
  tenant: string,
  reply: FastifyReply,
  work: (access: WarmAccess, signal: AbortSignal) => Promise<Result>,
): Promise<Result> {
  const { token, identity, lifetime } = reply.request.admitted;
  return warmHandles.serve({ token, identity, isUncharged: isAdminLooking(reply) }, tenant, lifetime.signal, (access) =>
    answering(service, access, reply, (signal) => work(access, signal)),
  );
}

async function answering<Result>(
  service: Service,
  client: Pick<WarmAccess, "tenant" | "position">,
  reply: FastifyReply,
  work: (signal: AbortSignal) => Promise<Result>,
): Promise<Result> {
  const { signal } = reply.request.admitted.lifetime;
  try {
    await service.scheduler?.take(client.tenant.name);
    return await work(signal);
  } catch (error) {
    if (!signal.aborted || error !== signal.reason) throw error;
    throw new WeftlogError(isRead(reply) ? "unavailable" : "outcome_unknown", "the server is stopping; try again");
  } finally {
    const position = client.position();
    if (position > 0 && !reply.raw.headersSent) reply.header(POSITION_HEADER, position);
  }
}

/** An operator must be able to look at a tenant whose read rate is used up, and must not make an idle one look busy. */
function isAdminLooking(reply: FastifyReply): boolean {
  const { tenant, service } = reply.request.admitted.identity;
  return isRead(reply) && (tenant ?? service) === undefined;
}

function isRead({ request }: FastifyReply): boolean {
  return request.method === "GET" || request.method === "HEAD";
}

/**
 * The service as a library sees it. A library parses what it reads and may keep it until the request ends, so that is
 * charged to the request. Closing a client waits for its appends, so a quota holds them only while the caller waits.
 */
function meteredService(
  service: Service,
  { lifetime, budgets: { requests } }: AdmittedRequest,
  tenant: string,
  isUncharged: boolean,
): Service {
  let readBytes = 0;
  let largestAnswerBytes = 0;
  const hold = (bytes: number): void => {
    if (!requests.hasRoom) throw tooManyOpen();
    lifetime.take(requests, bytes);
  };
  const paced = libraryService(service, tenant, isUncharged);
  return {
    ...paced,
    append: (token, request) => service.append(token, request, lifetime.signal),
    async call(token, request, options) {
      const answer = await paced.call(token, request, options);
      // A library keeps one page of a list at a time, so only the largest answer is charged.
      const moreBytes = parsedBytesOf(Buffer.from(JSON.stringify(answer))) - largestAnswerBytes;
      if (moreBytes > 0) hold(moreBytes);
      largestAnswerBytes += Math.max(moreBytes, 0);
      return answer;
    },
    async read(token, request, signal) {
      const page = await paced.read(token, request, signal);
      // A subscription is not charged. It may last minutes, and a library keeps only the record that ends its wait.
      if (request.idleWaitMs !== undefined) return page;
      readBytes += page.records.length;
      if (readBytes > MOST_READ_BYTES) throw tooLarge("bookkeeping", MOST_READ_BYTES, "bytes a request");
      hold(parsedBytesOf(page.records));
      return page;
    },
  };
}
