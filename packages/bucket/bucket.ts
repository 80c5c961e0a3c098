/** The port to object storage. An adapter must pass `test/conformance/bucket.ts`. */

export interface StoredObject {
  bytes: Uint8Array;
  /** Changes whenever the bytes do. */
  version: string;
}

/**
 * Named objects under one prefix, each read and written whole. A name has no slash. A write is durable once it resolves,
 * and one that rejects may still take effect.
 */
export interface Bucket {
  /** Where it is, as the user gave it. */
  readonly location: string;
  /** `undefined` if there is no such object. */
  get(name: string): Promise<StoredObject | undefined>;
  /** For a new name. If it is cut short, the object may exist in part. */
  put(name: string, bytes: Uint8Array): Promise<void>;
  /**
   * An atomic compare-and-set: it writes only if the object has this version, or with none, if it does not exist. Gives
   * the new version, or `undefined` if it wrote nothing.
   */
  replace(name: string, bytes: Uint8Array, version: string | undefined): Promise<string | undefined>;
  /** Does nothing if there is no such object. */
  delete(name: string): Promise<void>;
  list(): Promise<string[]>;
  /** Fails the requests that are under way. */
  close(): void;
}
