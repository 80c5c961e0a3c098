import { STATUS_CODES } from "node:http";
import type { Duplex } from "node:stream";
import type { FastifyReply, FastifyRequest } from "fastify";
import { ERROR_STATUS, invalid, type Problem, tooLarge, type WeftlogError } from "../../../packages/wire/errors.ts";
import { MAX_HIDDEN_NAME_BYTES } from "../../../packages/wire/limits.ts";
import { EVENTS_TYPE, PROBLEM_TYPE } from "./media-types.ts";

export const POSITION_HEADER: string = "Weftlog-Position";
export const MAX_HEAD_BYTES: number = 64 * 1024;

/** An `EventSource` is told to reconnect after one to two times this, at random, so that clients are spread out. */
const RECONNECT_MS = 1000;

/** An error as RFC 9457 problem details, with its code and details as extra members. */
export function problemJson({ code, message, ...details }: Problem, status: number = ERROR_STATUS[code]): string {
  return JSON.stringify({ title: STATUS_CODES[status], status, code, detail: message, ...details });
}

export function sendProblem(reply: FastifyReply, problem: Problem, status: number = ERROR_STATUS[problem.code]): void {
  const { code, position, retryAfterMs = code === "unavailable" ? 1 : undefined } = problem;
  if (position !== undefined) reply.header(POSITION_HEADER, position);
  if (shouldReconnect(reply.request, problem)) return askToReconnect(reply, problem);
  if (status === 401) reply.header("WWW-Authenticate", "Bearer");
  if (retryAfterMs !== undefined) reply.header("Retry-After", Math.ceil(retryAfterMs / 1000));
  reply
    .code(status)
    .type(PROBLEM_TYPE)
    .send(Buffer.from(problemJson(problem, status)));
}

/** Whether this is a transient error for an `EventSource`, which never reconnects after a status other than 200. */
function shouldReconnect({ method, headers }: FastifyRequest, { code, field, limit, retryAfterMs }: Problem): boolean {
  if (method !== "GET" || headers.accept !== EVENTS_TYPE) return false;
  // The client is reconnecting, and its previous connection may still count against the quota.
  if (code === "quota_exceeded" && field === "subscriptions") return limit !== 0 && "last-event-id" in headers;
  return code === "unavailable" || code === "outcome_unknown" || retryAfterMs !== undefined;
}

/** Repeats the client's last event id, which an event with no id on a new connection would clear, by the standard. */
function askToReconnect(reply: FastifyReply, problem: Problem): void {
  const retryMs = Math.max(problem.retryAfterMs ?? 0, Math.round(RECONNECT_MS * (1 + Math.random())));
  const id = String(reply.request.headers["last-event-id"] ?? "");
  // The connection is closed, so that the next one may reach another gateway.
  reply.code(200).headers({ "Content-Type": EVENTS_TYPE, "Cache-Control": "no-store", Connection: "close" });
  reply.send(Buffer.from(`retry: ${retryMs}\nid: ${id}\nevent: problem\ndata: ${problemJson(problem)}\n\n`));
}

/** Restates Fastify's refusals as ours. Their own text may quote the URL, and so a token. */
export function fromFastify(error: unknown): unknown {
  switch ((error as { code?: unknown } | undefined)?.code) {
    case "FST_ERR_BAD_URL":
      return invalid("path", "must be percent-encoded UTF-8");
    case "FST_ERR_MAX_PARAM_LENGTH":
      return tooLarge("path", MAX_HIDDEN_NAME_BYTES, "bytes a name");
    case "FST_ERR_CTP_INVALID_MEDIA_TYPE":
      return invalid("Content-Type", "is not a media type");
    default:
      return error;
  }
}

/** Answers on the bare socket when there is no request to reply to, as for malformed HTTP or a timeout. */
export function refuseConnection(error: { code?: string }, socket: Duplex): void {
  if (!socket.writable || error.code === "ECONNRESET") return void socket.destroy();
  const refusal = refusalOf(error.code);
  const body = problemJson(refusal.toProblem());
  const head = [
    `HTTP/1.1 ${refusal.status} ${STATUS_CODES[refusal.status]}`,
    `Content-Type: ${PROBLEM_TYPE}`,
    `Content-Length: ${Buffer.byteLength(body)}`,
    "Connection: close",
    // The URL is unknown, and may be of a route that allows every origin. The reply reveals nothing of the server.
    "Access-Control-Allow-Origin: *",
  ];
  socket.write(`${head.join("\r\n")}\r\n\r\n${body}`);
  socket.destroy();
}

function refusalOf(code: string | undefined): WeftlogError {
  if (code === "HPE_HEADER_OVERFLOW") return tooLarge("request head", MAX_HEAD_BYTES, "bytes");
  if (code === "HPE_INVALID_URL") return invalid("URL", "must be percent-encoded UTF-8");
  if (code === "ERR_HTTP_REQUEST_TIMEOUT") return invalid("request", "did not arrive whole in time");
  if (code === "WEBSOCKET_HANDSHAKE") return invalid("request", "is not a WebSocket handshake of version 13");
  return invalid("request", "is not well-formed HTTP/1.1");
}
