import { idOfKey, keyOfId } from "./keys.ts";
import type { RowWrite } from "./store.ts";
import { Table } from "./table.ts";

const MAX_RECENT_ROWS = 16_384;

/**
 * A table with a row for each tenant. Every frame uses these rows, so recent ones are found by id, with no key made.
 */
export class TenantTable<Row extends object> extends Table<Row> {
  private readonly recent: Map<number, Row> = new Map();
  /** The rows that `edit` made since the last flush began. */
  private edited: Map<number, Row> = new Map();

  of(tenant: number): Row | undefined {
    let row = this.recent.get(tenant);
    if (row === undefined && (row = this.get(keyOfId(tenant))) !== undefined) {
      if (this.recent.size >= MAX_RECENT_ROWS) this.recent.clear();
      this.recent.set(tenant, row);
    }
    return row;
  }

  /** The tenant's row, or a copy of `initial`, to be changed in place at once. The next flush writes it. */
  edit(tenant: number, initial: Row): Row {
    let row = this.edited.get(tenant);
    if (row === undefined) {
      this.set(keyOfId(tenant), (row = { ...(this.of(tenant) ?? initial) }));
      this.edited.set(tenant, row);
    }
    return row;
  }

  override set(key: string, row: Row | undefined): void {
    this.recent.delete(idOfKey(key, 0));
    this.edited.delete(idOfKey(key, 0));
    super.set(key, row);
  }

  override freeze(): RowWrite[] {
    this.edited = new Map();
    return super.freeze();
  }
}
