import type { Book, Tenant } from "weftlog";
import type { Entrant } from "../../harness/contest.ts";
import { wayOf } from "./load.ts";
import type { Drain, Pool } from "./pool.ts";

let books = 0;

export async function newBook<Data = Uint8Array>(tenant: Tenant): Promise<Book<Data>> {
  const book = tenant.book<Data>(`run-${books++}`);
  await book.create();
  return book;
}

/** Nothing is trimmed, since reclaiming the space would take the disk from whoever runs next. */
export function drainOf(book: Book<Uint8Array>): Drain {
  let after = 0;
  return async (take) => {
    for await (const { records } of book.pages({ after, linearizable: true })) {
      for (const { raw } of records) take(raw);
      after = records.at(-1)?.seq ?? after;
    }
  };
}

/** Calls of `size` records, with each of `inFlight` calls unanswered. */
export async function weftlogEntrant(tenant: Tenant, pool: Pool, size: number, inFlight: number[]): Promise<Entrant> {
  const book = await newBook(tenant);
  const drain = drainOf(book);
  const calls = pool.payloads.map((data, step) =>
    size === 1 ? { data } : Array.from({ length: size }, (_, nth) => ({ data: pool.at(step * size + nth) })),
  );
  const ways = inFlight.map((lanes) =>
    wayOf({
      name: `${lanes} calls in flight`,
      lanes,
      size,
      send: (step) => book.append(calls[step % calls.length]!),
      verify: (count) => pool.verify(count, drain),
    }),
  );
  return { system: "Weftlog", ways };
}
