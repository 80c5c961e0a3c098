import { STATUS_CODES } from "node:http";
import type { Duplex } from "node:stream";
import type { FastifyReply } from "fastify";
import { ERROR_STATUS, invalid, type Problem, tooLarge, type WeftlogError } from "../../../packages/wire/errors.ts";
import { MAX_HIDDEN_NAME_BYTES } from "../../../packages/wire/limits.ts";

export const PROBLEM_TYPE: string = "application/problem+json";
export const POSITION_HEADER: string = "Weftlog-Position";
export const MAX_HEAD_BYTES: number = 64 * 1024;

/** RFC 9457, with the code and the details as members. */
export function problemJson({ code, message, ...details }: Problem): string {
  const status = ERROR_STATUS[code];
  return JSON.stringify({ title: STATUS_CODES[status], status, code, detail: message, ...details });
}

export function sendProblem(reply: FastifyReply, problem: Problem): void {
  const { code, position, retryAfterMs = 1 } = problem;
  if (position !== undefined) reply.header(POSITION_HEADER, position);
  if (code === "unauthenticated") reply.header("WWW-Authenticate", "Bearer");
  if (code === "quota_exceeded" || code === "unavailable") reply.header("Retry-After", Math.ceil(retryAfterMs / 1000));
  reply
    .code(ERROR_STATUS[code])
    .type(PROBLEM_TYPE)
    .send(Buffer.from(problemJson(problem)));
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
