import type { FastifyReply } from "fastify";
import type { Tenant } from "../../../packages/sdk/index.ts";
import { WeftlogError } from "../../../packages/wire/errors.ts";
import type { Service } from "../service.ts";
import type { Context } from "./caller.ts";
import { POSITION_HEADER } from "./problem.ts";

/** Enough to outlast a seal. The caller is the one to retry for longer, and can try another gateway. */
const RETRY_MS = 2000;

/**
 * Lets a route use the SDK and its libraries with the caller's token, and so with exactly its rights. The signal aborts
 * when the caller leaves or the server stops.
 *
 * Each request has a client of its own, which costs a few objects and no socket. Its first read is linearizable, and
 * nothing of it outlives the request. An append without an idempotency key leaves a producer in the index for a day.
 */
export async function asCaller<Result>(
  { service, exchanges }: Context,
  caller: { token: string; tenant: string },
  reply: FastifyReply,
  work: (tenant: Tenant, signal: AbortSignal) => Promise<Result>,
): Promise<Result> {
  // Loaded on first use, so that a server starts without the SDK and RxJS.
  const { localClient } = await import("../local-client.ts");
  const { sessionOf } = await import("../../../packages/sdk/client.ts");
  const signal = exchanges.signalOf(reply.raw);
  const client = await localClient(withPatience(service, signal), caller.token, { retryMs: RETRY_MS });
  try {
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

/** Closing a client waits for its appends, so a quota must not hold them once nobody waits for the reply. */
function withPatience(service: Service, signal: AbortSignal): Service {
  return {
    turns: service.turns,
    ownToken: service.ownToken,
    append: (token, request) => service.append(token, request, signal),
    authenticate: service.authenticate.bind(service),
    call: service.call.bind(service),
    read: service.read.bind(service),
    readAtOnce: (token, request) => service.readAtOnce?.(token, request),
    claim: service.claim.bind(service),
    whyNotReady: service.whyNotReady.bind(service),
  };
}
