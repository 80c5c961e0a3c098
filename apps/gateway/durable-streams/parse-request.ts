/** Parses and validates the path, headers and query of a stream request. */
import type { IncomingHttpHeaders, IncomingMessage } from "node:http";
import { invalid } from "../../../packages/wire/errors.ts";
import { checkName, HIDDEN_MARK } from "../../../packages/wire/names.ts";
import type { StreamSettings } from "../../../packages/wire/stream-marks.ts";
import type { UrlQuery } from "../http/query.ts";
import { parseOffset, type StartOffset } from "./offsets.ts";

const DEFAULT_TYPE = "application/octet-stream";
const MEDIA_TYPE = /^[\w!#$%&'*+.^`|~-]+\/[\w!#$%&'*+.^`|~-]+[ \t]*(;[ -~]*)?$/;
const MAX_TEXT_LENGTH = 1024;
const RFC_3339 = /^(\d{4}-\d\d-\d\d)[Tt]([01]\d|2[0-3]):\d\d:\d\d(\.\d+)?([Zz]|[+-]\d\d:\d\d)$/;
const FORK_HEADERS = ["stream-forked-from", "stream-fork-offset", "stream-fork-sub-offset"];
/** The path segment that the protocol reserves for webhook subscriptions. */
const RESERVED_SEGMENT = "__ds";
/** The id of the event that ends a closed stream. */
export const LAST_EVENT_ID: string = "closed";

export interface StreamProducer {
  id: string;
  epoch: number;
  seq: number;
}

export interface StreamAppend {
  contentType: string | undefined;
  producer: StreamProducer | undefined;
  /** The `Stream-Seq` header, which must sort after that of the previous append. */
  writerSeq: string | undefined;
  closes: boolean;
}

export interface StreamRead {
  start: StartOffset;
  live: "long-poll" | "sse" | undefined;
  cursor: string | undefined;
  /** Whether this is an `EventSource` that reconnects after the last event of a closed stream. */
  hasSeenEnd: boolean;
}

export function checkSupported(path: string, headers: IncomingHttpHeaders): void {
  if (path.split("/").includes(RESERVED_SEGMENT)) {
    throw invalid("path", "asks for webhook subscriptions, which are not supported; use a consumer group");
  }
  const fork = FORK_HEADERS.find((name) => name in headers);
  if (fork !== undefined) throw invalid(fork, "asks for a fork, and forks are not supported");
  checkName("name", "path", path);
  if (path.includes(HIDDEN_MARK)) throw invalid("path", `must not hold "${HIDDEN_MARK}", which marks bookkeeping`);
}

export function parseSettings(headers: IncomingHttpHeaders): StreamSettings {
  const [ttl, expiresAt] = [headerOf(headers, "Stream-TTL"), headerOf(headers, "Stream-Expires-At")];
  if (ttl !== undefined && expiresAt !== undefined) throw invalid("Stream-TTL", "does not go with Stream-Expires-At");
  return {
    contentType: contentTypeOf(headers) ?? DEFAULT_TYPE,
    ttlSeconds: ttl === undefined ? undefined : parseWholeNumber("Stream-TTL", ttl),
    expiresAt: expiresAt === undefined ? undefined : parseTime("Stream-Expires-At", expiresAt),
  };
}

export function parseAppend(headers: IncomingHttpHeaders): StreamAppend {
  return {
    contentType: contentTypeOf(headers),
    producer: producerOf(headers),
    writerSeq: headerOf(headers, "Stream-Seq"),
    closes: asksToClose(headers),
  };
}

/** By the protocol, any value of `Stream-Closed` other than "true" is ignored. */
export function asksToClose(headers: IncomingHttpHeaders): boolean {
  return String(headers["stream-closed"]).toLowerCase() === "true";
}

/** Removes a malformed content type from a closing POST, which needs none unless it has a body. */
export function dropInvalidContentType(headers: IncomingHttpHeaders): void {
  const type = headers["content-type"] ?? "";
  if (asksToClose(headers) && (type.length > MAX_TEXT_LENGTH || !MEDIA_TYPE.test(type))) delete headers["content-type"];
}

export function isFromProducer({ method, headers }: IncomingMessage): boolean {
  return method === "POST" && "producer-id" in headers;
}

/** Unknown query parameters are ignored, as the protocol requires. The other routes reject them. */
export function parseRead(query: UrlQuery, headers: IncomingHttpHeaders): StreamRead {
  const [offset, live, cursor] = ["offset", "live", "cursor"].map((name) => {
    const values = query.get(name);
    if (values !== undefined && values.length > 1) throw invalid(name, "must not be given twice");
    return values?.[0];
  });
  if (live !== undefined && live !== "long-poll" && live !== "sse") throw invalid("live", "must be long-poll or sse");
  if (live !== undefined && offset === undefined) throw invalid("offset", "is needed for a live read");
  const start = parseOffset("offset", offset ?? "-1");
  const resumed = live === "sse" ? headerOf(headers, "Last-Event-ID") : undefined;
  if (!resumed || resumed === LAST_EVENT_ID) return { start, live, cursor, hasSeenEnd: Boolean(resumed) };
  return { start: parseOffset("Last-Event-ID", resumed), live, cursor, hasSeenEnd: false };
}

/** A media type without its parameters, for comparing. */
export function essenceOf(contentType: string): string {
  return contentType.split(";", 1)[0]!.trim().toLowerCase();
}

function contentTypeOf(headers: IncomingHttpHeaders): string | undefined {
  const type = headerOf(headers, "Content-Type") || undefined;
  if (type !== undefined && !MEDIA_TYPE.test(type)) throw invalid("Content-Type", "is not a media type");
  return type;
}

function producerOf(headers: IncomingHttpHeaders): StreamProducer | undefined {
  const [id, epoch, seq] = ["Producer-Id", "Producer-Epoch", "Producer-Seq"].map((name) => headerOf(headers, name));
  if (id === undefined && epoch === undefined && seq === undefined) return undefined;
  if (id === undefined || epoch === undefined || seq === undefined) {
    throw invalid("Producer-Id", "must come together with Producer-Epoch and Producer-Seq");
  }
  if (id === "") throw invalid("Producer-Id", "must not be empty");
  return { id, epoch: parseWholeNumber("Producer-Epoch", epoch), seq: parseWholeNumber("Producer-Seq", seq) };
}

function headerOf(headers: IncomingHttpHeaders, name: string): string | undefined {
  const text = headers[name.toLowerCase()]?.toString();
  if (text !== undefined && text.length > MAX_TEXT_LENGTH) {
    throw invalid(name, `must not be longer than ${MAX_TEXT_LENGTH} bytes`);
  }
  return text;
}

function parseWholeNumber(name: string, text: string): number {
  const value = /^(0|[1-9]\d*)$/.test(text) ? Number(text) : Number.NaN;
  if (!Number.isSafeInteger(value)) throw invalid(name, "must be a whole number in plain digits, below 2^53");
  return value;
}

function parseTime(name: string, text: string): number {
  const day = RFC_3339.exec(text)?.[1];
  const ms = Date.parse(text.toUpperCase());
  // Date.parse would accept 30 February as a day in March.
  if (day === undefined || Number.isNaN(ms) || !new Date(day).toISOString().startsWith(day)) {
    throw invalid(name, "must be an RFC 3339 time");
  }
  return ms;
}
