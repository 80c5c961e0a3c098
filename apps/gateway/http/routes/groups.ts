import { type TProperties, type TSchema, Type } from "typebox";
import type { Book, Tenant } from "../../../../packages/sdk/index.ts";
import { HEALTHS } from "../../../../packages/sdk/libraries/membership/health.ts";
import type { GroupDescription, GroupInfo } from "../../../../packages/sdk/libraries/streams/index.ts";
import type { GROUP_KINDS, Noun } from "../../../../packages/sdk/libraries/streams/kinds.ts";
import { PARSED_SETTINGS_FACTOR } from "../../../../packages/vlog/contract.ts";
import type { ListOptions } from "../../../../packages/wire/calls.ts";
import { DEFAULT_LIST_ITEMS, MAX_LIST_BYTES } from "../../../../packages/wire/limits.ts";
import { BOOK_PATH, TENANT_PATH } from "../../calls/call.ts";
import { REPLIES } from "../../contract/replies.ts";
import { choice, closed, type Fields, optional, PAGING, TEXT, TIME, whole } from "../../contract/schemas.ts";
import { firstMillisecondFrom } from "../read-query.ts";
import type { LibraryRoute } from "./libraries.ts";

/** Which group a request is about. */
interface Params {
  book?: string;
  name: string;
  bookPrefix?: string;
}

const COUNT = whole();
const SOURCE = { name: TEXT, book: optional(TEXT), bookPrefix: optional(TEXT), tags: optional(Type.Array(TEXT)) };
export const MEMBER: TProperties = {
  id: TEXT,
  name: TEXT,
  leaseMs: COUNT,
  seenAt: TIME,
  partitions: Type.Array(COUNT),
};
export const HEALTH: TSchema = choice(HEALTHS);
export const REWIND: TProperties = { after: optional(COUNT), since: optional(TIME) };
const INFO: Fields<GroupInfo> = { ...SOURCE, partitions: COUNT, createdAt: TIME, controlBook: TEXT };
const DESCRIPTION: Fields<GroupDescription> = {
  ...SOURCE,
  health: HEALTH,
  lag: COUNT,
  since: optional(TIME),
  lagCapped: Type.Boolean(),
  members: Type.Array(closed(MEMBER)),
  partitions: Type.Array(
    closed({ partition: COUNT, cursor: COUNT, owner: { type: ["string", "null"] }, lag: COUNT, since: optional(TIME) }),
  ),
};

const NOUNS: Noun[] = ["group", "processor"];

/** A group reads one book or a whole tenant, and each has its own routes. */
interface Place {
  within: "book" | "tenant";
  path: string;
  query: TProperties;
}

const PLACES: Place[] = [
  { within: "book", path: BOOK_PATH, query: {} },
  { within: "tenant", path: TENANT_PATH, query: { bookPrefix: optional(TEXT) } },
];

export const GROUP_ROUTES: readonly LibraryRoute[] = PLACES.flatMap((place) => [
  ...NOUNS.flatMap((noun) => [listRoute(place, noun), showRoute(place, noun), deleteRoute(place, noun)]),
  rewindRoute(place),
]);

/** Loaded on first use, as the SDK is. */
async function kinds(): Promise<typeof GROUP_KINDS> {
  return (await import("../../../../packages/sdk/libraries/streams/kinds.ts")).GROUP_KINDS;
}

function sourceOf(tenant: Tenant, book: string | undefined): Book | Tenant {
  return book === undefined ? tenant : tenant.book(book);
}

function listRoute({ within, path }: Place, noun: Noun): LibraryRoute<Params & ListOptions> {
  const plural = `${noun}s`;
  return {
    method: "GET",
    path: `${path}/${plural}`,
    id: `${within}.${noun}.list`,
    summary: within === "book" ? `List a book's ${plural}` : `List all of a tenant's ${plural}, across its books`,
    query: PAGING,
    reply: closed({ [plural]: Type.Array(closed(INFO)), next: optional(TEXT) }),
    answer: async (tenant, { book, after, limit }, signal) =>
      pageOf(plural, (await kinds())[noun].list(sourceOf(tenant, book), { after, signal }), limit),
  };
}

/** The first page of a list, as `{ [plural], next? }`. `cursorOf` gives what the list is sorted by. */
export async function pageOf<Item>(
  plural: string,
  items: AsyncIterable<Item>,
  limit: number = DEFAULT_LIST_ITEMS,
  cursorOf: (item: Item) => string = (item) => (item as GroupInfo).controlBook,
): Promise<object> {
  const found: Item[] = [];
  let bytes = 0;
  for await (const info of items) {
    if (found.length === limit || bytes > MAX_LIST_BYTES) return { [plural]: found, next: cursorOf(found.at(-1)!) };
    found.push(info);
    bytes += PARSED_SETTINGS_FACTOR * JSON.stringify(info).length;
  }
  return { [plural]: found };
}

function showRoute({ within, path, query }: Place, noun: Noun): LibraryRoute<Params> {
  return {
    method: "GET",
    path: `${path}/${noun}s/:name`,
    id: `${within}.${noun}.get`,
    summary: `Show the health, lag, members and partitions of a ${noun} of a ${within}`,
    query,
    reply: closed(DESCRIPTION),
    answer: async (tenant, { book, name, bookPrefix }, signal) =>
      (await kinds())[noun].handle(sourceOf(tenant, book), name, { bookPrefix }).describe({ signal }),
  };
}

function deleteRoute({ within, path, query }: Place, noun: Noun): LibraryRoute<Params> {
  return {
    method: "DELETE",
    path: `${path}/${noun}s/:name`,
    id: `${within}.${noun}.delete`,
    summary: `Delete a ${noun} of a ${within}`,
    query,
    reply: REPLIES.nothing,
    async answer(tenant, { book, name, bookPrefix }, signal) {
      await (await kinds())[noun].handle(sourceOf(tenant, book), name, { bookPrefix }).delete({ signal });
      return {};
    },
  };
}

function rewindRoute({ within, path, query }: Place): LibraryRoute<Params & { after?: number; since?: string }> {
  return {
    method: "POST",
    path: `${path}/groups/:name/rewind`,
    id: `${within}.group.rewind`,
    summary: `Move the cursors of a group of a ${within} to a seq or a time`,
    query,
    body: REWIND,
    reply: closed({ cursor: COUNT }),
    async answer(tenant, { book, name, bookPrefix, after, since: time }, signal) {
      const group = (await kinds()).group.handle(sourceOf(tenant, book), name, { bookPrefix });
      const since = time === undefined ? undefined : firstMillisecondFrom(time);
      return group.rewind({ after, since, signal });
    },
  };
}
