import { join } from "node:path";
import { startServer } from "../../../testbed/server.ts";
import { clientOf, makeBook } from "../../forgetting/disk.ts";

const HOUR_MS = 3_600_000;

/** A data directory whose index and checkpoint have records and tokens that are not due yet. */
export async function makeDeadlines(folder: string) {
  const env = { WEFTLOG_ADMIN_TOKEN: "the-admin-token-of-a-sample" };
  const server = await startServer({ data: join(folder, "data"), env });
  const client = await clientOf(server);
  const books = {
    inherits: { metadata: { owner: "é" } },
    none: { retention: {} },
    age: { retention: { seconds: 3600 } },
    size: { retention: { bytes: 4 } },
    deleted: { metadata: { owner: "nobody" } },
  };
  for (const [name, settings] of Object.entries(books))
    await (await makeBook(client, "acme", name, settings)).append([{ data: 1 }, { data: 2 }]);
  const acme = client.tenant("acme");
  await acme.update({ retention: { seconds: 3600 } });
  await acme.book("deleted").delete();
  for (const expiresAt of [undefined, new Date(Date.now() + HOUR_MS).toISOString(), "2999-01-01T00:00:00Z"])
    await acme.tokens.create({ expiresAt });
  await client.reclaim();
  await makeBook(client, "closed", "a book of a deleted tenant");
  await client.tenant("closed").delete();
  await client.close();
  await server.stop();
}
