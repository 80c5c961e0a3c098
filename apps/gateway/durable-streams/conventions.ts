/** The headers and statuses of all replies on the stream routes, including errors raised before a route is reached. */
import type { FastifyReply } from "fastify";
import { ERROR_STATUS, type Problem } from "../../../packages/wire/errors.ts";
import { sendProblem } from "../http/problem.ts";
import { isFromProducer } from "./parse-request.ts";

export const METHODS = ["GET", "HEAD", "PUT", "POST", "DELETE"] as const;
const OWN_HEADERS = "Stream-Seq, Stream-TTL, Stream-Expires-At, Stream-Closed, Producer-Epoch, Producer-Seq";

/** CORS allows every origin. That is safe because the only credential is a bearer token, never a cookie. */
export const REPLY_HEADERS: Record<string, string> = {
  "Access-Control-Allow-Origin": "*",
  "Access-Control-Expose-Headers":
    `${OWN_HEADERS}, Stream-Next-Offset, Stream-Cursor, Stream-Up-To-Date, Stream-SSE-Data-Encoding, ` +
    "Producer-Expected-Seq, Producer-Received-Seq, ETag, Location, Retry-After, Weftlog-Position",
  "Cache-Control": "no-store",
  // A writer can make a stream HTML. Its scripts must not run on this origin, which the console shares.
  "Content-Security-Policy": "sandbox; default-src 'none'",
  "Cross-Origin-Resource-Policy": "cross-origin",
  Vary: "Authorization",
  "X-Content-Type-Options": "nosniff",
};

const PREFLIGHT_HEADERS = {
  "Access-Control-Allow-Origin": "*",
  "Access-Control-Allow-Methods": METHODS.join(", "),
  // The wildcard does not cover Authorization, so that is named too.
  "Access-Control-Allow-Headers": "Authorization, *",
  "Access-Control-Max-Age": "600",
};

/** Matches the raw URL, because the router may have rejected it before matching a route. */
export function isStreamUrl(url: string): boolean {
  return /^\/v1\/tenants\/[^/?]*\/streams\//.test(url);
}

export function sendPreflight(reply: FastifyReply): FastifyReply {
  return reply.code(204).headers(PREFLIGHT_HEADERS).send();
}

export function sendStreamProblem(reply: FastifyReply, problem: Problem): void {
  // A browser shows an error to a page only if the request's preflight succeeded.
  if (reply.request.method === "OPTIONS") sendPreflight(reply);
  else sendProblem(reply.headers(REPLY_HEADERS), problem, streamStatusOf(reply, problem));
}

/** The HTTP status for an error. It differs from the usual one where the protocol's reference client would loop. */
function streamStatusOf(reply: FastifyReply, { code, retryAfterMs }: Problem): number {
  // The client retries a 429 for ever, which is futile for a quota that waiting does not free.
  if (code === "quota_exceeded" && retryAfterMs === undefined) return 402;
  // The client's producer takes any 403 for a stale epoch, and with `autoClaim` tries ever higher epochs.
  if (code === "forbidden" && isFromProducer(reply.request.raw) && !reply.hasHeader("Producer-Epoch")) return 401;
  return ERROR_STATUS[code];
}
