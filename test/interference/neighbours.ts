import { setTimeout as sleep } from "node:timers/promises";
import { defer } from "../../testbed/cleanup.ts";

const MIB = 1024 * 1024;
const SMALL = { data: new Uint8Array(100) };

/** Repeats a step in some loops at once. Gives the way to stop, and a count of the steps done. */
export function keepOn(loops: number, step: (turn: number) => Promise<unknown>) {
  let [isOver, turns] = [false, 0];
  const running = Promise.all(
    Array.from({ length: loops }, async () => {
      for (;;) {
        if (isOver) return;
        await step(turns++);
      }
    }),
  );
  const stop = () => {
    isOver = true;
    return running;
  };
  defer(stop);
  return { stop, turns: () => turns };
}

export async function newBook(client, tenant: string, settings = {}, tenantSettings = {}) {
  await client.tenant(tenant).create(tenantSettings);
  const book = client.tenant(tenant).book("events");
  await book.create(settings);
  return book;
}

/** The books take turns to append one small record. */
export function trickle(books) {
  return keepOn(2, (turn) => books[turn % books.length].append(SMALL).then(() => sleep(2)));
}

export const NOISES = {
  flood: async (book) => keepOn(8, () => book.append(Array(500).fill(SMALL))),
  large: async (book) => keepOn(4, () => book.append({ data: new Uint8Array(MIB) })),
  /** Of more than the server's cache holds. */
  async scan(book) {
    return keepOn(4, async () => {
      let bytes = 0;
      for await (const { data } of book.read()) bytes += data.length;
      return bytes;
    });
  },
};

export async function fill(book, mebibytes: number) {
  for (let left = mebibytes; left > 0; left--) await book.append(Array(1024).fill({ data: new Uint8Array(1024) }));
}
