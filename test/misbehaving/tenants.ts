/** A thousand tenants, of which one is quiet, one has the data that is dearest to serve, and the rest are idle. */
import { type Book, type Client, JsonText, type Tenant } from "../../packages/sdk/index.ts";
import { functions } from "../../packages/sdk/libraries/functions/index.ts";
import { Control } from "../../packages/sdk/libraries/membership/control.ts";
import type { Names } from "./extremes.ts";

export const TENANT: string = "noisy";
/** What requests that read are pointed at. */
export const TO_READ: Names = {
  tenant: TENANT,
  book: "large",
  name: "g",
  app: "app",
  id: "i",
  path: "stream",
  aux: "view",
  seq: "1",
  shard: "s1",
  shards: "s1",
  bookPrefix: "l",
  partition: "0/2",
  offset: "-1",
};
/** And those that add or change things, so that what the others read stays as it is. */
export const TO_CHANGE: Names = { ...TO_READ, book: "scratch", path: "json" };
/** And those that remove things. */
export const TO_REMOVE: Names = { ...TO_READ, book: "doomed", name: "other", path: "doomed-stream" };

export interface Tenants {
  /** The misbehaving tenant's, with every scope. */
  token: string;
  quietToken: string;
  /** Makes again what a request may have deleted. */
  mend: () => Promise<unknown>;
}

const times = <Item>(length: number, item: (index: number) => Item): Item[] =>
  Array.from({ length }, (_, index) => item(index));

/** How many there are of the things that take long to make. */
interface Counts {
  idleTenants: number;
  booksWithMetadata: number;
  /** Each has 10,000 records with a tag. */
  taggedAppends: number;
}

const FULL_COUNTS: Counts = { idleTenants: 998, booksWithMetadata: 1000, taggedAppends: 20 };

export async function makeTenants(admin: Client, url: string, counts: Counts = FULL_COUNTS): Promise<Tenants> {
  const idle = times(counts.idleTenants, (index) => `idle-${index}`);
  await Promise.all([TENANT, "quiet", ...idle].map((name) => admin.tenant(name).create()));
  const [noisy, quiet] = [admin.tenant(TENANT), admin.tenant("quiet")];
  await quiet.book("book").create();
  // Never reached, but judging them is work too.
  await noisy.update({ quota: { tags: 1e9, storedBytes: 1e12, producers: 1e9 } });
  const { token } = await noisy.tokens.create();
  const putStream = async (path: string, type: string, body?: string): Promise<void> => {
    const headers = { authorization: `Bearer ${token}`, "content-type": type };
    const response = await fetch(`${url}/v1/tenants/${TENANT}/streams/${path}`, { method: "PUT", headers, body });
    if (!response.ok) throw new Error(`the stream was not made: ${await response.text()}`);
  };
  const mend = (): Promise<unknown> => noisy.book(TO_REMOVE.book!).create();
  await Promise.all([
    mend(),
    noisy.book(TO_CHANGE.book!).create(),
    fillBook(noisy.book(TO_READ.book!), counts),
    makeBooks(noisy, counts),
    functions(noisy, TO_READ.app!).start(
      TO_READ.name!,
      times(300_000, () => ({})),
      { id: TO_READ.id },
    ),
    putStream(TO_READ.path!, "text/plain", "\n".repeat(6_000_000)),
    putStream(TO_CHANGE.path!, "application/json"),
    putStream("text", "text/plain"),
  ]);
  for (const source of [noisy, noisy.book(TO_READ.book!), noisy.book(TO_CHANGE.book!)]) {
    await new Control(source, "group", TO_READ.name!, { partitions: 128 }).open();
  }
  return { token, quietToken: (await quiet.tokens.create()).token, mend };
}

async function fillBook(book: Book, { taggedAppends }: Counts): Promise<void> {
  await book.create();
  // Control characters take six times their size as JSON.
  const large = { data: "x".repeat(1_000_000), headers: { h: "\u0001".repeat(60_000) }, tags: ["x"] };
  for (let count = 0; count < 6; count++) {
    const { last } = await book.append(large);
    await book.setAux(last, TO_READ.aux!, large.data);
  }
  await Promise.all(
    times(taggedAppends, (round) =>
      book.append(times(10_000, (index) => ({ data: 0, key: `k${index}`, tags: [`${(round % 5) * 10_000 + index}`] }))),
    ),
  );
}

async function makeBooks(tenant: Tenant, { booksWithMetadata }: Counts): Promise<void> {
  const metadata = { a: JSON.parse(`[${"[[[[]]]],".repeat(1750)}0]`) as unknown };
  // All at once, they would be more than a tenant may hold, and a slow machine would run out of retries.
  const names = times(booksWithMetadata, (index) => `metadata-${index}`);
  while (names.length > 0) await Promise.all(names.splice(0, 25).map((name) => tenant.book(name).create({ metadata })));
  const longNames = ["a", "b"].map((letter) => `long/$${letter.repeat(1000)}`);
  await Promise.all(longNames.map((name) => tenant.book(name).create()));
  await tenant.append(times(10_000, (index) => ({ book: longNames[index % 2]!, data: new JsonText("0") })));
}
