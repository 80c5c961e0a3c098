/** A key and its new value, or `undefined` to remove it. Keys are byte texts: see `keys.ts`. */
export type Write = [key: string, value: Uint8Array | undefined];

export type Visitor = (key: string, value: Uint8Array) => boolean;

export interface IndexView {
  get(key: string): Uint8Array | undefined;
  /**
   * Visits the keys from `from` (included) towards `to` (left out), downwards if `to` is the lower, until `visit`
   * returns false. The values stay valid afterwards.
   */
  scan(from: string, to: string, visit: Visitor): void;
}

export interface IndexSnapshot extends IndexView {
  close(): void;
}

/** The sorted map under an index. It is a cache: losing it costs a rebuild, never data. */
export interface IndexStore extends IndexView {
  /** The map as it is now, whatever is written later. */
  snapshot(): IndexSnapshot;
  /** Leaves no trace on the disk of what was removed or overwritten. Not while a snapshot is open. */
  rewrite(done: () => void): void;
  /** All or nothing, and in the order of the calls. Reads may see it before `done`, and do after. */
  write(writes: Write[], done: () => void): void;
}
