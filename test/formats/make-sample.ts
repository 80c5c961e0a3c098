/**
 * Writes the sample of the present format: `npm run build && npx tsx test/formats/make-sample.ts`.
 * Run it once for a new format. The samples of released formats must never change.
 */
import { writeFileSync } from "node:fs";
import { join, relative } from "node:path";
import { FORMAT } from "../../packages/log/entry.ts";
import { ask, clientOf, filesUnder, makeBook } from "../forgetting/disk.ts";
import { cleanUp } from "../support/cleanup.ts";
import { scratchDir } from "../support/scratch.ts";
import { startServer } from "../support/server.ts";
import { contentsOf, packSample } from "./sample.ts";

const folder = scratchDir();
const server = await startServer({
  data: join(folder, "data"),
  env: { WEFTLOG_ADMIN_TOKEN: "the-admin-token-of-a-sample" },
});
const client = await clientOf(server);
const acme = client.tenant("acme");
const orders = await makeBook(client, "acme", "orders", { metadata: { owner: "sales" }, placement: { by: "key" } });
await (await makeBook(client, "acme", "orders/$group/billing")).append({ data: { cursor: 0 } });
await (await makeBook(client, "erased", "book")).append({ data: "erased" });
await client.tenant("erased").delete();
for (let n = 0; n < 12; n++) await orders.append({ data: { n }, key: `customer:${n % 3}`, tags: [`order:${n % 4}`] });
await orders.trim({ through: 13 });
await orders.trim({ through: 100, tag: "order:1" });
await ask(server, "tenant", "export", "acme", join(folder, "tenant.jsonl"));
await ask(server, "tenant", "import", join(folder, "tenant.jsonl"), "--name", "imported");
await client.reclaim();
await orders.append({ data: Uint8Array.of(0, 255), headers: { type: "bytes" } }, { idempotencyKey: "once" });
const { token } = await acme.tokens.create({ scopes: ["read"] });
writeFileSync(join(folder, "expected.json"), JSON.stringify({ token, contents: await contentsOf(client) }));
await ask(server, "backup", join(folder, "backup"));
await client.close();
await server.stop();
const kept = filesUnder(folder).filter((path) => !/(lock|reserve)$/.test(path));
packSample(
  FORMAT,
  folder,
  kept.map((path) => relative(folder, path)),
);
await cleanUp();
