/** A key and its new value, or `undefined` to remove it. Keys are byte texts: see `keys.ts`. */
export type Write = [key: string, value: Uint8Array | undefined];

/** The sorted map under an index. It is a cache: losing it costs a replay, never data. */
export interface IndexStore {
  get(key: string): Uint8Array | undefined;
  /**
   * Visits the keys from `from` (included) towards `to` (left out), downwards if `to` is the lower, until `visit`
   * returns false. The values stay valid afterwards.
   */
  scan(from: string, to: string, visit: (key: string, value: Uint8Array) => boolean): void;
  /** All or nothing, and in the order of the calls. Reads may see it before `done`, and do after. */
  write(writes: Write[], done: () => void): void;
}
