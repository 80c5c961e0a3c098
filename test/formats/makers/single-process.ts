import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { startServer } from "../../../testbed/server.ts";
import { ask, clientOf, makeBook } from "../../forgetting/disk.ts";
import { contentsOf } from "../sample.ts";

/** A data directory, a backup and an export. */
export async function makeSingleProcess(folder: string) {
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
  await acme.erase({ key: "customer:2" });
  await orders.append({ data: Uint8Array.of(0, 255), headers: { type: "bytes" } }, { idempotencyKey: "once" });
  const { token } = await acme.tokens.create({ scopes: ["read"] });
  writeFileSync(join(folder, "expected.json"), JSON.stringify({ token, contents: await contentsOf(client) }));
  await ask(server, "backup", join(folder, "backup"));
  await client.close();
  await server.stop();
}
