/** The verdicts on a frame of appends: producers first, then tenants and books, then conditions. */
import { NO_BYTES } from "../../wire/bytes.ts";
import type { Problem } from "../../wire/errors.ts";
import { PRODUCER_IDLE_MS, PRODUCER_WINDOW } from "../../wire/limits.ts";
import { abridgeRefusals, packRefusals, RefusalWriter } from "../../wire/refusals.ts";
import type { Outcome } from "../../wire/requests.ts";
import type { BookRow, Catalog, OriginRow, ProducerRow, TenantRow } from "./catalog.ts";
import { noteAppend } from "./deadlines.ts";
import type { Condition, DecodedAppends } from "./frame-header.ts";
import { addOrigins } from "./imported-seqs.ts";
import type { LastRecordCache } from "./last-record-cache.ts";
import type { Postings } from "./postings/postings.ts";
import { BEING_IMPORTED, noSuchTenant, overQuota } from "./refusals.ts";
import { bytesOfKey, byteText, keyOfId, keyOfSeq, nameOfKey, streamKey, WHOLE_TENANT } from "./store/keys.ts";
import type { TagCount, TagCounts } from "./tag-counts.ts";
import { addUsage, countProducers, isProgressBook, quotaOf, useProducer } from "./usage.ts";

export interface AppendContext {
  catalog: Catalog;
  postings: Postings;
  ends: LastRecordCache;
  tagCounts: TagCounts;
  tenant: number;
  /** The seq of the frame's first slot. */
  first: number;
  time: number;
  steadyTime: number;
  /** Whether anyone waits for one of the tenant's streams. */
  isWatched: boolean;
  /** Told of the tenant's stream, and if it is watched, of each book's that the frame may have added to. */
  touch(stream: string): void;
}

export interface Judgement {
  outcome: Outcome;
  first: number;
  time: number;
  /** Packed. */
  refusals: Uint8Array;
}

/** A kept verdict has the details of its first refusals, up to this size, and the codes of the others. */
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

/** The answer to a frame whose number the producer has used already. */
export function judgeRepeat(producer: ProducerRow, number: number, digest: string): Judgement | Problem {
  const kept = producer.verdicts.at(number - producer.next);
  if (producer.digest !== digest) return MISMATCH;
  if (kept === undefined) return TOO_OLD;
  const refusals = typeof kept.refusals === "string" ? bytesOfKey(kept.refusals) : packRefusals(kept.refusals);
  return { outcome: kept.givenUp ? "given_up" : "judged", first: kept.first, time: kept.time, refusals };
}

/** A problem is about the whole frame, and uses up no number. */
export function judgeFrame(scene: AppendContext, frame: DecodedAppends): Judgement | Problem {
  const { catalog, first, time, steadyTime } = scene;
  const tenant = catalog.tenant(scene.tenant);
  if (tenant === undefined) return noSuchTenant();
  if (frame.old !== undefined) return judgeImport(scene, tenant, frame, frame.old);
  if (tenant.importingAt !== undefined) return BEING_IMPORTED;
  if (frame.producer === "")
    return { outcome: "judged", first, time, refusals: new Appends(scene, tenant, frame).judge() };
  const key = keyOfId(scene.tenant) + frame.producer;
  const producer = livingProducer(catalog, key, steadyTime);
  const limit = producer === undefined ? quotaOf(catalog, tenant).producers : undefined;
  if (limit !== undefined && countProducers(catalog, tenant.id, steadyTime) >= limit)
    return overQuota("producers", limit);
  const next = producer?.next ?? 0;
  if (frame.number > next) return { outcome: producer ? "early" : "forgotten", first: 0, time, refusals: NO_BYTES };
  if (producer !== undefined && frame.number < next) return judgeRepeat(producer, frame.number, frame.digest);
  const refusals = new Appends(scene, tenant, frame).judge();
  const givenUp = frame.appends === 0;
  const verdict = { first, time, givenUp, refusals: byteText(abridgeRefusals(refusals, KEPT_DETAILS_BYTES)) };
  const verdicts = [...(producer?.verdicts.slice(1 - PRODUCER_WINDOW) ?? []), verdict];
  useProducer(catalog, tenant.id, producer?.usedAt, steadyTime);
  catalog.producers.set(key, { next: next + 1, usedAt: steadyTime, digest: frame.digest, verdicts });
  return { outcome: givenUp ? "given_up" : "judged", first, time, refusals };
}

function judgeImport(
  scene: AppendContext,
  tenant: TenantRow,
  frame: DecodedAppends,
  old: Omit<OriginRow, "first">,
): Judgement | Problem {
  const { catalog, first, time } = scene;
  const { importingAt, importedThrough = 0 } = tenant;
  const last = old.seqs.at(-1) ?? Infinity;
  if (importingAt === undefined || frame.appends !== 1 || last > importedThrough) return NOT_IMPORTING;
  if (old.seqs[0]! <= importingAt) {
    const isRepeat = catalog.origins.get(keyOfId(tenant.id) + keyOfSeq(last))?.seqs[0] === old.seqs[0];
    return isRepeat ? { outcome: "judged", first, time, refusals: NO_BYTES } : NOT_IMPORTING;
  }
  const refusals = new Appends(scene, tenant, frame).judge();
  if (refusals.length === 0) {
    catalog.tenants.set(keyOfId(tenant.id), { ...tenant, importingAt: last });
    addOrigins(catalog, tenant.id, { first, ...old });
  }
  return { outcome: "judged", first, time, refusals };
}

/** Judges a frame's appends in turn, and indexes each accepted one before it looks at the next. */
class Appends {
  private readonly scene: AppendContext;
  private readonly frame: DecodedAppends;
  /** These three are by a book's index in the frame. Most appends need only the id, which is 0 for a missing book. */
  private readonly ids: number[] = [];
  private readonly rows: Map<number, BookRow | undefined> = new Map();
  private readonly progressBooks: Set<number> = new Set();
  private readonly tenantStream: string;
  private readonly tagCount: TagCount | undefined;
  private writer: RefusalWriter | undefined;
  private missingNames: Map<number, string> | undefined;
  private records: number = 0;
  private bytes: number = 0;
  private progressBytes: number = 0;

  constructor(scene: AppendContext, row: TenantRow, frame: DecodedAppends) {
    const { catalog, tenant } = scene;
    this.tagCount = scene.tagCounts.kept(tenant, quotaOf(catalog, row).tags !== undefined);
    this.scene = scene;
    this.frame = frame;
    for (let book = 0; book < frame.books; book++) {
      this.ids.push(catalog.bookIds.get(tenant, frame.nameBytes(book)) || this.findId(book));
    }
    this.tenantStream = streamKey(tenant, WHOLE_TENANT);
  }

  /** Gives the refusals, packed. */
  judge(): Uint8Array {
    const { frame, scene } = this;
    const mayRefuse = frame.stubs.size > 0 || frame.conditions.size > 0 || this.ids.includes(0);
    if (!mayRefuse) this.post(0, frame.firstRecord[frame.appends]!);
    for (let append = 0; mayRefuse && append < frame.appends; append++) {
      if (!this.refuse(append)) this.post(frame.firstRecord[append]!, frame.firstRecord[append + 1]!);
    }
    if (this.records > 0) {
      scene.postings.fresh.post(this.tenantStream, "", this.records);
      this.count();
    }
    scene.touch(this.tenantStream);
    if (scene.isWatched) for (const id of this.ids) scene.touch(streamKey(scene.tenant, id));
    return this.writer?.finish() ?? NO_BYTES;
  }

  /** Groups' books are left out of the cache, so that no name found there needs a second look. */
  private findId(book: number): number {
    const { frame, scene } = this;
    const row = this.rowOf(book);
    const id = row?.id ?? 0;
    if (row !== undefined) noteAppend(scene.catalog, scene.tenant, row, scene.first);
    if (isProgressBook(frame.nameKey(book))) this.progressBooks.add(book);
    else if (id !== 0) scene.catalog.bookIds.set(scene.tenant, frame.nameBytes(book), id);
    return id;
  }

  private rowOf(book: number): BookRow | undefined {
    const { frame, scene, rows } = this;
    if (!rows.has(book)) rows.set(book, scene.catalog.bookByKey(scene.tenant, frame.nameKey(book)));
    return rows.get(book);
  }

  /** What an import brings was appended, and billed, elsewhere. */
  private count(): void {
    const { records, bytes, progressBytes, scene } = this;
    const isNew = this.frame.old === undefined;
    const amounts = {
      storedBytes: bytes,
      progressBytes,
      appendedRecords: isNew ? records : 0,
      appendedBytes: isNew ? bytes : 0,
    };
    addUsage(scene.catalog, scene.tenant, amounts);
  }

  private get refusals(): RefusalWriter {
    return (this.writer ??= new RefusalWriter());
  }

  /** Says whether it refused the append. */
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
    return (
      conditions.some(({ book }) => this.refuseIfMissing(append, book)) ||
      conditions.some((condition) => this.refuseIfFailed(append, condition))
    );
  }

  private refuseIfMissing(append: number, book: number): boolean {
    if (this.ids[book] !== 0) return false;
    const names = (this.missingNames ??= new Map());
    if (!names.has(book)) names.set(book, nameOfKey(this.frame.nameKey(book)));
    this.refusals.noSuchBook(append, names.get(book)!);
    return true;
  }

  /** A tag's own floor plays no part: its last seq counts until a trim of the book passes it. */
  private refuseIfFailed(append: number, { book: index, tag, after }: Condition): boolean {
    const book = this.rowOf(index)!;
    if (after > 0 && after < book.floor) {
      this.refusals.trimmed(append, book.name, book.floor);
      return true;
    }
    const last = this.scene.postings.last(streamKey(this.scene.tenant, book.id, tag), Math.max(after, book.floor));
    if (last > 0) this.refusals.conditionFailed(append, book.name, tag && nameOfKey(tag), after, last);
    return last > 0;
  }

  private post(start: number, end: number): void {
    const { frame, scene } = this;
    const memtable = scene.postings.fresh;
    const hasProgress = this.progressBooks.size > 0;
    this.records += end - start;
    for (let record = start, runStart = start; record < end; record++) {
      const book = frame.book[record]!;
      const id = this.ids[book]!;
      const seq = frame.old?.seqs[record] ?? scene.first + record;
      memtable.add(seq, frame.size[record]!, frame.keyHash[record]!, id);
      this.bytes += frame.size[record]!;
      if (hasProgress && this.progressBooks.has(book)) this.progressBytes += frame.size[record]!;
      // Neighbours in one book are posted together.
      if (record + 1 === end || frame.book[record + 1] !== book) {
        memtable.postToBook(scene.tenant, id, record + 1 - runStart);
        runStart = record + 1;
      }
      const tags = frame.tags[record];
      if (tags === undefined) continue;
      const stream = streamKey(scene.tenant, id);
      for (const tag of tags) {
        this.tagCount?.use(this.rowOf(book)!, stream, tag);
        scene.ends.posted(stream, tag, seq, frame.size[record]!);
        memtable.post(stream, tag);
        memtable.post(this.tenantStream, tag);
      }
    }
  }
}
