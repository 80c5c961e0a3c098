/** Events that are dealt out to many tenants in rotation, by callers that each await one append before the next. */
import type { Redis } from "ioredis";
import type { Book, Client } from "weftlog";
import { until } from "../../../testbed/until.ts";
import { drive, type Entrant, expectEqual, type Run } from "../../harness/contest.ts";
import { inLanes } from "../../harness/measure.ts";
import { type JetStream, STREAM } from "../../systems/jetstream.ts";
import { type Event, eventAt, REDIS_EVENTS } from "./events.ts";
import { type Load, wayOf } from "./load.ts";
import { newBook } from "./weftlog.ts";

/** A system's tenants, as one way of using it reaches them. */
export interface Tenancy extends Pick<Load, "name" | "send" | "settle"> {
  /** Each tenant's events since the last call. */
  collect(): Promise<Event[][]>;
}

type Take = (tenant: number, event: Event) => void;
type RedisEntry = [id: string, fields: string[]];

const SETUP_LANES = 64;

/** A book in each of `count` new tenants. */
export async function createTenants<Data>(client: Client, count: number): Promise<Book<Data>[]> {
  const books: Book<Data>[] = [];
  await forEachTenant(count, async (at) => {
    const tenant = client.tenant(`tenant-${at}`);
    await tenant.create();
    books[at] = await newBook(tenant);
  });
  return books;
}

export function weftlogTenancy(books: Book<unknown>[]): Tenancy {
  const cursors = books.map(() => 0);
  async function read(tenant: number, take: Take): Promise<void> {
    for await (const { records, cursor } of books[tenant]!.pages({ after: cursors[tenant] })) {
      for (const { data, key, tags } of records) take(tenant, { data, key, tags });
      cursors[tenant] = cursor;
    }
  }
  return {
    name: "one client",
    send: (step) => books[step % books.length]!.append(eventAt(step)),
    collect: () => gather(books.length, (take) => forEachTenant(books.length, (tenant) => read(tenant, take))),
  };
}

/** A subscription for each book, all on the connection of `reader`. */
export function weftlogLive(books: Book<unknown>[], reader: Client): Tenancy {
  return live(weftlogTenancy(books), books.length, (take) =>
    books.map(async ({ tenant, name }, at) => {
      for await (const { records } of reader.tenant(tenant.name).book(name).pages({ follow: true })) {
        for (const { data, key, tags } of records) take(at, { data, key, tags });
      }
    }),
  );
}

let streams = 0;

export function newStreams(count: number): string[] {
  return Array.from({ length: count }, () => `tenant-${streams++}`);
}

export function redisTenancy(redis: Redis, keys: string[]): Tenancy {
  async function read(tenant: number, take: Take): Promise<void> {
    for (const entry of await redis.xrange(keys[tenant]!, "-", "+")) take(tenant, eventOf(entry));
    await redis.del(keys[tenant]!);
  }
  return {
    name: redis.options.enableAutoPipelining ? "auto-pipelined" : "not pipelined",
    send: (step) => redis.xadd(keys[step % keys.length]!, "*", ...REDIS_EVENTS.fields(step)),
    collect: () => gather(keys.length, (take) => forEachTenant(keys.length, (tenant) => read(tenant, take))),
  };
}

/** The streams are shared out among the `readers`, each of which blocks in one `XREAD` for all of its own. */
export function redisLive(redis: Redis, keys: string[], readers: Redis[]): Tenancy {
  const tenantOf = new Map(keys.map((key, tenant) => [key, tenant]));
  async function follow(reader: Redis, own: string[], take: Take): Promise<void> {
    const cursors = new Map(own.map((key) => [key, "0"]));
    for (;;) {
      for (const [key, entries] of (await reader.xread("BLOCK", 0, "STREAMS", ...own, ...cursors.values()))!) {
        for (const entry of entries) take(tenantOf.get(key)!, eventOf(entry));
        cursors.set(key, entries.at(-1)![0]);
      }
    }
  }
  const shareOf = (nth: number): string[] => keys.filter((_, tenant) => tenant % readers.length === nth);
  const writing = { ...redisTenancy(redis, keys), name: `XREAD on ${readers.length} connections` };
  return live(writing, keys.length, (take) => readers.map((reader, nth) => follow(reader, shareOf(nth), take)));
}

/** One stream with a subject for each tenant, so that all share its syncs. The key and the tags are in the body. */
export function jetStreamTenancy(stream: JetStream, count: number): Tenancy {
  const subjects = Array.from({ length: count }, (_, tenant) => `${STREAM}.${tenant}`);
  const read = (take: Take): Promise<void> =>
    stream.drain((data, subject) => take(subjects.indexOf(subject), JSON.parse(Buffer.from(data).toString()) as Event));
  return {
    name: "a subject for each tenant",
    send: (step) => stream.client.publish(subjects[step % count]!, JSON.stringify(eventAt(step))),
    collect: () => gather(count, read),
  };
}

export function withCallers(system: string, lanes: number, ...tenancies: Tenancy[]): Entrant {
  const ways = tenancies.map((each) => wayOf({ ...each, lanes, size: 1, verify: (count) => verify(each, count) }));
  return { system, ways };
}

/** One append at a time, each of them timed. */
export function withOneCaller(system: string, ...tenancies: Tenancy[]): Entrant<Run> {
  async function run(tenancy: Tenancy, ms: number): Promise<Run> {
    let count = 0;
    const result = await drive(1, ms, () => tenancy.send(count++));
    await verify(tenancy, count);
    return result;
  }
  return { system, ways: tenancies.map((each) => ({ name: each.name, run: (ms) => run(each, ms) })) };
}

async function verify(tenancy: Tenancy, count: number): Promise<void> {
  const lists = await tenancy.collect();
  for (const [tenant, events] of lists.entries()) {
    expectEqual(`the number of tenant ${tenant}'s events`, events.length, Math.ceil((count - tenant) / lists.length));
    for (const [nth, event] of events.entries()) {
      expectEqual("an event", JSON.stringify(event), JSON.stringify(eventAt(tenant + nth * lists.length)));
    }
  }
}

/** A run ends when the subscribers have every event, and what they were given is what is checked. */
function live({ name, send }: Tenancy, count: number, subscribe: (take: Take) => Promise<void>[]): Tenancy {
  const lists = Array.from({ length: count }, (): Event[] => []);
  let delivered = 0;
  const take: Take = (tenant, event) => {
    lists[tenant]!.push(event);
    delivered++;
  };
  const following = Promise.all(subscribe(take));
  // Subscribers fail when the clean-up closes their connections. Before that, `settle` reports it.
  following.catch(() => {});
  return {
    name,
    send,
    settle: (sent) => Promise.race([following, until("every delivery", () => delivered >= sent, undefined, 1)]),
    async collect() {
      delivered = 0;
      return lists.map((events) => events.splice(0));
    },
  };
}

async function gather(count: number, read: (take: Take) => Promise<unknown>): Promise<Event[][]> {
  const lists = Array.from({ length: count }, (): Event[] => []);
  await read((tenant, event) => lists[tenant]!.push(event));
  return lists;
}

export function forEachTenant(count: number, task: (tenant: number) => Promise<unknown>): Promise<unknown> {
  return inLanes(SETUP_LANES, (tenant) => tenant < count, task);
}

function eventOf([, [, data, , key, , first, , second]]: RedisEntry): Event {
  return { data: JSON.parse(data!), key, tags: [first!, second!] };
}
