import { STATUS_CODES } from "node:http";
import type { Duplex } from "node:stream";
import type { FastifyReply, FastifyRequest } from "fastify";
import { ERROR_STATUS, invalid, type Problem, tooLarge, type WeftlogError } from "../../../packages/wire/errors.ts";
import { MAX_HIDDEN_NAME_BYTES } from "../../../packages/wire/limits.ts";
import { isStreamUrl, REPLY_HEADERS, sendPreflight, streamStatusOf } from "../durable-streams/conventions.ts";

export const PROBLEM_TYPE: string = "application/problem+json";
const EVENTS_TYPE = "text/event-stream";
export const POSITION_HEADER: string = "Weftlog-Position";
export const MAX_HEAD_BYTES: number = 64 * 1024;

/** An `EventSource` waits this long before it connects again, and up to as long again, so that many do not come at once. */
const RECONNECT_MS = 1000;

/** RFC 9457, with the code and the details as members. */
export function problemJson({ code, message, ...details }: Problem, status: number = ERROR_STATUS[code]): string {
  return JSON.stringify({ title: STATUS_CODES[status], status, code, detail: message, ...details });
}

export function sendProblem(reply: FastifyReply, problem: Problem): void {
  const { code, position, retryAfterMs = code === "unavailable" ? 1 : undefined } = problem;
  const isStream = isStreamUrl(reply.request.url);
  // A page can read a refusal only if its preflight passed.
  if (isStream && reply.request.method === "OPTIONS") return void sendPreflight(reply);
  if (isStream) reply.headers(REPLY_HEADERS);
  const status = isStream ? streamStatusOf(reply, problem) : ERROR_STATUS[code];
  if (position !== undefined) reply.header(POSITION_HEADER, position);
  if (shouldReconnect(reply.request, problem)) return askToReconnect(reply, problem);
  if (status === 401) reply.header("WWW-Authenticate", "Bearer");
  if (retryAfterMs !== undefined) reply.header("Retry-After", Math.ceil(retryAfterMs / 1000));
  reply
    .code(status)
    .type(PROBLEM_TYPE)
    .send(Buffer.from(problemJson(problem, status)));
}

/** Whether an `EventSource` has met something that will pass. Any status but 200 would stop it for good. */
function shouldReconnect({ method, headers }: FastifyRequest, { code, field, limit, retryAfterMs }: Problem): boolean {
  if (method !== "GET" || headers.accept !== EVENTS_TYPE) return false;
  // Its last connection may still be counted.
  if (code === "quota_exceeded" && field === "subscriptions") return limit !== 0 && "last-event-id" in headers;
  return code === "unavailable" || code === "outcome_unknown" || retryAfterMs !== undefined;
}

/** The id is repeated, since by the standard an event with none, on a new connection, clears the client's last one. */
function askToReconnect(reply: FastifyReply, problem: Problem): void {
  const retryMs = Math.max(problem.retryAfterMs ?? 0, Math.round(RECONNECT_MS * (1 + Math.random())));
  const id = String(reply.request.headers["last-event-id"] ?? "");
  // A new connection may reach another gateway.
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

/** Answers what never became a request, or stopped being one. */
export function refuseConnection(error: { code?: string }, socket: Duplex): void {
  if (!socket.writable || error.code === "ECONNRESET") return void socket.destroy();
  const refusal = refusalOf(error.code);
  const body = problemJson(refusal.toProblem());
  const head = [
    `HTTP/1.1 ${refusal.status} ${STATUS_CODES[refusal.status]}`,
    `Content-Type: ${PROBLEM_TYPE}`,
    `Content-Length: ${Buffer.byteLength(body)}`,
    "Connection: close",
    // The URL is not known, and may be a stream's, which any page may call. The reply tells nothing of the server.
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
