/** The rules for creating, appending and closing. Each loads the state, decides, and retries if the state changed. */
import { LEAP_MS } from "../../../packages/vlog/contract.ts";
import { type ErrorCode, invalid, WeftlogError } from "../../../packages/wire/errors.ts";
import { isRenewalDue, type StreamSettings } from "../../../packages/wire/stream-marks.ts";
import type { BodySlice } from "./body-codec.ts";
import { offsetOf } from "./offsets.ts";
import { essenceOf, type StreamAppend, type StreamProducer } from "./parse-request.ts";
import {
  hasExpired,
  isOutdated,
  type ProducerNumbers,
  producerTag,
  type StreamChange,
  type StreamHandle,
  type StreamState,
} from "./stream-handle.ts";

/** A retry means that another writer succeeded, so only very heavy contention reaches this limit. */
const MAX_TRIES = 64;

export type ProtocolHeaders = Record<string, string | number>;

export interface WriteReply {
  status: number;
  headers: ProtocolHeaders;
}

export interface AppendBody {
  isEmpty: boolean;
  /** Parses the body. It is called late, because a conflict with the stream is reported ahead of a malformed body. */
  slices(): Promise<BodySlice[]>;
}

/** An error whose reply carries headers of the protocol. */
export class StreamError extends WeftlogError {
  readonly headers: ProtocolHeaders;

  constructor(code: ErrorCode, message: string, headers: ProtocolHeaders) {
    super(code, message);
    this.headers = headers;
  }
}

export function endHeaders(tail: number, isClosed: boolean): ProtocolHeaders {
  return { "Stream-Next-Offset": offsetOf(tail), ...(isClosed && { "Stream-Closed": "true" }) };
}

export function createStream(
  stream: StreamHandle,
  settings: StreamSettings,
  change: StreamChange,
): Promise<WriteReply> {
  const closes = "closed" in change.marks;
  const replyOf = (status: number, { contentType }: StreamSettings, tail: number): WriteReply => ({
    status,
    headers: { "Content-Type": contentType, ...endHeaders(tail, closes) },
  });
  return retryIfOutdated(stream, async () => {
    const state = await stream.find();
    if (state !== undefined && !hasExpired(state)) {
      checkSameStream(state, settings, closes);
      return replyOf(200, state.settings, await stream.tail(state));
    }
    if (state !== undefined) await deleteExpired(stream, state);
    return replyOf(201, settings, await createBooksAndBegin(stream, settings, change));
  });
}

export function appendToStream(stream: StreamHandle, write: StreamAppend, body: AppendBody): Promise<WriteReply> {
  const { producer, closes } = write;
  if (body.isEmpty && !closes) throw invalid("body", "must not be empty, unless Stream-Closed is true");
  if (!body.isEmpty && write.contentType === undefined) {
    throw invalid("Content-Type", "must be given with a body, as a media type");
  }
  return retryIfOutdated(stream, async () => {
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
  });
}

/** Deletes an expired stream, unless it has been renewed or recreated since its state was loaded. */
export async function deleteExpired(stream: StreamHandle, { position }: StreamState): Promise<void> {
  const { service } = stream.options;
  // As with retention, a jump of the clock must not delete data. A jump since this process started is detected here,
  // and an earlier one shows as `retentionPaused`.
  const hasLeapt = Date.now() - (performance.timeOrigin + performance.now()) > LEAP_MS;
  const { log } = await stream.call("tenant.get", {});
  const { logs } = (await service.call(service.ownToken, { name: "log.list", params: {} })).result;
  if (hasLeapt || logs.some(({ name, retentionPaused }) => name === log && retentionPaused)) {
    throw new WeftlogError("unavailable", "the server's clock has leapt, so no stream is deleted as expired");
  }
  await stream.deleteUnlessAfter(position);
}

async function retryIfOutdated(stream: StreamHandle, attempt: () => Promise<WriteReply>): Promise<WriteReply> {
  for (let tries = 0; tries < MAX_TRIES; tries++) {
    try {
      return await attempt();
    } catch (error) {
      if (!isOutdated(error)) throw error;
    }
  }
  throw new WeftlogError("unavailable", `stream ${JSON.stringify(stream.path)} keeps changing; try again`);
}

/** Creates both books with no retention, overriding the tenant's, because a stream has its own expiry. */
async function createBooksAndBegin(
  stream: StreamHandle,
  settings: StreamSettings,
  change: StreamChange,
): Promise<number> {
  const { path: book, marksBook } = stream;
  const { created, last, floor } = await stream.call("book.create", { book, retention: {} });
  // Records without marks mean a plain book. Reading its tail again rules out a stream created and deleted meanwhile.
  if (
    last > 0 &&
    (await stream.find()) === undefined &&
    (await stream.tail({ start: 0, position: stream.position })) === last
  ) {
    throw conflict(`${JSON.stringify(book)} is a book with records, and not a stream`);
  }
  try {
    await stream.call("book.create", { book: marksBook, retention: {} });
    return await stream.begin(settings, change);
  } catch (error) {
    // Remove the books that were just created, unless someone else has written to them.
    if (created && !isOutdated(error)) await stream.deleteUnlessAfter(floor).catch(() => {});
    throw error;
  }
}

/** A repeated PUT succeeds only if it asks for the stream as it is. */
function checkSameStream({ settings, isClosed }: StreamState, asked: StreamSettings, closes: boolean): void {
  checkType(settings.contentType, asked.contentType);
  if (settings.ttlSeconds !== asked.ttlSeconds || settings.expiresAt !== asked.expiresAt) {
    throw conflict("the stream exists with another expiry");
  }
  if (isClosed !== closes) throw conflict(`the stream exists and is ${isClosed ? "closed" : "open"}`);
}

function checkType(own: string, given: string, producer?: StreamProducer): void {
  if (essenceOf(own) === essenceOf(given)) return;
  throw conflict(`the stream's content type is ${own}, and not ${given}`, producer);
}

/** A 409. The reference producer takes it for a gap and resends for ever, unless the expected seq is its own. */
function conflict(message: string, producer?: StreamProducer, headers: ProtocolHeaders = {}): StreamError {
  const numbers = producer && { "Producer-Expected-Seq": producer.seq, "Producer-Received-Seq": producer.seq };
  return new StreamError("condition_failed", message, { ...headers, ...numbers });
}

/** Answers a write to a closed stream. Closing it again succeeds, and so does a repeat of the append that closed it. */
async function answerClosed(
  stream: StreamHandle,
  state: StreamState,
  producer: StreamProducer | undefined,
  body: AppendBody,
): Promise<WriteReply> {
  const { closedAt } = state;
  const isSame = producer ? closedAt?.epoch === producer.epoch && closedAt.seq === producer.seq : body.isEmpty;
  if (isSame) return unchanged(stream, state);
  if (producer !== undefined) checkEpoch(state, producer);
  throw conflict("the stream is closed", producer, endHeaders(await stream.tail(state), true));
}

async function unchanged(stream: StreamHandle, state: StreamState): Promise<WriteReply> {
  const headers = { ...endHeaders(await stream.tail(state), state.isClosed), ...producerHeaders(state.producer) };
  return { status: 204, headers };
}

function checkEpoch({ producer: known }: StreamState, { epoch }: StreamProducer): void {
  if (known === undefined || epoch >= known.epoch) return;
  const message = `the producer's epoch ${epoch} has been replaced by ${known.epoch}`;
  throw new StreamError("forbidden", message, { "Producer-Epoch": known.epoch });
}

/** Whether this append was already written. Throws if it is neither a repeat nor the producer's next append. */
function isRepeat(state: StreamState, producer: StreamProducer): boolean {
  const { producer: known } = state;
  const { epoch, seq } = producer;
  checkEpoch(state, producer);
  if (known !== undefined && epoch > known.epoch && seq > 0) throw invalid("Producer-Seq", "must be 0 in a new epoch");
  const next = known?.epoch === epoch ? known.seq + 1 : 0;
  if (seq <= next) return seq < next;
  const headers = { "Producer-Expected-Seq": next, "Producer-Received-Seq": seq };
  throw conflict(`the producer's next number is ${next}, and not ${seq}`, undefined, headers);
}

function marksOf(state: StreamState, { producer, writerSeq, closes }: StreamAppend): StreamChange["marks"] {
  // Node decodes headers as Latin-1, so this compares bytes, as the protocol requires.
  if (writerSeq !== undefined && state.writerSeq !== undefined && writerSeq <= state.writerSeq) {
    throw conflict(`Stream-Seq must sort after ${JSON.stringify(state.writerSeq)}`, producer);
  }
  const by = producer && producerTag(producer.id);
  const marks: StreamChange["marks"] = {};
  if (producer && by) marks[by] = { epoch: producer.epoch, seq: producer.seq };
  if (writerSeq !== undefined) marks.seq = { seq: writerSeq };
  if (closes) marks.closed = { by };
  if (isRenewalDue(state)) marks.used = {};
  return marks;
}

function producerHeaders(numbers: ProducerNumbers | undefined): ProtocolHeaders {
  return numbers === undefined ? {} : { "Producer-Epoch": numbers.epoch, "Producer-Seq": numbers.seq };
}
