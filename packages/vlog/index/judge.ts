/** Judges a frame of appends: first its producer's number, then whether its books exist, then its conditions. */
import { shortList } from "../../primitives/short-list.ts";
import { NO_BYTES } from "../../wire/bytes.ts";
import type { Problem } from "../../wire/errors.ts";
import { PRODUCER_IDLE_MS } from "../../wire/limits.ts";
import { HIDDEN_MARK } from "../../wire/names.ts";
import { abridgeRefusals, packRefusals, RefusalWriter } from "../../wire/refusals.ts";
import type { Outcome } from "../../wire/requests.ts";
import { recordEvent } from "./audit.ts";
import { editTenant } from "./catalog-edits.ts";
import type { BookRow, Catalog, Origins, ProducerRow, TenantRow } from "./catalog.ts";
import { noteAppend } from "./deadlines.ts";
import type { FoldContext } from "./fold-context.ts";
import type { HeaderCondition, DecodedAppends } from "./frame-header.ts";
import { addOrigins } from "./imported-seqs.ts";
import { BEING_IMPORTED, noSuchTenant, overQuota, refusalOfWrites } from "./refusals.ts";
import { bytesOfKey, byteText, keyOfId, keyOfSeq, nameOfKey, SOME_TAG, streamKey, WHOLE_TENANT } from "./store/keys.ts";
import type { TagCount } from "./tag-counts.ts";
import { addUsage, countProducers, isProgressBook, quotaOf, useProducer } from "./usage.ts";

export interface Judgement {
  outcome: Outcome;
  first: number;
  time: number;
  /** The frame's refused appends, in the packed form of `wire/refusals.ts`. */
  refusals: Uint8Array;
}

/** A problem refuses the frame as a whole, and does not use up its producer's number. */
type FrameResult = Judgement | Problem;

/** A verdict that is kept for retries has this many bytes of its refusals' details, and then only their codes. */
const KEPT_DETAILS_BYTES = 32 * 1024;

const TOO_OLD: Problem = { code: "outcome_unknown", message: "the frame's number is older than the verdicts kept" };
const NOT_IMPORTING: Problem = { code: "invalid", message: "these records are not the next of an import under way" };
const MISMATCH: Problem = {
  code: "idempotency_mismatch",
  message: "this idempotency key was first used for a different append; use a new key",
};

export function isForgotten(producer: ProducerRow, steadyTime: number): boolean {
  return steadyTime - producer.usedAt > PRODUCER_IDLE_MS;
}

export function livingProducer(catalog: Catalog, key: string, steadyTime: number): ProducerRow | undefined {
  const stored = catalog.producers.get(key);
  return stored !== undefined && !isForgotten(stored, steadyTime) ? stored : undefined;
}

/**
 * The last seq of a book, or of a tag in it, if that lies past `after` and the book's floor; or else 0. A tag's floor
 * counts too, since a tenant that has moved lacks the record at it. `tag` is a byte text.
 */
export function lastAfter(
  { catalog, postings }: Pick<FoldContext, "catalog" | "postings">,
  tenant: number,
  book: BookRow,
  tag: string | undefined,
  after: number,
): number {
  const from = Math.max(after, book.floor);
  const last = Math.max(postings.last(streamKey(tenant, book.id, tag), from), catalog.floorOf(tenant, book, tag));
  return last > from ? last : 0;
}

/** Answers a retry, which is a frame whose number its producer has used already, from the verdicts kept. */
export function judgeRepeat(producer: ProducerRow, number: number, digest: string): FrameResult {
  const kept = producer.verdicts.at(number - producer.next);
  if (producer.digest !== digest) return MISMATCH;
  if (kept === undefined) return TOO_OLD;
  const refusals = typeof kept.refusals === "string" ? bytesOfKey(kept.refusals) : packRefusals(kept.refusals);
  return { outcome: kept.givenUp ? "given_up" : "judged", first: kept.first, time: kept.time, refusals };
}

export function judgeFrame(context: FoldContext, frame: DecodedAppends): FrameResult {
  const { catalog, seq: first, time, steadyTime } = context;
  const tenant = catalog.tenant(context.tenant);
  if (tenant === undefined) return noSuchTenant();
  if (frame.old !== undefined) return judgeImport(context, tenant, frame, frame.old);
  const refusal = refusalOfWrites(tenant) ?? (tenant.importingAt === undefined ? undefined : BEING_IMPORTED);
  if (refusal !== undefined) return refusal;
  const key = frame.producerKey(context.tenant);
  if (key === undefined)
    return { outcome: "judged", first, time, refusals: new FrameJudge(context, tenant, frame).judge() };
  const producer = livingProducer(catalog, key, steadyTime);
  const limit = producer === undefined ? quotaOf(catalog, tenant).producers : undefined;
  if (limit !== undefined && countProducers(catalog, tenant.id, steadyTime) >= limit)
    return overQuota("producers", limit);
  const next = producer?.next ?? 0;
  if (frame.number > next) return { outcome: producer ? "early" : "forgotten", first: 0, time, refusals: NO_BYTES };
  if (producer !== undefined && frame.number < next) return judgeRepeat(producer, frame.number, frame.digest);
  const refusals = new FrameJudge(context, tenant, frame).judge();
  const givenUp = frame.appends === 0;
  const kept = refusals.length === 0 ? "" : byteText(abridgeRefusals(refusals, KEPT_DETAILS_BYTES));
  const verdict = { first, time, givenUp, refusals: kept };
  const verdicts =
    frame.unanswered > 0 && producer ? [...producer.verdicts.slice(-frame.unanswered), verdict] : [verdict];
  useProducer(catalog, tenant.id, producer?.usedAt, steadyTime);
  catalog.producers.set(key, { next: next + 1, usedAt: steadyTime, digest: frame.digest, verdicts });
  if (tenant.move !== undefined) catalog.noteChange(tenant.id, "producers", key.slice(keyOfId(tenant.id).length));
  return { outcome: givenUp ? "given_up" : "judged", first, time, refusals };
}

function judgeImport(context: FoldContext, tenant: TenantRow, frame: DecodedAppends, old: Origins): FrameResult {
  const { catalog, seq: first, time } = context;
  const { importingAt, importedThrough = 0 } = tenant;
  const last = old.seqs.at(-1) ?? Infinity;
  if (importingAt === undefined || frame.appends !== 1 || last > importedThrough) return NOT_IMPORTING;
  if (old.seqs[0]! <= importingAt) {
    const isRepeat = catalog.origins.get(keyOfId(tenant.id) + keyOfSeq(last))?.seqs[0] === old.seqs[0];
    return isRepeat ? { outcome: "judged", first, time, refusals: NO_BYTES } : NOT_IMPORTING;
  }
  const refusals = new FrameJudge(context, tenant, frame).judge();
  if (refusals.length === 0) {
    catalog.tenants.set(keyOfId(tenant.id), { ...tenant, importingAt: last });
    addOrigins(catalog, tenant.id, { first, ...old });
  }
  return { outcome: "judged", first, time, refusals };
}

/** Judges a frame's appends in order. Each accepted one is indexed at once, so the next one's conditions see it. */
class FrameJudge {
  private readonly context: FoldContext;
  private readonly frame: DecodedAppends;
  /** Ids, rows and progress books are keyed by the book's number within the frame. A missing book's id is 0. */
  private readonly ids: number[] = shortList();
  private rows: Map<number, BookRow | undefined> | undefined;
  private progressBooks: Set<number> | undefined;
  private readonly tenantStream: string;
  private readonly tagCount: TagCount | undefined;
  private writer: RefusalWriter | undefined;
  private missingNames: Map<number, string> | undefined;
  private hasTagWatchers: boolean | undefined;
  private records: number = 0;
  private bytes: number = 0;
  private progressBytes: number = 0;

  constructor(context: FoldContext, row: TenantRow, frame: DecodedAppends) {
    const { catalog, tenant } = context;
    this.tagCount = context.tagCounts.kept(tenant, quotaOf(catalog, row).tags !== undefined);
    this.context = context;
    this.frame = frame;
    for (let book = 0; book < frame.books; book++) {
      this.ids.push(catalog.bookIds.get(tenant, frame.nameBytes(book)) || this.findId(book));
    }
    this.tenantStream = streamKey(tenant, WHOLE_TENANT);
  }

  /** Returns the refusals, packed. */
  judge(): Uint8Array {
    const { frame, context } = this;
    const mayRefuse = frame.stubs.size > 0 || frame.conditions.size > 0 || this.ids.includes(0);
    const isOneByOne = mayRefuse || frame.notes !== undefined;
    if (!isOneByOne) this.post(0, frame.firstRecord[frame.appends]!);
    for (let append = 0; isOneByOne && append < frame.appends; append++) {
      if (this.refuse(append)) continue;
      this.post(frame.firstRecord[append]!, frame.firstRecord[append + 1]!);
      const note = frame.notes?.get(append);
      if (note)
        recordEvent(context.catalog, context.time, context.catalog.tenant(context.tenant), JSON.stringify(note));
    }
    if (this.records > 0) {
      context.postings.fresh.post(context.tenant, WHOLE_TENANT, this.records);
      this.count();
    }
    context.touch(context.tenant, this.tenantStream);
    if (context.isWatched(context.tenant))
      for (const id of this.ids) context.touch(context.tenant, streamKey(context.tenant, id));
    return this.writer?.finish() ?? NO_BYTES;
  }

  /** Looks up a book that the cache `bookIds` lacks. Progress books stay out of that cache, so they always get here. */
  private findId(book: number): number {
    const { frame, context } = this;
    const row = this.rowOf(book);
    const id = row?.id ?? 0;
    if (row !== undefined) noteAppend(context.catalog, context.tenant, row, context.seq);
    if (isProgressBook(frame.nameKey(book))) (this.progressBooks ??= new Set()).add(book);
    else if (id !== 0) context.catalog.bookIds.set(context.tenant, frame.nameBytes(book), id);
    return id;
  }

  private rowOf(book: number): BookRow | undefined {
    const { frame, context } = this;
    const rows = (this.rows ??= new Map<number, BookRow | undefined>());
    if (!rows.has(book)) rows.set(book, context.catalog.bookByKey(context.tenant, frame.nameKey(book)));
    return rows.get(book);
  }

  /** Adds the accepted records to the tenant's usage. Imported ones count as stored, but were appended elsewhere. */
  private count(): void {
    const { records, bytes, progressBytes, context } = this;
    const appendedRecords = this.frame.old === undefined ? records : 0;
    const appendedBytes = this.frame.old === undefined ? bytes : 0;
    addUsage(context.catalog, context.tenant, { storedBytes: bytes, progressBytes, appendedRecords, appendedBytes });
  }

  private get refusals(): RefusalWriter {
    return (this.writer ??= new RefusalWriter());
  }

  /** Refuses the append if the gateway already did, a book is missing, or a condition fails. Returns whether it did. */
  private refuse(append: number): boolean {
    const { frame } = this;
    const stub = frame.stubs.get(append);
    if (stub !== undefined) {
      this.refusals.add(append, stub);
      return true;
    }
    for (let record = frame.firstRecord[append]!; record < frame.firstRecord[append + 1]!; record++) {
      if (this.refuseIfMissing(append, frame.book[record]!)) return true;
    }
    const conditions = frame.conditions.get(append) ?? [];
    if (conditions.some(({ book }) => this.refuseIfMissing(append, book))) return true;
    if (conditions.some((condition) => this.refuseIfFailed(append, condition))) return true;
    if (conditions.length > 0) this.noteForeignConditions(frame.firstRecord[append]!, conditions);
    return false;
  }

  /** An erasure finds headers by their dead records, so it must know if a name can also stand beside live ones. */
  private noteForeignConditions(record: number, conditions: HeaderCondition[]): void {
    const { frame, context } = this;
    if (context.catalog.tenant(context.tenant)!.hasForeignConditions) return;
    const isOwn = ({ book, tag }: HeaderCondition): boolean =>
      this.rowOf(book)!.name.includes(HIDDEN_MARK) ||
      (book === frame.book[record] && (tag === undefined || frame.tags[record]?.includes(tag) === true));
    if (!conditions.every(isOwn)) editTenant(context, { hasForeignConditions: true });
  }

  private refuseIfMissing(append: number, book: number): boolean {
    if (this.ids[book] !== 0) return false;
    const names = (this.missingNames ??= new Map());
    if (!names.has(book)) names.set(book, nameOfKey(this.frame.nameKey(book)));
    this.refusals.noSuchBook(append, names.get(book)!);
    return true;
  }

  /**
   * Judges one condition. It fails if the book or tag has a record past `after`, or if the book is trimmed past an
   * `after` other than 0. A record that only a trim of its tag removed still counts.
   */
  private refuseIfFailed(append: number, { book: index, tag, after }: HeaderCondition): boolean {
    const book = this.rowOf(index)!;
    if (after > 0 && after < book.floor) {
      this.refusals.trimmed(append, book.name, book.floor);
      return true;
    }
    const last = lastAfter(this.context, this.context.tenant, book, tag, after);
    if (last > 0) this.refusals.conditionFailed(append, book.name, tag && nameOfKey(tag), after, last);
    return last > 0;
  }

  /** Indexes the frame's records from `start` up to `end`, under their books and their tags. */
  private post(start: number, end: number): void {
    const { frame, context } = this;
    const memtable = context.postings.fresh;
    this.records += end - start;
    for (let record = start, runStart = start; record < end; record++) {
      const book = frame.book[record]!;
      const id = this.ids[book]!;
      const seq = frame.old?.seqs[record] ?? context.seq + record;
      memtable.add(seq, frame.size[record]!, frame.keyHash[record]!, id);
      this.bytes += frame.size[record]!;
      if (this.progressBooks?.has(book)) this.progressBytes += frame.size[record]!;
      // Consecutive records of one book are posted together.
      if (record + 1 === end || frame.book[record + 1] !== book) {
        memtable.post(context.tenant, id, record + 1 - runStart);
        runStart = record + 1;
      }
      const tags = frame.tags[record];
      if (tags === undefined) continue;
      const stream = streamKey(context.tenant, id);
      const hasTagWatchers = (this.hasTagWatchers ??= context.isWatched(context.tenant, SOME_TAG));
      for (const tag of tags) {
        this.tagCount?.use(this.rowOf(book)!, tag);
        context.lastRecords.posted(stream, tag, seq, frame.size[record]!);
        memtable.postTag(context.tenant, tag);
        if (hasTagWatchers) context.touch(context.tenant, streamKey(context.tenant, WHOLE_TENANT, tag));
      }
    }
  }
}
