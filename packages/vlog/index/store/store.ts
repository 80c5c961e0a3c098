/** A key and its new value, which is never empty, or `undefined` to remove it. Keys are byte texts: see `keys.ts`. */
export type RowWrite = [key: string, value: Uint8Array | undefined];

export type RowVisitor = (key: string, value: Uint8Array) => boolean;

export interface IndexView {
  get(key: string): Uint8Array | undefined;
  /**
   * Visits the keys from `from` (inclusive) towards `to` (exclusive), downwards if `to` is the lower, until `visit`
   * returns false. The values stay valid afterwards.
   */
  scan(from: string, to: string, visit: RowVisitor): void;
}

export interface IndexSnapshot extends IndexView {
  close(): void;
}

/**
 * The sorted map that holds an index. Losing it costs a rebuild, never data. An adapter must pass
 * `test/conformance/index-store.test.ts`.
 */
export interface IndexStore extends IndexView {
  /** A view of the map as it is, which later writes do not change. */
  snapshot(): IndexSnapshot;
  /** Erases from the disk all that was removed or overwritten. No snapshot may be open. */
  rewrite(done: () => void): void;
  /** Applies the writes atomically, in the order of the calls. Reads may see them before `done`, and do after it. */
  write(writes: RowWrite[], done: () => void): void;
}

/** The first row that `scan` would visit. */
export function firstRow(view: IndexView, from: string, to: string): { key: string; value: Uint8Array } | undefined {
  let row: { key: string; value: Uint8Array } | undefined;
  view.scan(from, to, (key, value) => !(row = { key, value }));
  return row;
}
