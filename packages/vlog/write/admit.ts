import type { BatchPart } from "../../log/batch.ts";
import { ByteWriter, malformed, NO_BYTES, textOf } from "../../wire/bytes.ts";
import { type Problem, tooLarge, WeftlogError } from "../../wire/errors.ts";
import {
  type FrameSections,
  openFrame,
  type Overdraft,
  OVERDRAFTS,
  tooManyConditions,
  tooManyTags,
} from "../../wire/frame.ts";
import { hiddenBookHas } from "../../wire/hidden-books.ts";
import { MAX_APPEND_RECORDS, MAX_APPEND_TAGS, MAX_CONDITIONS, MAX_FRAME_CONDITIONS } from "../../wire/limits.ts";
import { checkNameBytes, REWIND_TAG } from "../../wire/names.ts";
import { hashBytes } from "../../wire/partition.ts";
import { type RecordLabels, RecordView } from "../../wire/record.ts";
import { type AppendRefusal, withoutDetails } from "../../wire/refusals.ts";
import type { FrameNumber } from "../../wire/requests.ts";
import { onlyTags, type Rights } from "../../wire/rights.ts";
import {
  type AppendNotes,
  APPENDS,
  auditedHeader,
  HAS_KEY,
  HAS_TAGS,
  ONE_HOLE,
  wrapHeader,
} from "../index/frame-header.ts";

const MAX_FRAME_BOOKS = MAX_APPEND_RECORDS + MAX_FRAME_CONDITIONS;
/** A frame with more invalid book names is refused whole, since each costs an exception. The SDK sends none. */
const MAX_BAD_NAMES = 64;
/** A frame's stubs carry this many different problems in full. Further ones carry only their code. */
const MAX_STUB_PROBLEMS = 256;
/** Each takes a note in the header, which may be far larger than its record. */
const MAX_REWINDS = 1024;
const SLICE_BYTES = 64 * 1024;
/** An invalid record counts as this many more bytes of a slice, since its exception takes time too. */
const FAULT_BYTES = 1024;
const REWIND_END = REWIND_TAG.charCodeAt(REWIND_TAG.length - 1);
const LACKS_TAG = onlyTags("write a record that carries none of them");

/** Who sends a frame, and what they may do. */
export interface FrameSender {
  tenant: number;
  producer?: (FrameNumber & { digest?: Uint8Array }) | undefined;
  /** Returns the reason if a book may not be used in this way. Absent if the sender may use every book. */
  forbids?: ((book: string, use: BookUse) => Problem | undefined) | undefined;
  /** For the tags that it is limited to, and its name in the audit trail. `forbids` has the rest. */
  rights?: Rights | undefined;
  /** Appends that are refused already, by their index. */
  refusals?: ReadonlyMap<number, Problem> | undefined;
  /** What `checkRecords` found, if the frame has been through it. */
  faults?: RecordFaults | undefined;
  /** The records come from an export, which may be older than the limit on an append's tags. */
  isImport?: boolean | undefined;
}

/** `lead` is the book of an append's first record, which decides the append's shard. */
export type BookUse = "append" | "lead" | "condition";

/** The problems of a frame's invalid records, by each record's offset in the frame. */
export type RecordFaults = ReadonlyMap<number, Problem>;

export interface Admitted extends BatchPart {
  appends: number;
  /** The appends that the gateway itself refuses. They are in the header as stubs, and in the body as holes. */
  stubs: AppendRefusal[];
  /** How many records those have. Each is a hole of one byte. */
  holes: number;
  /** The appends that ask for an overdraft. Only the gateway's quotas use this, so it is not in the header. */
  overdrafts?: Map<number, Overdraft> | undefined;
}

const content = new ByteWriter(4096);
const record = new RecordView();
/** Where each book's name starts and ends in the frame, in pairs. */
const nameOffsets = new Uint32Array(2 * MAX_FRAME_BOOKS);

/** Validates every byte of a client's frame, and derives its header. Throws if the frame as a whole is invalid. */
export function admit(frame: Uint8Array, sender: FrameSender): Admitted {
  const { stackTraceLimit } = Error;
  try {
    return new Admission(frame, sender).run();
  } finally {
    if (Error.stackTraceLimit !== stackTraceLimit) Error.stackTraceLimit = stackTraceLimit;
  }
}

/** Validates a large frame's records in slices. Pass the result to `admit` as `faults`, and it skips that work. */
export function* checkRecords(frame: Uint8Array): Generator<void, RecordFaults> {
  const { records, body } = openFrame(frame);
  const faults = new Map<number, Problem>();
  for (let left = records, sliceBytes = 0; left > 0; left--) {
    const start = body.skip(body.varint());
    const fault = faultOf(frame, start, body.at);
    if (fault !== undefined) faults.set(start, fault);
    sliceBytes += body.at - start + (fault === undefined ? 0 : FAULT_BYTES);
    if (sliceBytes < SLICE_BYTES) continue;
    sliceBytes = 0;
    yield;
  }
  return faults;
}

/** Validates one record. If it is valid, the shared view `record` is left open on it. */
function faultOf(frame: Uint8Array, start: number, end: number): Problem | undefined {
  try {
    record.open(frame, start, end);
    record.check();
    return undefined;
  } catch (error) {
    return refusalOf(error);
  }
}

/** The book and labels of a frame's first record, which decide the shard of a frame that has no producer. */
export function leadOf(frame: Uint8Array): { book: string; labels: RecordLabels } {
  const { names, plan, body } = openFrame(frame);
  // A count of 0 announces an overdraft: its kind, and then the real count of records.
  if (plan.varint() === 0) {
    plan.u8();
    plan.varint();
  }
  for (let conditions = plan.varint(); conditions > 0; conditions--) {
    // Skips a condition's book, tag and seq.
    plan.varint();
    plan.blob();
    plan.varint();
  }
  for (let before = plan.varint(); before > 0; before--) names.blob();
  record.open(frame, body.skip(body.varint()), body.at);
  return { book: names.text(), labels: { key: record.key(), tags: record.tags() } };
}

class Admission {
  private readonly frame: Uint8Array;
  private readonly sender: FrameSender;
  private readonly sections: FrameSections;
  private badNames: Map<number, Problem> | undefined;
  private readonly stubs: AppendRefusal[] = [];
  /** The last book allowed for each use. Most records are for the same book as the one before, and skip the check. */
  private readonly lastAllowed: Record<BookUse, number> = { append: -1, lead: -1, condition: -1 };
  /** The body so far. It is only assembled from pieces once a stub has put holes in it. */
  private readonly pieces: Uint8Array[] = [];
  /** For each problem's JSON, the first append that has it. Later stubs refer to that append. */
  private firstStubs: Map<string, number> | undefined;
  private overdrafts: Map<number, Overdraft> | undefined;
  private notes: AppendNotes | undefined;
  /** The only tags that the sender may write under, if it is limited. */
  private readonly ownTags: readonly string[] | undefined;
  private holes: number = 0;
  private tags: number = 0;
  private conditions: number = 0;
  private pieceStart: number;
  /** The first problem of the current append. Parsing continues past it, to find where the next append starts. */
  private problem: Problem | undefined;

  constructor(frame: Uint8Array, sender: FrameSender) {
    this.frame = frame;
    this.sender = sender;
    this.ownTags = sender.rights?.grant.tags;
    this.sections = openFrame(frame);
    this.pieceStart = this.sections.body.at;
  }

  run(): Admitted {
    const { sender, sections, pieces, stubs } = this;
    content.length = 0;
    content.u8(APPENDS);
    writeProducer(sender.producer);
    this.admitNames();
    let records = 0;
    for (let append = 0; append < sections.appends; append++) records += this.admitAppend(append);
    if (records !== sections.records || !sections.names.done || !sections.plan.done || !sections.body.done) {
      throw malformed("a frame's counts do not match what it holds");
    }
    const slots = Math.max(records, 1);
    const rest = records === 0 ? ONE_HOLE : this.frame.subarray(this.pieceStart);
    const body = pieces.length === 0 ? rest : Buffer.concat([...pieces, rest]);
    const header = this.notes
      ? auditedHeader(sender.tenant, slots, this.notes, content.view())
      : wrapHeader(sender.tenant, slots, content.bytes, content.length);
    return { slots, header, body, appends: sections.appends, stubs, holes: this.holes, overdrafts: this.overdrafts };
  }

  private admitNames(): void {
    const { books, names } = this.sections;
    if (books > MAX_FRAME_BOOKS) throw tooLarge("frame", MAX_FRAME_BOOKS, "books");
    content.varint(books);
    for (let book = 0; book < books; book++) {
      const start = names.skip(names.varint());
      nameOffsets[2 * book] = start;
      nameOffsets[2 * book + 1] = names.at;
      try {
        checkNameBytes("book", "book", this.frame, start, names.at);
        content.blob(this.frame, start, names.at);
      } catch (error) {
        this.badNames ??= new Map();
        if (this.badNames.size === MAX_BAD_NAMES) throw error;
        this.badNames.set(book, refusalOf(error));
        content.u8(0);
      }
    }
  }

  private admitAppend(append: number): number {
    const { plan, body } = this.sections;
    const headerStart = content.length;
    const bodyStart = body.at;
    let records = plan.count();
    if (records === 0) {
      const overdraft = OVERDRAFTS[plan.u8()];
      if (overdraft === undefined) throw malformed("a frame asks for an unknown overdraft");
      (this.overdrafts ??= new Map()).set(append, overdraft);
      records = plan.count();
    }
    if (records === 0) throw malformed("a frame has an empty append");
    this.problem = this.sender.refusals?.get(append);
    content.varint(2 * records);
    this.admitConditions(plan.count());
    for (let index = 0; index < records; index++) this.admitRecord(append, index);
    if (this.problem === undefined) return records;
    content.length = headerStart;
    content.varint(2 * records + 1);
    this.writeStub(append, this.problem);
    // Thousands more refusals may follow, and most of an exception's cost is its stack. `admit` restores the limit.
    Error.stackTraceLimit = 0;
    this.pieces.push(this.frame.subarray(this.pieceStart, bodyStart), new Uint8Array(records));
    this.pieceStart = body.at;
    this.holes += records;
    return records;
  }

  private writeStub(append: number, given: Problem): void {
    const firstStubs = (this.firstStubs ??= new Map());
    const isWhole = firstStubs.size < MAX_STUB_PROBLEMS || firstStubs.has(JSON.stringify(given));
    const problem = isWhole ? given : withoutDetails(given.code);
    const json = JSON.stringify(problem);
    content.text(firstStubs.has(json) ? String(firstStubs.get(json)) : json);
    if (!firstStubs.has(json)) firstStubs.set(json, append);
    this.stubs.push({ append, problem });
  }

  private admitConditions(count: number): void {
    const { plan } = this.sections;
    if ((this.conditions += count) > MAX_FRAME_CONDITIONS) throw tooManyConditions();
    if (count > MAX_CONDITIONS) this.problem ??= tooLarge("unless", MAX_CONDITIONS, "conditions").toProblem();
    content.varint(count);
    for (let left = count; left > 0; left--) {
      const start = plan.at;
      this.useBook(plan.varint(), "condition");
      const tagStart = plan.skip(plan.varint());
      try {
        if (plan.at > tagStart && !this.problem) checkNameBytes("label", "unless.tag", this.frame, tagStart, plan.at);
      } catch (error) {
        this.problem = refusalOf(error);
      }
      if (this.ownTags !== undefined)
        this.problem ??= this.sender.rights!.refusalOfTag(textOf(this.frame, tagStart, plan.at) || undefined);
      plan.varint();
      content.raw(this.frame, start, plan.at);
    }
  }

  private admitRecord(append: number, index: number): void {
    const { frame } = this;
    const { plan, body } = this.sections;
    const book = plan.varint();
    this.useBook(book, "append");
    if (index === 0) this.useBook(book, "lead");
    const start = body.skip(body.varint());
    if (this.problem !== undefined) return;
    const { faults } = this.sender;
    this.problem = faults === undefined ? faultOf(frame, start, body.at) : faults.get(start);
    if (this.problem !== undefined) return;
    if (faults !== undefined) record.open(frame, start, body.at);
    if (this.ownTags !== undefined && ownTagAmong(record.tags(), this.ownTags) === undefined) {
      this.problem = LACKS_TAG;
      return;
    }
    if ((this.tags += record.tagCount) > MAX_APPEND_TAGS && !this.sender.isImport) throw tooManyTags();
    content.varint(book);
    content.varint(4 * (body.at - start) + (record.keyStart < 0 ? 0 : HAS_KEY) + (record.tagCount > 0 ? HAS_TAGS : 0));
    if (record.keyStart >= 0) content.u32(hashBytes(frame, record.keyStart, record.keyEnd));
    if (record.tagCount === 0) return;
    content.blob(frame, record.tagsStart, record.tagsEnd);
    // A rewind's tag is its record's last. One byte rules out most records without decoding anything.
    if (frame[record.tagsEnd - 1] === REWIND_END) this.noteIfRewind(append, book);
  }

  private noteIfRewind(append: number, book: number): void {
    const { rights } = this.sender;
    const start = record.tagsEnd - REWIND_TAG.length;
    if (rights === undefined || this.frame[start - 1] !== REWIND_TAG.length) return;
    if (textOf(this.frame, start, record.tagsEnd) !== REWIND_TAG || this.notes?.at(-1)?.[0] === append) return;
    const target = this.nameOf(book);
    if (!hiddenBookHas(target, "takesRewinds")) return;
    if ((this.notes ??= []).length === MAX_REWINDS) throw tooLarge("frame", MAX_REWINDS, "rewinds");
    const data = textOf(this.frame, record.dataStart, record.binary ? record.dataStart : record.end);
    const cursor = /"cursor":(\d{1,16})/.exec(data)?.[1];
    const details = cursor === undefined ? undefined : { cursor: Number(cursor) };
    this.notes.push([append, { action: "group.rewind", actor: rights.actor, target, details }]);
  }

  private nameOf(book: number): string {
    return textOf(this.frame, nameOffsets[2 * book], nameOffsets[2 * book + 1]);
  }

  private useBook(book: number, use: BookUse): void {
    if (book >= this.sections.books) throw malformed("a frame refers to a book that it does not name");
    this.problem ??= this.badNames?.get(book);
    const { forbids } = this.sender;
    if (forbids === undefined || this.problem !== undefined || this.lastAllowed[use] === book) return;
    this.problem = forbids(this.nameOf(book), use);
    if (this.problem === undefined) this.lastAllowed[use] = book;
  }
}

export function ownTagAmong(tags: readonly string[] | undefined, own: readonly string[]): string | undefined {
  return tags?.find((tag) => own.includes(tag));
}

function writeProducer(producer: FrameSender["producer"]): void {
  const id = producer?.id ?? NO_BYTES;
  const unanswered = producer?.unanswered;
  content.varint(id.length + (unanswered === undefined ? 0 : 1));
  content.raw(id);
  if (unanswered !== undefined) content.u8(unanswered);
  content.varint(producer?.number ?? 0);
  content.blob(producer?.digest ?? NO_BYTES);
}

function refusalOf(error: unknown): Problem {
  if (error instanceof WeftlogError) return error.toProblem();
  throw error;
}
