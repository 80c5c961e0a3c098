/** Creating, appending and closing. Each looks at the stream, decides, and starts again if the stream changed meanwhile. */
import { type ErrorCode, invalid, WeftlogError } from "../../../packages/wire/errors.ts";
import { recordsOf } from "./messages.ts";
import { offsetOf } from "./offsets.ts";
import { essenceOf, type Producer, type Settings, type Write } from "./requests.ts";
import { type Change, expiryOf, isOutdated, isRenewalDue, producerTag, type State, type Stream } from "./stream.ts";

/** Each lost race is another writer's success, so only a storm of them uses these up. */
const MOST_TRIES = 64;

export type Headers = Record<string, string | number>;

export interface Outcome {
  status: number;
  headers: Headers;
}

/** A refusal for which the protocol has headers. */
export class Refusal extends WeftlogError {
  readonly headers: Headers;

  constructor(code: ErrorCode, message: string, headers: Headers = {}) {
    super(code, message);
    this.headers = headers;
  }
}

export function endHeaders(tail: number, isClosed: boolean): Headers {
  return { "Stream-Next-Offset": offsetOf(tail), ...(isClosed && { "Stream-Closed": "true" }) };
}

export function create(stream: Stream, settings: Settings, body: Uint8Array, closes: boolean): Promise<Outcome> {
  const change: Change = { records: recordsOf(settings.contentType, body), marks: closes ? { closed: {} } : {} };
  return untilDecided(async () => {
    const state = await stream.find();
    if (state !== undefined && Date.now() < expiryOf(state)) return confirm(stream, state, settings, closes);
    if (state !== undefined) await stream.expire(state);
    const tail = await beginInBooks(stream, settings, change);
    return { status: 201, headers: { "Content-Type": settings.contentType, ...endHeaders(tail, closes) } };
  }, stream);
}

export function append(stream: Stream, write: Write, body: Uint8Array): Promise<Outcome> {
  const { producer, closes } = write;
  if (body.length === 0 && !closes) throw invalid("body", "must not be empty, unless Stream-Closed is true");
  if (body.length > 0 && write.contentType === undefined) throw invalid("Content-Type", "is needed with a body");
  return untilDecided(async () => {
    const state = await stream.get({ producerId: producer?.id });
    if (state.isClosed) return answerClosed(stream, state, producer, body);
    if (body.length > 0) checkType(state.settings.contentType, write.contentType!);
    if (producer !== undefined && isRepeat(state, producer)) return unchanged(stream, state);
    const change = changeOf(state, write, body);
    const last = await stream.change(state, change);
    const tail = body.length > 0 ? last : await stream.tail({ ...state, position: last });
    const status = producer !== undefined && body.length > 0 ? 200 : 204;
    return { status, headers: { ...endHeaders(tail, closes), ...producerHeaders(producer) } };
  }, stream);
}

async function untilDecided(attempt: () => Promise<Outcome>, stream: Stream): Promise<Outcome> {
  for (let tries = 0; tries < MOST_TRIES; tries++) {
    try {
      return await attempt();
    } catch (error) {
      // The log's own refusals name a book. Ours are final.
      if (!isOutdated(error) || (error as WeftlogError).details.book === undefined) throw error;
    }
  }
  throw new WeftlogError("unavailable", `stream ${JSON.stringify(stream.path)} keeps changing; try again`);
}

/** The books do not inherit the tenant's retention, since a stream has its own expiry. */
async function beginInBooks(stream: Stream, settings: Settings, change: Change): Promise<number> {
  const { data, marks, path } = stream;
  const { created, last, floor } = await data.create({ retention: {} });
  // The second look at the book tells a plain one from a stream that came and went.
  if (last > 0 && (await stream.find()) === undefined && (await data.get()).last === last) {
    throw new Refusal("condition_failed", `${JSON.stringify(path)} is a book with records, and not a stream`);
  }
  try {
    await marks.create({ retention: {} });
    return await stream.begin(settings, change);
  } catch (error) {
    // A refusal leaves no books behind, unless someone else has written to them.
    if (created && !isOutdated(error)) await data.delete({ unlessAfter: floor }).catch(() => {});
    throw error;
  }
}

async function confirm(stream: Stream, state: State, asked: Settings, closes: boolean): Promise<Outcome> {
  const { contentType, ttlSeconds, expiresAt } = state.settings;
  checkType(contentType, asked.contentType);
  if (ttlSeconds !== asked.ttlSeconds || expiresAt !== asked.expiresAt) {
    throw new Refusal("condition_failed", "the stream exists with another expiry");
  }
  if (state.isClosed !== closes) {
    throw new Refusal("condition_failed", `the stream exists and is ${state.isClosed ? "closed" : "open"}`);
  }
  return { status: 200, headers: { "Content-Type": contentType, ...endHeaders(await stream.tail(state), closes) } };
}

function checkType(own: string, given: string): void {
  if (essenceOf(own) !== essenceOf(given)) {
    throw new Refusal("condition_failed", `the stream's content type is ${own}, and not ${given}`);
  }
}

/** Closing again is harmless, and so is a repeat of the very append that closed it. */
async function answerClosed(
  stream: Stream,
  state: State,
  producer: Producer | undefined,
  body: Uint8Array,
): Promise<Outcome> {
  const { closedAt } = state;
  const isSame = producer ? closedAt?.epoch === producer.epoch && closedAt.seq === producer.seq : body.length === 0;
  if (isSame) return unchanged(stream, state);
  if (producer !== undefined) checkEpoch(state, producer);
  throw new Refusal("condition_failed", "the stream is closed", endHeaders(await stream.tail(state), true));
}

async function unchanged(stream: Stream, state: State): Promise<Outcome> {
  const headers = { ...endHeaders(await stream.tail(state), state.isClosed), ...producerHeaders(state.producer) };
  return { status: 204, headers };
}

function checkEpoch({ producer: known }: State, { epoch }: Producer): void {
  if (known === undefined || epoch >= known.epoch) return;
  const message = `the producer's epoch ${epoch} has been replaced by ${known.epoch}`;
  throw new Refusal("forbidden", message, { "Producer-Epoch": known.epoch });
}

/** Throws unless it is a repeat or the producer's next append. */
function isRepeat(state: State, producer: Producer): boolean {
  const { producer: known } = state;
  const { epoch, seq } = producer;
  checkEpoch(state, producer);
  if (known !== undefined && epoch > known.epoch && seq > 0) throw invalid("Producer-Seq", "must be 0 in a new epoch");
  const next = known?.epoch === epoch ? known.seq + 1 : 0;
  if (seq <= next) return seq < next;
  const headers = { "Producer-Expected-Seq": next, "Producer-Received-Seq": seq };
  throw new Refusal("condition_failed", `the producer's next number is ${next}, and not ${seq}`, headers);
}

function changeOf(state: State, { producer, writerSeq, closes }: Write, body: Uint8Array): Change {
  // Node gives a header's bytes as Latin-1, so this compares bytes.
  if (writerSeq !== undefined && state.writerSeq !== undefined && writerSeq <= state.writerSeq) {
    throw new Refusal("condition_failed", `Stream-Seq must sort after ${JSON.stringify(state.writerSeq)}`);
  }
  const records = recordsOf(state.settings.contentType, body);
  if (body.length > 0 && records.length === 0) throw invalid("body", "must not be an empty array");
  const by = producer && producerTag(producer.id);
  const marks: Change["marks"] = {};
  if (producer !== undefined) marks[by!] = { epoch: producer.epoch, seq: producer.seq };
  if (writerSeq !== undefined) marks.seq = { seq: writerSeq };
  if (closes) marks.closed = { by };
  if (isRenewalDue(state)) marks.used = {};
  return { records, marks };
}

function producerHeaders(place: Pick<Producer, "epoch" | "seq"> | undefined): Headers {
  return place === undefined ? {} : { "Producer-Epoch": place.epoch, "Producer-Seq": place.seq };
}
