import { LRUCache } from "lru-cache";
import type { Host } from "../log/ports.ts";
import type { Shares } from "./shares.ts";

/** A tenant that has not used the cache for this long has no share to defend. */
export const IDLE_MS: number = 60_000;
/** How many owners one eviction looks at, beside the one that adds and the one that lost last. */
const SAMPLED_OWNERS = 4;
const OWNER_OVERHEAD_BYTES = 1024;

interface Owner<Value extends object> {
  tenant: number;
  weight: number;
  usedMs: number;
  values: LRUCache<string, Value>;
}

/**
 * A cache bounded in bytes, of which one tenant may have all. Room is made by the tenant that holds most for its
 * weight, so a scan or a flood evicts its own values once it has its share.
 */
export class FairCache<Value extends object> {
  private readonly host: Pick<Host, "monotonicMs">;
  private readonly shares: Pick<Shares, "accountOf" | "weightOf">;
  private readonly maxBytes: number;
  private readonly owners: Map<number, Owner<Value>> = new Map();
  private readonly ownerOfKey: Map<string, Owner<Value>> = new Map();
  private round: Iterator<Owner<Value>, undefined> = this.owners.values();
  private lastLoser: Owner<Value> | undefined;
  private bytes: number = 0;

  constructor(host: Pick<Host, "monotonicMs">, shares: Pick<Shares, "accountOf" | "weightOf">, maxBytes: number) {
    this.host = host;
    this.shares = shares;
    this.maxBytes = maxBytes;
  }

  has(key: string): boolean {
    return this.ownerOfKey.has(key);
  }

  get(key: string): Value | undefined {
    const owner = this.ownerOfKey.get(key);
    if (owner !== undefined) owner.usedMs = this.host.monotonicMs();
    return owner?.values.get(key);
  }

  /** A key that is there already stays its first owner's. */
  set(tenant: number, key: string, value: Value, size: number): void {
    if (size > this.maxBytes) return;
    const owner = this.ownerOfKey.get(key) ?? this.ownerFor(this.shares.accountOf(tenant));
    owner.weight = this.shares.weightOf(owner.tenant);
    owner.usedMs = this.host.monotonicMs();
    this.bytes -= owner.values.calculatedSize;
    owner.values.set(key, value, { size });
    this.bytes += owner.values.calculatedSize;
    this.ownerOfKey.set(key, owner);
    while (this.bytes + (this.owners.size - 1) * OWNER_OVERHEAD_BYTES > this.maxBytes)
      this.evict(this.chooseLoser(owner));
  }

  private ownerFor(tenant: number): Owner<Value> {
    const known = this.owners.get(tenant);
    if (known !== undefined) return known;
    const owner = { tenant, weight: 1, usedMs: 0, values: new LRUCache<string, Value>({ maxSize: 2 * this.maxBytes }) };
    this.owners.set(tenant, owner);
    return owner;
  }

  /** The last loser stays a candidate, so the choice settles on the largest owner without a search of them all. */
  private chooseLoser(adding: Owner<Value>): Owner<Value> {
    const excess = ({ values, usedMs, weight }: Owner<Value>): number =>
      values.size === 0 ? -1 : adding.usedMs - usedMs > IDLE_MS ? Infinity : values.calculatedSize / weight;
    let loser = this.lastLoser && excess(this.lastLoser) > excess(adding) ? this.lastLoser : adding;
    for (let left = Math.min(SAMPLED_OWNERS, this.owners.size); left > 0; left--) {
      const other = this.round.next().value ?? (this.round = this.owners.values()).next().value!;
      if (excess(other) > excess(loser)) loser = other;
    }
    return (this.lastLoser = loser);
  }

  private evict({ tenant, values }: Owner<Value>): void {
    const key = values.rkeys().next().value as string;
    this.bytes -= values.calculatedSize;
    values.delete(key);
    this.bytes += values.calculatedSize;
    this.ownerOfKey.delete(key);
    if (values.size === 0) this.owners.delete(tenant);
  }
}
