/** How many keys at zero are kept, beyond as many as are in use. */
const SPARE_KEYS = 2048;

/** One key's amount. A caller may keep it, to save looking the key up. */
export interface Total<Key> {
  readonly key: Key;
  amount: number;
  /** It was at zero and has been swept away. The key may have a new `Total` by now. */
  isDropped: boolean;
}

/**
 * An amount for each key, and their sum. A key at zero stays until there are many such, since most return soon, and a
 * `Map` that gains and loses an entry for each request spends its time rebuilding its table.
 */
export class Totals<Key> {
  total: number = 0;
  /** How many keys have an amount other than zero. */
  keys: number = 0;
  private readonly byKey: Map<Key, Total<Key>> = new Map();

  of(key: Key): number {
    return this.byKey.get(key)?.amount ?? 0;
  }

  add(key: Key, change: number): void {
    this.addTo(this.find(key), change);
  }

  find(key: Key): Total<Key> {
    let found = this.byKey.get(key);
    if (found !== undefined) return found;
    if (this.byKey.size > 2 * this.keys + SPARE_KEYS) this.sweep();
    this.byKey.set(key, (found = { key, amount: 0, isDropped: false }));
    return found;
  }

  /** `found` must not be dropped. */
  addTo(found: Total<Key>, change: number): void {
    if (found.amount === 0) this.keys++;
    found.amount += change;
    if (found.amount === 0) this.keys--;
    this.total += change;
  }

  private sweep(): void {
    for (const each of this.byKey.values()) each.isDropped = each.amount === 0 && this.byKey.delete(each.key);
  }
}
