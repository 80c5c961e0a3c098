import { createHash } from "node:crypto";
import { expectEqual } from "../../harness/contest.ts";

/** A prime, so that no batch or window of the usual sizes can be lost or swapped unseen. */
export const POOL_SIZE: number = 251;

/** Payloads that are made before the timing and sent in rotation. Each is text: three digits of its number, then noise. */
export class Pool {
  readonly payloads: Buffer[];

  constructor(bytes: number) {
    this.payloads = Array.from({ length: POOL_SIZE }, (_, index) => {
      const number = `${index}`.padStart(3, "0");
      const noise = createHash("shake256", { outputLength: bytes }).update(number).digest("base64url");
      return Buffer.from((number + noise).slice(0, bytes));
    });
  }

  at(nth: number): Buffer {
    return this.payloads[nth % POOL_SIZE]!;
  }

  /** Throws unless `read` hands over exactly the first `count` of the rotation. */
  async verify(count: number, read: Drain, order: Order = "in order"): Promise<void> {
    const times = new Uint32Array(POOL_SIZE);
    let found = 0;
    await read((data) => {
      const index = order === "in order" ? found % POOL_SIZE : numberOf(data);
      if (!this.payloads[index]?.equals(data)) throw new Error(`record ${found} was not read back as written`);
      times[index]!++;
      found++;
    });
    expectEqual("the number of records read back", found, count);
    for (const [index, each] of times.entries()) {
      expectEqual(`the number of payloads ${index}`, each, Math.floor((count + POOL_SIZE - 1 - index) / POOL_SIZE));
    }
  }
}

/** Hands over the data of every record written since the last time. */
export type Drain = (take: (data: Uint8Array) => void) => Promise<void>;

/** What is sent over several connections, or in batches that overlap, is stored in any order. */
export type Order = "in order" | "in any order";

function numberOf(data: Uint8Array): number {
  return Number(String.fromCharCode(data[0]!, data[1]!, data[2]!));
}
