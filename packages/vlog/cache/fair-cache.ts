import type { Host } from "../../log/ports.ts";
import type { TenantWeights } from "../fairness/tenant-weights.ts";

/** A tenant that has not used the cache for this long is evicted from first, however little it holds. */
export const IDLE_MS: number = 60_000;
/** How many owners one eviction compares, besides the one that is adding and the one last evicted from. */
const SAMPLED_OWNERS = 4;
const OWNER_OVERHEAD_BYTES = 1024;

type Key = number | string;
type Weights = Pick<TenantWeights, "accountOf" | "weightOf">;

interface Owner<Value> {
  tenant: number;
  weight: number;
  /** When it was last used. A hit only clears this, and the next eviction sets it, so a hit need not read the clock. */
  usedMs: number | undefined;
  bytes: number;
  /** Oldest first. `hand` is kept open, since a new iterator gets slow to find the first item as items are deleted. */
  entries: Set<Entry<Value>>;
  hand: Iterator<Entry<Value>, undefined>;
}

interface Entry<Value> {
  key: Key;
  value: Value;
  size: number;
  owner: Owner<Value>;
  isUsed: boolean;
}

/**
 * A cache that is bounded in bytes and shared by tenants. A lone tenant may fill it. Eviction takes from the tenant
 * that holds most for its weight, so a scan or a flood evicts its own values once it has its share. Within a tenant it
 * is the CLOCK algorithm, so a hit only sets a flag. `lru-cache` has one order for all keys, and cannot do this.
 */
export class FairCache<Value extends object> {
  private readonly host: Pick<Host, "monotonicMs">;
  private readonly weights: Weights;
  private readonly maxBytes: number;
  private readonly owners: Map<number, Owner<Value>> = new Map();
  private readonly entries: Map<Key, Entry<Value>> = new Map();
  private round: Iterator<Owner<Value>, undefined> = this.owners.values();
  private lastEvicted: Owner<Value> | undefined;
  private bytes: number = 0;

  constructor(host: Pick<Host, "monotonicMs">, weights: Weights, maxBytes: number) {
    this.host = host;
    this.weights = weights;
    this.maxBytes = maxBytes;
  }

  has(key: Key): boolean {
    return this.entries.has(key);
  }

  get(key: Key): Value | undefined {
    const entry = this.entries.get(key);
    if (entry === undefined) return undefined;
    entry.isUsed = true;
    entry.owner.usedMs = undefined;
    return entry.value;
  }

  /** Replacing a key's value does not change its owner. */
  set(tenant: number, key: Key, value: Value, size: number): void {
    if (size > this.maxBytes) return;
    const old = this.entries.get(key);
    if (old !== undefined) this.remove(old);
    const owner = this.ownerFor(old?.owner.tenant ?? this.weights.accountOf(tenant));
    const entry = { key, value, size, owner, isUsed: false };
    owner.weight = this.weights.weightOf(owner.tenant);
    owner.usedMs = this.host.monotonicMs();
    owner.bytes += size;
    owner.entries.add(entry);
    this.bytes += size;
    this.entries.set(key, entry);
    while (this.bytes + (this.owners.size - 1) * OWNER_OVERHEAD_BYTES > this.maxBytes)
      this.evict(this.chooseOwner(owner));
  }

  private ownerFor(tenant: number): Owner<Value> {
    const known = this.owners.get(tenant);
    if (known !== undefined) return known;
    const entries = new Set<Entry<Value>>();
    const owner = { tenant, weight: 1, usedMs: 0, bytes: 0, entries, hand: entries.values() };
    this.owners.set(tenant, owner);
    return owner;
  }

  /** Picks the owner to evict from. The last pick stays a candidate, so sampling converges on the largest owner. */
  private chooseOwner(adding: Owner<Value>): Owner<Value> {
    const nowMs = adding.usedMs!;
    const excess = (owner: Owner<Value>): number => {
      if (owner.entries.size === 0) return -1;
      return nowMs - (owner.usedMs ??= nowMs) > IDLE_MS ? Infinity : owner.bytes / owner.weight;
    };
    let chosen = this.lastEvicted && excess(this.lastEvicted) > excess(adding) ? this.lastEvicted : adding;
    for (let left = Math.min(SAMPLED_OWNERS, this.owners.size); left > 0; left--) {
      const other = this.round.next().value ?? (this.round = this.owners.values()).next().value!;
      if (excess(other) > excess(chosen)) chosen = other;
    }
    return (this.lastEvicted = chosen);
  }

  private evict({ entries, hand }: Owner<Value>): void {
    let entry = hand.next().value!;
    for (; entry.isUsed; entry = hand.next().value!) {
      entry.isUsed = false;
      entries.delete(entry);
      entries.add(entry);
    }
    this.remove(entry);
  }

  private remove(entry: Entry<Value>): void {
    const { owner } = entry;
    this.bytes -= entry.size;
    this.entries.delete(entry.key);
    owner.bytes -= entry.size;
    owner.entries.delete(entry);
    if (owner.entries.size === 0) this.owners.delete(owner.tenant);
  }
}
