import type { Random } from "../../../testbed/random.ts";
import type { AppendCall, Stream } from "../checkers/history.ts";
import type { Client } from "./client.ts";
import { callOf } from "./connection.ts";
import { ADMIN_TOKEN } from "./gateway.ts";
import { type Flood, type TenantSet, WEIGHTS } from "./tenant-set.ts";
import { BOOKS } from "./tenant.ts";
import type { World } from "./world.ts";

export const TAGS = ["red", "blue"];
/** How many small appends other clients make during a flood. */
const NEIGHBOURS_APPENDS = 4;

interface Operation {
  /** Each seed picks one of these as the operation's weight. */
  weights: number[];
  start(client: Client, random: Random, tenantSet: TenantSet): void;
}

export const OPERATIONS: Record<string, Operation> = {
  append: { weights: [4, 10], start: (client, random) => client.append({ records: drawRecords(random) }) },
  burst: {
    weights: [0, 2],
    start(client, random) {
      for (let left = random.integer(2, 5); left > 0; left--) client.append({ records: drawRecords(random) });
    },
  },
  idempotentAppend: {
    weights: [0, 2],
    start: (client, random) => client.append({ records: drawRecords(random), isIdempotent: true }),
  },
  appendToMissingBook: {
    weights: [0, 0.3],
    start: (client, random) => client.append({ records: [...drawRecords(random), { book: "missing" }] }),
  },
  conditionalAppend: {
    weights: [0, 3],
    start(client, random) {
      const stream = drawStream(client, random);
      const record = { book: stream.book, key: "k0", tags: stream.tag === undefined ? [] : [stream.tag] };
      client.append({ records: [record], unless: [stream] });
    },
  },
  linearizableRead: {
    weights: [1, 4],
    start: (client, random) => client.read({ ...drawStream(client, random), limit: random.pick([2, 20]) }),
  },
  appendAndReadElsewhere: {
    weights: [0, 3],
    start(client, random) {
      const reader = random.pick(client.tenant.clients);
      const read = () => reader.read({ ...drawStream(reader, random), limit: 2 });
      // The first read may leave a barrier round under way, which the second must not join.
      read();
      client.append({ records: drawRecords(random) }, read);
    },
  },
  readAtPosition: {
    weights: [0, 2],
    start(client, random) {
      const reader = random.pick(client.tenant.clients);
      const read = () => reader.read({ ...drawStream(reader, random), position: client.position, limit: 10 });
      // Just after an append, another gateway is likely to be short of the writer's position.
      if (random.chance(0.5)) client.append({ records: drawRecords(random) }, read);
      else read();
    },
  },
  subscribe: { weights: [0, 0.5], start: (client, random) => client.subscribe(drawStream(client, random)) },
  reclaim: {
    weights: [0, 0, 0.5],
    start: ({ connection }) => connection.send(callOf(ADMIN_TOKEN, "cluster.reclaim", {}), () => {}),
  },
  trim: {
    weights: [0, 1, 2],
    start: (client, random) => client.trim(random.pick(BOOKS), random.integer(0, client.position + 5)),
  },
  createBook: { weights: [0, 1], start: (client, random) => client.createBook(`extra${random.integer(1, 4)}`) },
  usage: { weights: [0, 1], start: (client) => client.askUsage() },
  changeWeight: {
    weights: [0, 0.5],
    start({ connection, tenant }, random) {
      const changes = { tenant: tenant.plan.name, weight: random.pick(WEIGHTS) };
      connection.send(callOf(ADMIN_TOKEN, "tenant.update", changes), () => {});
    },
  },
  replaceTenant: { weights: [0, 0, 1], start: ({ tenant }, _, tenantSet) => tenantSet.replace(tenant) },
};

/** The heavy tenant appends more at once than a shared gateway lets through, and reads it all back at once. */
export function startFlood({ clock, random }: World, tenantSet: TenantSet, { appends, records, padding }: Flood) {
  const heavy = tenantSet.heavy!.clients[0]!;
  const append = {
    records: Array.from({ length: records }, () => ({ book: "pinned", padding })),
    isIdempotent: random.chance(0.5),
  };
  const calls: AppendCall[] = [];
  const readBack = () => {
    if (calls.length < appends || calls.some(({ outcome }) => outcome === undefined)) return;
    for (const { outcome } of calls) {
      if (typeof outcome === "number") heavy.read({ book: "pinned", after: outcome - 1, position: outcome, limit: 1 });
    }
  };
  for (let index = 0; index < appends; index++) {
    // Apart, so that each is a frame.
    clock.after(index / 10, () => calls.push(heavy.append(append, readBack)));
  }
  for (let left = NEIGHBOURS_APPENDS; left > 0; left--) {
    clock.after(random.between(1, 10), () => tenantSet.pickClient().append({ records: [{ book: "pinned" }] }));
  }
}

export function drawRecords(random: Random) {
  return Array.from({ length: random.pick([1, 1, 1, 2, 3]) }, () => ({
    book: random.pick(BOOKS),
    key: `k${random.integer(0, 3)}`,
    tags: TAGS.filter(() => random.chance(0.3)),
  }));
}

export function drawStream({ position }: Client, random: Random): Stream {
  const after = random.pick([0, position, position, random.integer(0, position)]);
  return { book: random.pick(BOOKS), tag: random.pick([undefined, ...TAGS]), after };
}
