import type { Placement } from "../../packages/wire/placement.ts";
import type { Stream } from "../checkers/history.ts";
import { type Client, KEYED_BOOK } from "./client.ts";
import { startErasure } from "./erasure.ts";
import * as front from "./front.ts";
import type { Random } from "./random.ts";

const PLACEMENTS: Record<string, Placement | undefined> = {
  anywhere: undefined,
  pinned: { shards: ["s1"] },
  [KEYED_BOOK]: { by: "key" },
};
export const BOOKS = Object.keys(PLACEMENTS);
const TAGS = ["red", "blue"];

interface Operation {
  /** Each seed picks one of these as the operation's weight. */
  weights: number[];
  start(client: Client, random: Random, clients: Client[]): void;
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
    start(client, random, clients) {
      const reader = random.pick(clients);
      const read = () => reader.read({ ...drawStream(reader, random), limit: 2 });
      // The first read may leave a barrier round under way, which the second must not join.
      read();
      client.append({ records: drawRecords(random) }, read);
    },
  },
  readAtPosition: {
    weights: [0, 2],
    start(client, random, clients) {
      const reader = random.pick(clients);
      const read = () => reader.read({ ...drawStream(reader, random), position: client.position, limit: 10 });
      // Just after an append, another gateway is likely to be short of the writer's position.
      if (random.chance(0.5)) client.append({ records: drawRecords(random) }, read);
      else read();
    },
  },
  subscribe: { weights: [0, 0.5], start: (client, random) => client.subscribe(drawStream(client, random)) },
  erase: { weights: [0, 0, 0.5], start: startErasure },
  trim: {
    weights: [0, 1, 2],
    start: (client, random) => client.trim(random.pick(BOOKS), random.integer(0, client.position + 5)),
  },
};

/** Runs the clock until the tenant and its books exist. */
export function createBooks(client: Client) {
  client.insist("the tenant is made", front.command({ type: "openTenant", name: "tenant", settings: {} }));
  for (const [book, placement] of Object.entries(PLACEMENTS)) {
    client.insist(
      `${book} is made`,
      front.command({ type: "createBook", book, settings: placement ? { placement } : {} }),
    );
  }
}

function drawRecords(random: Random) {
  return Array.from({ length: random.pick([1, 1, 1, 2, 3]) }, () => ({
    book: random.pick(BOOKS),
    key: `k${random.integer(0, 3)}`,
    tags: TAGS.filter(() => random.chance(0.3)),
  }));
}

function drawStream({ position }: Client, random: Random): Stream {
  const after = random.pick([0, position, position, random.integer(0, position)]);
  return { book: random.pick(BOOKS), tag: random.pick([undefined, ...TAGS]), after };
}
