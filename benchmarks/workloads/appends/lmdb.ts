import { join } from "node:path";
import { commit, type Lmdb, openLmdb, removeLmdb } from "../../../packages/log/disk/lmdb.ts";
import { defer } from "../../../testbed/cleanup.ts";
import type { Entrant } from "../../harness/contest.ts";
import { wayOf } from "./load.ts";
import { type Pool, POOL_SIZE } from "./pool.ts";

const MAP_BYTES = 2 ** 34;

/** An LMDB file as durable as Weftlog's. A value is a run of records of one length, and nothing else. */
export class RawLog {
  readonly #path: string;
  #database: Lmdb;
  #values: number = 0;

  constructor(dir: string) {
    this.#path = join(dir, "raw.lmdb");
    this.#database = openLmdb(this.#path, MAP_BYTES);
    defer(() => this.#database.close());
  }

  /** On LMDB's writing thread, as a server must. */
  append(value: Uint8Array): Promise<void> {
    const key = this.#nextKey();
    return commit(this.#database, () => void this.#database.put(key, value));
  }

  /** On this thread, which saves two wake-ups. */
  appendBlocking(value: Uint8Array): void {
    this.#database.transactionSync(() => this.#database.putSync(this.#nextKey(), value));
  }

  /** Hands over every record, and starts a new file. */
  async drain(recordBytes: number, take: (data: Uint8Array) => void): Promise<void> {
    for (const { value } of this.#database.getRange()) {
      for (let at = 0; at < value.length; at += recordBytes) take(value.subarray(at, at + recordBytes));
    }
    await this.#database.close();
    removeLmdb(this.#path);
    this.#database = openLmdb(this.#path, MAP_BYTES);
  }

  #nextKey(): Buffer {
    const key = Buffer.allocUnsafe(4);
    key.writeUInt32BE(++this.#values);
    return key;
  }
}

/** The limit: no network, and batches that are packed before the timing. */
export function lmdbEntrant(log: RawLog, pool: Pool, batchMebibytes: number[]): Entrant {
  const recordBytes = pool.at(0).length;
  const ways = batchMebibytes.map((mebibytes) => {
    const size = POOL_SIZE * Math.round((mebibytes * 2 ** 20) / recordBytes / POOL_SIZE);
    const value = Buffer.concat(Array.from({ length: size }, (_, nth) => pool.at(nth)));
    return wayOf({
      name: `2 batches of ${mebibytes} MiB`,
      lanes: 2,
      size,
      send: () => log.append(value),
      verify: (count) => pool.verify(count, (take) => log.drain(recordBytes, take)),
    });
  });
  return { system: "raw LMDB", ways };
}
