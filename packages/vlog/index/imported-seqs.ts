/**
 * An imported tenant keeps its original seqs, which other tenants of this log may have too. Its postings hold the
 * original seqs. The tables `origins` and `imports` map them to the slots that hold the records, and back.
 */
import { countWhile } from "../../primitives/bisect.ts";
import type { Catalog, OriginRow } from "./catalog.ts";
import type { Places } from "./places.ts";
import { keyOfId, keyOfSeq } from "./store/keys.ts";

export function addOrigins(catalog: Catalog, tenant: number, row: OriginRow): void {
  const last = row.seqs.at(-1)!;
  catalog.origins.set(keyOfId(tenant) + keyOfSeq(last), row);
  catalog.imports.set(keyOfId(tenant) + keyOfSeq(row.first), { first: row.first, last });
}

/** The frames that were imported into the slots from `first` up to `end`. */
export function originsIn(catalog: Catalog, tenant: number, first: number, end: number): OriginRow[] {
  const rows: OriginRow[] = [];
  catalog.imports.scan(keyOfId(tenant), keyOfId(tenant) + keyOfSeq(first), (_key, frame) => {
    if (frame.first < end) rows.push(catalog.origins.get(keyOfId(tenant) + keyOfSeq(frame.last))!);
    return frame.first < end;
  });
  return rows;
}

/** Finds the slot and the time of one tenant's seqs, whether they were ordered in this log or imported. */
export class TenantTimeline {
  private readonly catalog: Catalog;
  private readonly places: Places;
  private readonly tenant: number;
  private readonly importedThrough: number;
  private row: OriginRow | undefined;

  constructor({ catalog, places }: { catalog: Catalog; places: Places }, tenant: number) {
    this.catalog = catalog;
    this.places = places;
    this.tenant = tenant;
    this.importedThrough = catalog.tenant(tenant)?.importedThrough ?? 0;
  }

  /** The slot and time of the first imported record from `seq` on, or `undefined` if there is none. */
  origin(seq: number): { slot: number; time: number } | undefined {
    if (seq > this.importedThrough) return undefined;
    if (this.row === undefined || seq < this.row.seqs[0]! || seq > this.row.seqs.at(-1)!) {
      const scope = keyOfId(this.tenant);
      this.row = this.catalog.origins.first(scope, scope + keyOfSeq(seq))?.[1];
    }
    if (this.row === undefined) return undefined;
    const { first, seqs, times } = this.row;
    const at = countWhile(seqs.length, (index) => seqs[index]! < seq);
    return { slot: first + at, time: times[at]! };
  }

  /** A seq such that the imported records up to it lie in the slots up to `slot`, and the other ones do not. */
  importedUpTo(slot: number): number {
    return countWhile(this.importedThrough, (index) => (this.origin(index + 1)?.slot ?? Infinity) <= slot);
  }

  timeOf(seq: number): number {
    return this.origin(seq)?.time ?? this.places.timeFrom(seq);
  }

  /** A seq such that the tenant's records up to it are from before `time`, and its later ones are not. */
  lastBefore(time: number, position: number): number {
    const imported = countWhile(this.importedThrough, (index) => (this.origin(index + 1)?.time ?? Infinity) < time);
    if (this.origin(imported + 1) !== undefined) return imported;
    return Math.max(this.importedThrough, this.places.lastBefore(time, position));
  }
}
