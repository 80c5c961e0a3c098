/** What sets replies of the stream routes apart, even refusals that never reach a route. */
import type { FastifyReply } from "fastify";
import { ERROR_STATUS, type Problem } from "../../../packages/wire/errors.ts";
import { isFromProducer } from "./parse-request.ts";

export const METHODS = ["GET", "HEAD", "PUT", "POST", "DELETE"] as const;
const OWN_HEADERS = "Stream-Seq, Stream-TTL, Stream-Expires-At, Stream-Closed, Producer-Epoch, Producer-Seq";

/** Any page may call, since a token is the only credential. */
export const REPLY_HEADERS: Record<string, string> = {
  "Access-Control-Allow-Origin": "*",
  "Access-Control-Expose-Headers":
    `${OWN_HEADERS}, Stream-Next-Offset, Stream-Cursor, Stream-Up-To-Date, Stream-SSE-Data-Encoding, ` +
    "Producer-Expected-Seq, Producer-Received-Seq, ETag, Location, Retry-After, Weftlog-Position",
  "Cache-Control": "no-store",
  // A writer chooses the content type, and the console shares this origin.
  "Content-Security-Policy": "sandbox; default-src 'none'",
  "Cross-Origin-Resource-Policy": "cross-origin",
  Vary: "Authorization",
  "X-Content-Type-Options": "nosniff",
};

const PREFLIGHT_HEADERS = {
  "Access-Control-Allow-Origin": "*",
  "Access-Control-Allow-Methods": METHODS.join(", "),
  // The star does not cover a token.
  "Access-Control-Allow-Headers": "Authorization, *",
  "Access-Control-Max-Age": "600",
};

/** By its text, since the router may have refused it. */
export function isStreamUrl(url: string): boolean {
  return /^\/v1\/tenants\/[^/?]*\/streams\//.test(url);
}

export function sendPreflight(reply: FastifyReply): FastifyReply {
  return reply.code(204).headers(PREFLIGHT_HEADERS).send();
}

/** The protocol's own client reads some statuses in ways of its own. */
export function streamStatusOf(reply: FastifyReply, { code, retryAfterMs }: Problem): number {
  // It retries a 429 for ever.
  if (code === "quota_exceeded" && retryAfterMs === undefined) return 402;
  // Its producer takes any 403 for a stale epoch, and with `autoClaim` tries ever higher ones.
  if (code === "forbidden" && isFromProducer(reply.request.raw) && !reply.hasHeader("Producer-Epoch")) return 401;
  return ERROR_STATUS[code];
}
