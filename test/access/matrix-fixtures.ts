/** What the table's requests work on: the tenant `acme` with something of everything, and its neighbour `rival`. */
import { firstValueFrom } from "rxjs";
import { localClient } from "../../apps/gateway/socket/local-client.ts";
import { functions } from "../../packages/sdk/libraries/functions/index.ts";
import { consumerGroup, processor } from "../../packages/sdk/libraries/streams/index.ts";
import { range } from "../client/records.ts";
import type { Gateway } from "../http/gateway.ts";

const T = "/v1/tenants/acme";
const QUEUE = `${T}/queues/user-12`;
export const BOOK = "user-12";
/** For rows that delete a book or a queue, and the paths of three Durable Streams. */
export const [SPARE, FEED, CLOSED, SPARE_FEED] = ["user-12-spare", "user-12-feed", "user-12-closed", "user-12-gone"];
export const OWN_BOOKS = [BOOK, SPARE, FEED, CLOSED, SPARE_FEED];
/** Of the groups across the tenant. It is no book's name, or a token for that book would reach their hidden books. */
export const GROUP_PREFIX = "user-12-";
export const LIBRARY_DATA = "secret-library";

/** What shows that a reply tells of something. A book's name does not count in the quotes of an error's message. */
export const MARKERS: Record<string, RegExp> = {
  acme: /acme/,
  rival: /\brival/,
  "user-1": /(?<!\\")user-1\b/,
  "user-12": /(?<!\\")user-12\b/,
  "user-123": /(?<!\\")user-123/,
  ann: /secret-ann/,
  bob: /secret-bob/,
  library: /secret-library/,
  /** The names of a token of the tenant that has no limit, and of an admin token. */
  wide: /secret-wide/,
  system: /secret-system/,
};

export type Fixtures = Awaited<ReturnType<typeof seed>>;

export async function seed(gateway: Gateway) {
  const { must } = gateway;
  for (const path of [T, "/v1/tenants/rival", "/v1/tenants/rival/books/user-12"]) await must("PUT", path);
  await must("POST", "/v1/tenants/rival/books/user-12/records", { records: [{ data: "rival", tags: ["ann"] }] });
  const records = ["ann", "bob"].map((tag) => ({ data: `secret-${tag}`, tags: [tag], key: "k" }));
  let seqs = { first: 0, last: 0 };
  for (const book of ["user-1", "user-123", BOOK]) {
    await must("PUT", `${T}/books/${book}`);
    seqs = await must("POST", `${T}/books/${book}/records`, { records });
  }
  await must("PUT", `${T}/streams/${FEED}`, [LIBRARY_DATA]);
  await gateway.send("PUT", `${T}/streams/${CLOSED}`, { body: [LIBRARY_DATA], headers: { "stream-closed": "true" } });
  await must("PUT", QUEUE, { partitions: 1, maxAttempts: 1, visibilityMs: 3_600_000 });
  for (const name of ["user-1", "user-123"]) await must("PUT", `${T}/queues/${name}`, { partitions: 1 });

  // Each client ends with its work, so that no worker writes while the test looks for changes.
  const connect = () => localClient(gateway.service, gateway.admin);
  const failed = range(16).map((number) => `failed-${number}`);
  {
    await using client = await connect();
    await consumerGroup(client.allTenants({ prefix: "acme" }).book(BOOK), "service").create();
    const app = functions(client.tenant("acme"), BOOK);
    await app.serve({ f: () => Promise.reject(new Error("no")) });
    await Promise.allSettled(failed.map((id) => app.invoke("f", LIBRARY_DATA, { id })));
  }

  let invocations = 0;
  const fixtures = {
    annSeq: seqs.first,
    bobSeq: seqs.last,
    making: (path: string, body?: unknown) => () => must("PUT", path, body).then(() => ({})),
    push: () => must("POST", `${QUEUE}/messages`, { data: LIBRARY_DATA }).then(() => ({})),
    popped: async () => {
      await fixtures.push();
      return { receipts: [(await must("POST", `${QUEUE}/pops`, { waitMs: 60_000 })).messages[0].receipt] };
    },
    dead: async () => must("POST", `${QUEUE}/nacks`, await fixtures.popped()).then(() => ({})),
    failed: () => ({ id: failed.pop() }),
    newId: () => ({ id: `invocation-${++invocations}` }),
    pending: async () => {
      const { id } = fixtures.newId();
      await must("PUT", `${T}/functions/${BOOK}/f/invocations/${id}`, { input: LIBRARY_DATA });
      return { id };
    },
    /** It expires before the JWTs do, or it would be wider than they are. */
    token: async (path: string, settings: object) => {
      const expiresAt = new Date(Date.now() + 1_800_000).toISOString();
      return { id: (await must("POST", path, { ...settings, expiresAt })).id };
    },
    consumer: async (noun: string, name: string, bookPrefix?: string) => {
      await using client = await connect();
      const source = bookPrefix === undefined ? client.tenant("acme").book(BOOK) : client.tenant("acme");
      const options = { bookPrefix, partitions: 1 };
      const ofProcessor = processor(source, name, options);
      if (noun === "group") await consumerGroup(source, name, options).create();
      // Only a run makes a processor.
      else await ofProcessor.describe().catch(() => firstValueFrom(ofProcessor.run(() => {})));
      return { name };
    },
  };
  return fixtures;
}

/** All that a request could change. An expired token is left out, since the gateway removes it by itself. */
export async function stateOf({ must }: Gateway) {
  const paths = ["/v1/audit", "/v1/tenants", "/v1/defaults", "/v1/tokens"].concat(
    ["acme", "rival"].flatMap((name) => [`/v1/tenants/${name}/books?hidden=true`, `/v1/tenants/${name}/tokens`]),
  );
  const replies = await Promise.all(paths.map((path) => must("GET", path)));
  const { records } = await must("GET", `${T}/records?hidden=true&aux=view`);
  return [records, ...replies.map((reply) => reply.tokens?.filter(({ name }) => name !== "expired") ?? reply)];
}
