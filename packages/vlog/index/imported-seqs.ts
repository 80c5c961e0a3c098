/**
 * An imported tenant keeps its old seqs, which other tenants of this log may have too. Its streams list the old seqs,
 * and these rows lead from them to the slots where the records really are, and back.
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

/** Where one tenant's seqs are, and when they were ordered, whether here or before an import. */
export class Timeline {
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

  /** The slot and time of the first imported record from `seq` on. `undefined` past the import. */
  origin(seq: number): { slot: number; time: number } | undefined {
    if (seq > this.importedThrough) return undefined;
    if (this.row === undefined || seq < this.row.seqs[0]! || seq > this.row.seqs.at(-1)!) this.load(seq);
    const { row } = this;
    const at = row && countWhile(row.seqs.length, (index) => row.seqs[index]! < seq);
    return row && { slot: row.first + at!, time: row.times[at!]! };
  }

  timeOf(seq: number): number {
    return this.origin(seq)?.time ?? this.places.timeFrom(seq);
  }

  /** A seq that parts the tenant's records from before `time` from the rest. */
  lastBefore(time: number, position: number): number {
    const imported = countWhile(this.importedThrough, (index) => (this.origin(index + 1)?.time ?? Infinity) < time);
    if (this.origin(imported + 1) !== undefined) return imported;
    return Math.max(this.importedThrough, this.places.lastBefore(time, position));
  }

  private load(seq: number): void {
    const scope = keyOfId(this.tenant);
    this.row = undefined;
    this.catalog.origins.scan(scope, scope + keyOfSeq(seq), (_key, row) => !(this.row = row));
  }
}
