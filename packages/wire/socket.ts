/*
 * The SDK's protocol: a binary WebSocket message holds one message, or a bundle of small ones (`bundle.ts`).
 *
 *   u8 type (its index in CLIENT_TYPES or SERVER_TYPES), varint id (0 where a message has none), then by type:
 *
 *   append    blobs: tenant, shard, target, idempotency key, traces (with commas, or "-" for an empty list), producer
 *             id, each empty if absent; varint number; u8 `unanswered` plus 1, or 0; frame
 *   verdict   u8 outcome; varints: first, time, position, placement version, frame bytes or 0; the refusals, as
 *             `refusals.ts` packs them
 *   page      u8 flags (1 more, 2 backward, 4 aux, 8 latest, 16 tenants); varints: cursor, position, count;
 *             [blob aux]; [varints: floor, the count of tags, a seq for each]; records
 *   others    their remaining fields as one JSON object
 *
 * The client says `hello` and waits for `welcome`. It numbers its requests from 1, and each gets one answer or an
 * `error`. An `error` with id 0 ends the connection. The `welcome` says how long the token has left, if it expires. A
 * connection keeps its token, so a client renews one by connecting again.
 *
 * Credit to the server: a client keeps its unanswered requests within the `welcome`'s limits, and an answer gives a
 * request's share back. A subscription counts as a request until `cancel` or its `error`.
 * After a `cancel` with id 0, which a closing client sends, appends that a quota holds or would hold are refused.
 * Credit to the client: a subscription gets pages while its credit is above 0; each costs `pageCost`. With credit it
 * gets a first page at once, and an empty one when its cursor has moved with nothing matching.
 */
import { ByteReader, ByteWriter, malformed, NO_BYTES, textOf } from "./bytes.ts";
import type { Answer, CallName } from "./calls.ts";
import type { Problem } from "./errors.ts";
import { checkParsable } from "./json.ts";
import { MAX_APPEND_BYTES } from "./limits.ts";
import { takeMemory } from "./message-memory.ts";
import { type Page, prefixed } from "./page.ts";
import { type AppendRequest, OUTCOMES, PRODUCER_ID_BYTES, type ReadRequest, type Verdict } from "./requests.ts";
import { MAX_FRAME_TRACES } from "./telemetry.ts";

export const SOCKET_PATH: string = "/v1/socket";
export const SOCKET_VERSION: number = 2;
export const MAX_MESSAGE_BYTES: number = MAX_APPEND_BYTES + 4096;
const NONE_SAMPLED = "-";

export type ClientMessage =
  | { type: "hello"; id: 0; version: number; token: string }
  | { type: "append"; id: number; request: AppendRequest }
  | { type: "call"; id: number; name: CallName; params: unknown; traceparent?: string | undefined }
  | { type: "read"; id: number; request: ReadRequest }
  | { type: "subscribe"; id: number; request: ReadRequest; creditBytes: number }
  | { type: "credit"; id: number; creditBytes: number }
  /** Ends a read, a subscription or a call. It has no answer, though one may already be on its way. */
  | { type: "cancel"; id: number }
  | { type: "ping"; id: 0 };

export type ServerMessage =
  | {
      type: "welcome";
      id: 0;
      version: number;
      windowBytes: number;
      maxRequests: number;
      expiresInMs?: number | undefined;
    }
  | { type: "verdict"; id: number; verdict: Verdict }
  | { type: "answer"; id: number; answer: Answer }
  | { type: "page"; id: number; page: Page }
  | { type: "error"; id: number; problem: Problem }
  | { type: "pong"; id: 0 };

/** One end of a connection that carries whole messages in order: a WebSocket, or a pair of queues in one process. */
export interface Channel {
  /** `sent` is called once the message has left this process's buffers, or never will. */
  send(message: Uint8Array, sent?: () => void): void;
  close(): void;
}

/** What listens to a channel. */
export interface ChannelListener {
  message(message: Uint8Array): void;
  closed(cause?: Error): void;
}

export const CLIENT_TYPES = ["hello", "append", "call", "read", "subscribe", "credit", "cancel", "ping"] as const;
const SERVER_TYPES = ["welcome", "verdict", "answer", "page", "error", "pong"] as const;

/** The credit that a page uses. It is never 0, so that empty pages cannot pile up at a stalled subscriber. */
export function pageCost(page: Page): number {
  return page.records.length + (page.aux?.length ?? 0) + 8 * (page.latest?.seqs.length ?? 0) + 256;
}

export function encodeClientMessage(message: ClientMessage): Uint8Array {
  const out = begin(CLIENT_TYPES.indexOf(message.type), message.id);
  if (message.type === "append") writeAppend(out, message.request);
  else writeFields(out, message);
  return finish(out);
}

/** A copy of a message that was encoded with id 0, under another id. */
export function withId(message: Uint8Array, id: number): Uint8Array {
  const out = begin(message[0]!, id);
  out.raw(message, 2);
  return finish(out);
}

export function encodeServerMessage(message: ServerMessage): Uint8Array {
  const out = begin(SERVER_TYPES.indexOf(message.type), message.id);
  if (message.type === "page") return finishPage(out, message.page);
  if (message.type === "verdict") writeVerdict(out, message.verdict);
  else writeFields(out, message);
  return finish(out);
}

/** Checks the layout only. The fields that came as JSON are whatever the client put there. */
export function decodeClientMessage(bytes: Uint8Array): ClientMessage {
  const reader = new ByteReader(bytes);
  const type = readChoice(reader, CLIENT_TYPES);
  const id = reader.varint();
  if (type === "append") return { type, id, request: readAppend(reader) };
  checkParsable("message", bytes, reader.at);
  return Object.assign(readJson(reader) as object, { type, id }) as ClientMessage;
}

export function decodeServerMessage(bytes: Uint8Array): ServerMessage {
  const reader = new ByteReader(bytes);
  const type = readChoice(reader, SERVER_TYPES);
  const id = reader.varint();
  if (type === "verdict") return { type, id, verdict: readVerdict(reader) };
  if (type === "page") return { type, id, page: readPage(reader) };
  return { ...(readJson(reader) as object), type, id } as ServerMessage;
}

/** Small messages are written one after another into a slab, since allocating costs more than encoding one. */
const SLAB_BYTES = 32 * 1024;
let slab = NO_BYTES;
/** The message being written lies here from `messageStart` on. A large one moves the writer out of the slab. */
const writer = new ByteWriter(0);
let messageStart = 0;

function begin(type: number, id: number): ByteWriter {
  if (writer.bytes !== slab || slab.length - writer.length < SLAB_BYTES / 8) {
    writer.bytes = slab = new Uint8Array(SLAB_BYTES);
    writer.length = 0;
  }
  messageStart = writer.length;
  writer.u8(type);
  writer.varint(id);
  return writer;
}

function finish(out: ByteWriter): Uint8Array {
  const { bytes } = out;
  if (bytes !== slab) out.bytes = NO_BYTES;
  return bytes.subarray(messageStart, out.length);
}

/** Ends a message with bytes that may be many. If they do not fit, only this message moves, and to pooled memory. */
function writeLast(out: ByteWriter, bytes: Uint8Array): void {
  if (out.length + bytes.length > out.bytes.length) {
    const head = out.bytes.subarray(messageStart, out.length);
    out.bytes = takeMemory(head.length + bytes.length);
    out.length = messageStart = 0;
    out.raw(head);
  }
  out.raw(bytes);
}

function writeFields(out: ByteWriter, message: ClientMessage | ServerMessage): void {
  const fields =
    message.type === "read" ? { request: message.request } : { ...message, type: undefined, id: undefined };
  out.rawText(JSON.stringify(fields));
}

function readJson(reader: ByteReader): unknown {
  let value: unknown;
  try {
    value = JSON.parse(textOf(reader.rest()));
  } catch {
    throw malformed("its fields are not JSON");
  }
  if (typeof value !== "object" || value === null) throw malformed("its fields are not an object");
  return value;
}

function readChoice<Choice>(reader: ByteReader, choices: readonly Choice[]): Choice {
  const choice = choices[reader.u8()];
  if (choice === undefined) throw malformed("its type is unknown");
  return choice;
}

function writeAppend(out: ByteWriter, request: AppendRequest): void {
  out.text(request.tenant);
  writeOptional(out, request.shard);
  writeOptional(out, request.target);
  writeOptional(out, request.idempotencyKey);
  writeOptional(out, request.traces?.length === 0 ? NONE_SAMPLED : request.traces?.join(","));
  out.blob(request.producer?.id ?? NO_BYTES);
  out.varint(request.producer?.number ?? 0);
  out.u8((request.producer?.unanswered ?? -1) + 1);
  writeLast(out, request.frame);
}

function writeOptional(out: ByteWriter, text: string | undefined): void {
  if (text === undefined) out.u8(0);
  else out.text(text);
}

function readOptional(reader: ByteReader): string | undefined {
  const length = reader.varint();
  return length === 0 ? undefined : textOf(reader.bytes, reader.skip(length), reader.at);
}

function readAppend(reader: ByteReader): AppendRequest {
  const tenant = reader.text();
  const shard = readOptional(reader);
  const target = readOptional(reader);
  const idempotencyKey = readOptional(reader);
  const traces = tracesOf(readOptional(reader));
  const id = reader.blob();
  const number = reader.varint();
  const unanswered = reader.u8() - 1;
  if (id.length !== 0 && id.length !== PRODUCER_ID_BYTES) throw malformed("a producer id has the wrong length");
  const producer = id.length === 0 ? undefined : { id, number, unanswered: unanswered < 0 ? undefined : unanswered };
  return { tenant, shard, target, idempotencyKey, traces, producer, frame: reader.rest() };
}

function tracesOf(text: string | undefined): string[] | undefined {
  return text === NONE_SAMPLED ? [] : text?.split(",", MAX_FRAME_TRACES);
}

function writeVerdict(out: ByteWriter, verdict: Verdict): void {
  out.u8(OUTCOMES.indexOf(verdict.outcome));
  out.varint(verdict.first);
  out.varint(verdict.time);
  out.varint(verdict.position);
  out.varint(verdict.placementVersion);
  out.varint(verdict.frameBytes ?? 0);
  out.raw(verdict.refusals);
}

function readVerdict(reader: ByteReader): Verdict {
  return {
    outcome: readChoice(reader, OUTCOMES),
    first: reader.varint(),
    time: reader.varint(),
    position: reader.varint(),
    placementVersion: reader.varint(),
    frameBytes: reader.varint() || undefined,
    refusals: reader.done ? NO_BYTES : reader.rest(),
  };
}

function finishPage(out: ByteWriter, page: Page): Uint8Array {
  const { aux, latest } = page;
  out.u8((page.more ? 1 : 0) | (page.backward ? 2 : 0) | (aux ? 4 : 0) | (latest ? 8 : 0) | (page.hasTenants ? 16 : 0));
  for (const value of [page.cursor, page.position, page.count]) out.varint(value);
  if (aux) out.blob(aux);
  if (latest) {
    out.varint(latest.floor);
    out.varint(latest.seqs.length);
    for (const seq of latest.seqs) out.varint(seq);
  }
  const whole = prefixed(out.bytes.subarray(messageStart, out.length), page.records);
  if (whole !== undefined) return whole;
  writeLast(out, page.records);
  return finish(out);
}

function readPage(reader: ByteReader): Page {
  const flags = reader.u8();
  return {
    more: (flags & 1) !== 0,
    backward: (flags & 2) !== 0,
    hasTenants: flags & 16 ? true : undefined,
    cursor: reader.varint(),
    position: reader.varint(),
    count: reader.varint(),
    aux: flags & 4 ? reader.blob() : undefined,
    latest: flags & 8 ? readLatest(reader) : undefined,
    records: reader.rest(),
  };
}

function readLatest(reader: ByteReader): Page["latest"] {
  const floor = reader.varint();
  const seqs: number[] = [];
  for (let left = reader.count(); left > 0; left--) seqs.push(reader.varint());
  return { floor, seqs };
}
