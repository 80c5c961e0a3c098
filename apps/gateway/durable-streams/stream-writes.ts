/** Creating, appending and closing. Each looks at the stream, decides, and starts again if the stream changed meanwhile. */
import { LEAP_MS } from "../../../packages/vlog/index/log-index.ts";
import { type ErrorCode, invalid, WeftlogError } from "../../../packages/wire/errors.ts";
import { expiryOf, isRenewalDue, type Settings } from "../../../packages/wire/stream-marks.ts";
import type { BodySlice } from "./body-codec.ts";
import { offsetOf } from "./offsets.ts";
import { essenceOf, type StreamProducer, type StreamAppend } from "./parse-request.ts";
import { type StreamChange, isOutdated, producerTag, type StreamState, type StreamHandle } from "./stream-handle.ts";

/** Each lost race is another writer's success, so only a storm of them uses these up. */
const MAX_TRIES = 64;

export type ProtocolHeaders = Record<string, string | number>;

export interface StreamWriteReply {
  status: number;
  headers: ProtocolHeaders;
}

export interface AppendBody {
  isEmpty: boolean;
  /** Asked for late, since a conflict with the stream is told before a fault in the body. */
  slices(): Promise<BodySlice[]>;
}

/** A refusal for which the protocol has headers. */
export class StreamProtocolError extends WeftlogError {
  readonly headers: ProtocolHeaders;

  constructor(code: ErrorCode, message: string, headers: ProtocolHeaders = {}) {
    super(code, message);
    this.headers = headers;
  }
}

export function endHeaders(tail: number, isClosed: boolean): ProtocolHeaders {
  return { "Stream-Next-Offset": offsetOf(tail), ...(isClosed && { "Stream-Closed": "true" }) };
}

export function createStream(
  stream: StreamHandle,
  settings: Settings,
  slices: BodySlice[],
  closes: boolean,
): Promise<StreamWriteReply> {
  const change: StreamChange = { slices, marks: closes ? { closed: {} } : {} };
  return retryIfOutdated(async () => {
    const state = await stream.find();
    if (state !== undefined && Date.now() < expiryOf(state)) return confirmExisting(stream, state, settings, closes);
    if (state !== undefined) await deleteExpired(stream, state);
    const tail = await createBooksAndBegin(stream, settings, change);
    return { status: 201, headers: { "Content-Type": settings.contentType, ...endHeaders(tail, closes) } };
  }, stream);
}

export function appendToStream(stream: StreamHandle, write: StreamAppend, body: AppendBody): Promise<StreamWriteReply> {
  const { producer, closes } = write;
  if (body.isEmpty && !closes) throw invalid("body", "must not be empty, unless Stream-Closed is true");
  if (!body.isEmpty && write.contentType === undefined) {
    throw invalid("Content-Type", "must be given with a body, as a media type");
  }
  return retryIfOutdated(async () => {
    const state = await stream.get({ producerId: producer?.id });
    if (state.isClosed) return answerClosed(stream, state, producer, body);
    if (!body.isEmpty) checkType(state.settings.contentType, write.contentType!, producer);
    if (producer !== undefined && isRepeat(state, producer)) return unchanged(stream, state);
    const marks = marksOf(state, write);
    const slices = await body.slices();
    if (!body.isEmpty && slices.length === 0) throw invalid("body", "must not be an empty array");
    const last = await stream.change(state, { slices, marks });
    const tail = body.isEmpty ? await stream.tail({ ...state, position: last }) : last;
    const status = producer !== undefined && !body.isEmpty ? 200 : 204;
    return { status, headers: { ...endHeaders(tail, closes), ...producerHeaders(producer) } };
  }, stream);
}

/** Deletes it, unless it was renewed or made anew since it was looked at. */
export async function deleteExpired(stream: StreamHandle, { position }: StreamState): Promise<void> {
  const { service } = stream.options;
  // As with retention, a leap of the clock deletes nothing. The log notices one that came before this process.
  const hasLeapt = Date.now() - (performance.timeOrigin + performance.now()) > LEAP_MS;
  const { log } = await stream.call("tenant.get", {});
  const { logs } = (await service.call(service.ownToken, { name: "log.list", params: {} })).result;
  if (hasLeapt || logs.some(({ name, retentionPaused }) => name === log && retentionPaused)) {
    throw new WeftlogError("unavailable", "the server's clock has leapt, so no stream is deleted as expired");
  }
  await stream.deleteUnlessAfter(position);
}

async function retryIfOutdated(
  attempt: () => Promise<StreamWriteReply>,
  stream: StreamHandle,
): Promise<StreamWriteReply> {
  for (let tries = 0; tries < MAX_TRIES; tries++) {
    try {
      return await attempt();
    } catch (error) {
      if (!isOutdated(error)) throw error;
    }
  }
  throw new WeftlogError("unavailable", `stream ${JSON.stringify(stream.path)} keeps changing; try again`);
}

/** The books do not inherit the tenant's retention, since a stream has its own expiry. */
async function createBooksAndBegin(stream: StreamHandle, settings: Settings, change: StreamChange): Promise<number> {
  const { path: book, marksBook } = stream;
  const { created, last, floor } = await stream.call("book.create", { book, retention: {} });
  // The second look at the book tells a plain one from a stream that came and went.
  if (
    last > 0 &&
    (await stream.find()) === undefined &&
    (await stream.tail({ start: 0, position: stream.position })) === last
  ) {
    throw new StreamProtocolError(
      "condition_failed",
      `${JSON.stringify(book)} is a book with records, and not a stream`,
    );
  }
  try {
    await stream.call("book.create", { book: marksBook, retention: {} });
    return await stream.begin(settings, change);
  } catch (error) {
    // A refusal leaves no books behind, unless someone else has written to them.
    if (created && !isOutdated(error)) await stream.deleteUnlessAfter(floor).catch(() => {});
    throw error;
  }
}

async function confirmExisting(
  stream: StreamHandle,
  state: StreamState,
  asked: Settings,
  closes: boolean,
): Promise<StreamWriteReply> {
  const { contentType, ttlSeconds, expiresAt } = state.settings;
  checkType(contentType, asked.contentType);
  if (ttlSeconds !== asked.ttlSeconds || expiresAt !== asked.expiresAt) {
    throw new StreamProtocolError("condition_failed", "the stream exists with another expiry");
  }
  if (state.isClosed !== closes) {
    throw new StreamProtocolError("condition_failed", `the stream exists and is ${state.isClosed ? "closed" : "open"}`);
  }
  return { status: 200, headers: { "Content-Type": contentType, ...endHeaders(await stream.tail(state), closes) } };
}

function checkType(own: string, given: string, producer?: StreamProducer): void {
  if (essenceOf(own) !== essenceOf(given)) {
    throw conflict(`the stream's content type is ${own}, and not ${given}`, producer);
  }
}

/** The protocol's own producer takes any 409 for a gap, and sends again without end, unless its own number is expected. */
function conflict(
  message: string,
  producer: StreamProducer | undefined,
  headers: ProtocolHeaders = {},
): StreamProtocolError {
  const numbers = producer && { "Producer-Expected-Seq": producer.seq, "Producer-Received-Seq": producer.seq };
  return new StreamProtocolError("condition_failed", message, { ...headers, ...numbers });
}

/** Closing again is harmless, and so is a repeat of the very append that closed it. */
async function answerClosed(
  stream: StreamHandle,
  state: StreamState,
  producer: StreamProducer | undefined,
  body: AppendBody,
): Promise<StreamWriteReply> {
  const { closedAt } = state;
  const isSame = producer ? closedAt?.epoch === producer.epoch && closedAt.seq === producer.seq : body.isEmpty;
  if (isSame) return unchanged(stream, state);
  if (producer !== undefined) checkEpoch(state, producer);
  throw conflict("the stream is closed", producer, endHeaders(await stream.tail(state), true));
}

async function unchanged(stream: StreamHandle, state: StreamState): Promise<StreamWriteReply> {
  const headers = { ...endHeaders(await stream.tail(state), state.isClosed), ...producerHeaders(state.producer) };
  return { status: 204, headers };
}

function checkEpoch({ producer: known }: StreamState, { epoch }: StreamProducer): void {
  if (known === undefined || epoch >= known.epoch) return;
  const message = `the producer's epoch ${epoch} has been replaced by ${known.epoch}`;
  throw new StreamProtocolError("forbidden", message, { "Producer-Epoch": known.epoch });
}

/** Throws unless it is a repeat or the producer's next append. */
function isRepeat(state: StreamState, producer: StreamProducer): boolean {
  const { producer: known } = state;
  const { epoch, seq } = producer;
  checkEpoch(state, producer);
  if (known !== undefined && epoch > known.epoch && seq > 0) throw invalid("Producer-Seq", "must be 0 in a new epoch");
  const next = known?.epoch === epoch ? known.seq + 1 : 0;
  if (seq <= next) return seq < next;
  const headers = { "Producer-Expected-Seq": next, "Producer-Received-Seq": seq };
  throw new StreamProtocolError("condition_failed", `the producer's next number is ${next}, and not ${seq}`, headers);
}

function marksOf(state: StreamState, { producer, writerSeq, closes }: StreamAppend): StreamChange["marks"] {
  // Node gives a header's bytes as Latin-1, so this compares bytes.
  if (writerSeq !== undefined && state.writerSeq !== undefined && writerSeq <= state.writerSeq) {
    throw conflict(`Stream-Seq must sort after ${JSON.stringify(state.writerSeq)}`, producer);
  }
  const by = producer && producerTag(producer.id);
  const marks: StreamChange["marks"] = {};
  if (producer !== undefined) marks[by!] = { epoch: producer.epoch, seq: producer.seq };
  if (writerSeq !== undefined) marks.seq = { seq: writerSeq };
  if (closes) marks.closed = { by };
  if (isRenewalDue(state)) marks.used = {};
  return marks;
}

function producerHeaders(numbers: Pick<StreamProducer, "epoch" | "seq"> | undefined): ProtocolHeaders {
  return numbers === undefined ? {} : { "Producer-Epoch": numbers.epoch, "Producer-Seq": numbers.seq };
}
