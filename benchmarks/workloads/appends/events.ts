/** Records as an application has them: an object, a key and two tags. Each side turns the object into JSON as it sends. */
import type { Tenant } from "weftlog";
import { type Entrant, expectEqual } from "../../harness/contest.ts";
import { wayOf } from "./load.ts";
import { drainOf, type Entries } from "./redis.ts";
import { newBook } from "./weftlog.ts";

export interface Event {
  data: unknown;
  key: string | undefined;
  tags: readonly string[];
}

const EVENTS: Event[] = Array.from({ length: 10_007 }, (_, index) => ({
  data: { order: index, item: `item-${index % 97}`, count: index % 5, cost: index / 4, note: "n".repeat(60) },
  key: `customer:${index % 1009}`,
  tags: [`order:${index}`, `region:${index % 16}`],
}));
const TEXTS = EVENTS.map(({ data }) => Buffer.from(JSON.stringify(data)));

export function eventAt(nth: number): Event {
  return EVENTS[nth % EVENTS.length]!;
}

function verifyData(nth: number, data: Uint8Array): void {
  if (!TEXTS[nth % TEXTS.length]!.equals(data)) throw new Error(`event ${nth} was not read back as written`);
}

export async function weftlogEvents(tenant: Tenant, inFlight: number[]): Promise<Entrant> {
  const book = await newBook<unknown>(tenant);
  let after = 0;
  async function verify(count: number): Promise<void> {
    let found = 0;
    for await (const { records } of book.pages({ after })) {
      for (const { raw, key, tags, seq } of records) {
        const sent = eventAt(found);
        expectEqual("an event's key and tags", `${key} ${tags.join()}`, `${sent.key} ${sent.tags.join()}`);
        verifyData(found++, raw);
        after = seq;
      }
    }
    expectEqual("the number of events read back", found, count);
  }
  const send = (step: number): Promise<unknown> => book.append(eventAt(step));
  const ways = inFlight.map((lanes) => wayOf({ name: `${lanes} calls in flight`, lanes, size: 1, send, verify }));
  return { system: "Weftlog", ways };
}

/** Redis keeps the key and the tags as fields, and indexes none of them. */
export const REDIS_EVENTS: Entries = {
  fields(nth) {
    const { data, key, tags } = eventAt(nth);
    return ["d", JSON.stringify(data), "k", key!, "t", tags[0]!, "u", tags[1]!];
  },
  async verify(count, redis) {
    let found = 0;
    await drainOf(redis)((data) => verifyData(found++, data));
    expectEqual("the number of events read back", found, count);
  },
};
