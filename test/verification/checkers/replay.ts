import { type BatchId, decodeHead, slotOffsets, trustedBody } from "../../../packages/log/batch.ts";
import { NO_HASH } from "../../../packages/log/entry.ts";
import { SYSTEM_TENANT } from "../../../packages/vlog/index/catalog.ts";
import { LogIndex } from "../../../packages/vlog/index/log-index.ts";
import type { Place } from "../../../packages/vlog/index/places.ts";
import { keyOfName, streamKey, WHOLE_TENANT } from "../../../packages/vlog/index/store/keys.ts";
import type { IndexStore } from "../../../packages/vlog/index/store/store.ts";
import { ByteReader, textOf } from "../../../packages/wire/bytes.ts";
import { RecordView } from "../../../packages/wire/record.ts";
import { ManualHost } from "../../../testbed/manual-host.ts";
import type { LogRecord } from "./history.ts";
import type { LogMonitor, Reclaimed } from "./log-monitor.ts";

const EMPTY_STORE = { get: () => undefined, scan: () => {} } as Partial<IndexStore> as IndexStore;

/** What a gateway has said of its index at a metalog position. */
export interface IndexClaim {
  name: string;
  position: number;
  verdictHash: number;
}

/** A fold of the whole log in one go, by an index that never flushes, restarts or waits. */
export class Replay {
  /** Violations: what left a disk while it lived, or while a checkpoint still needed its header. */
  readonly reclaimedAlive: string[] = [];
  private readonly monitor: LogMonitor;
  private readonly index = new LogIndex(new ManualHost(), EMPTY_STORE);
  private readonly hashes = [0];

  constructor(monitor: LogMonitor) {
    const { index } = this;
    this.monitor = monitor;
    const reclaimed = monitor.reclaimed.toSorted((a, b) => b.seq - a.seq);
    for (const entry of monitor.entries) {
      const moves = entry ? index.state.apply(entry, NO_HASH) : [];
      index.beginEntry(index.state.time);
      for (const { segment, from, to } of moves) {
        for (let number = from; number < to; number++) {
          index.fold(decodeHead(monitor.batch(segment, number))!);
          while ((reclaimed.at(-1)?.seq ?? Infinity) <= index.position) this.checkReclaimed(reclaimed.pop()!);
        }
      }
      this.hashes.push(index.verdictHash);
    }
  }

  /** Whether the slot holds a tenant's record that was refused, trimmed, erased or deleted. Chunks of checkpoints are neither way. */
  isDead(id: BatchId, slot: number) {
    const place = this.index.places.ofBatch(id);
    return place !== undefined && this.ownerOf(place, slot) === undefined;
  }

  private ownerOf({ first, tenants }: Place, slot: number) {
    const { postings, catalog } = this.index;
    const range = { after: first + slot - 1, before: first + slot + 1, backward: false, limit: 1 };
    return tenants.find((tenant) => {
      const [posting] = postings.search({ stream: streamKey(tenant, WHOLE_TENANT), ...range });
      if (posting === undefined || tenant === SYSTEM_TENANT) return posting;
      return catalog.tenant(tenant) && posting.seq > (catalog.bookById(tenant, posting.book)?.floor ?? Infinity);
    });
  }

  private checkReclaimed({ slots, lostHeader, checkpointSeq, ...id }: Reclaimed) {
    const place = this.index.places.ofBatch(id);
    const name = `batch ${id.segment}.${id.number}`;
    const alive = slots.filter((slot) => place === undefined || this.ownerOf(place, slot));
    if (alive.length > 0) this.reclaimedAlive.push(`reclaim: slots ${alive.join()} of ${name} went while they lived`);
    if (lostHeader && (place?.first ?? Infinity) > checkpointSeq) {
      this.reclaimedAlive.push(`reclaim: the header of ${name} went before two checkpoints had passed it`);
    }
  }

  /** All indexes agree, at every position. */
  checkIndexes(claims: IndexClaim[]): string[] {
    const wrong = claims.filter(({ position, verdictHash }) => this.hashes[position] !== verdictHash);
    return wrong.map(({ name, position }) => `indexes: that of ${name} differs from a replay at position ${position}`);
  }

  /** The id that the directory has for a name, at the end of the log. */
  idOf(name: string) {
    return this.index.catalog.directory.get(keyOfName(name))!.id;
  }

  /** The tenant's accepted records, also erased ones, and once it is deleted. Their data is a JSON string. */
  logOf(tenant: number): LogRecord[] {
    const { postings, places, catalog, position } = this.index;
    const range = { after: 0, before: position + 1, backward: false, limit: position };
    const record = new RecordView();
    const { erasedSeqs } = postings;
    postings.erasedSeqs = () => undefined;
    const accepted = postings.search({ stream: streamKey(tenant, WHOLE_TENANT), ...range });
    postings.erasedSeqs = erasedSeqs;
    return accepted.map(({ seq, book }) => {
      const { segment, number, first, slots } = places.of(seq)!;
      const batch = this.monitor.batch(segment, number);
      const body = trustedBody(batch, decodeHead(batch)!);
      const reader = new ByteReader(body, slotOffsets(body, slots)[seq - first]);
      record.open(body, reader.skip(reader.varint()), reader.at);
      const value = JSON.parse(textOf(record.data())) as string;
      return { seq, book: catalog.bookById(tenant, book)?.name ?? "", tags: record.tags(), value };
    });
  }
}
