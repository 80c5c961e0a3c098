/** What is special about service tokens. test/access/matrix.test.ts has what they may do on each route. */
import { rmSync } from "node:fs";
import { join } from "node:path";
import { beforeAll, expect, test } from "vitest";
import { startSingleProcess } from "../../apps/embedded/single-process.ts";
import type { Client, ServiceTokenSettings } from "../../packages/sdk/index.ts";
import { MAX_SERVICE_TOKENS } from "../../packages/wire/limits.ts";
import { defer } from "../../testbed/cleanup.ts";
import { until } from "../../testbed/until.ts";
import { collect, dataOf, range } from "../client/records.ts";
import { clientOf, embed, filesWith } from "../forgetting/disk.ts";
import { EVENTS, eventsOf, type Gateway, startGateway } from "../http/gateway.ts";

let gateway: Gateway;
let admin: Client;

beforeAll(async () => {
  gateway = await startGateway({}, "with lanes");
  admin = await clientOf({ url: gateway.url, token: gateway.admin });
});

async function service(settings?: ServiceTokenSettings) {
  const { id, token } = await admin.tokens.create(settings);
  return { id, token, client: await clientOf({ url: gateway.url, token }) };
}

test("the admin makes, shows, lists and deletes them, and only the answer to the first has the secret", async () => {
  const settings = { name: "billing", tenantPrefix: "eu-", bookPrefix: "u", expiresAt: "2999-01-01T00:00:00.000Z" };
  const { token, ...info } = await admin.tokens.create({ ...settings, scopes: ["consume", "read"] });
  const made = { id: info.id, createdAt: expect.any(String), createdBy: { id: "admin", name: "admin" } };
  expect(info).toEqual({ ...settings, scopes: ["read", "consume"], ...made });
  expect(token).toMatch(/^wl_service_/);
  expect(await admin.tokens.get(info.id)).toEqual(info);
  const ids = [info.id, (await admin.tokens.create()).id].sort();
  expect((await gateway.must("GET", "/v1/tokens?limit=1")).next).toBe(ids[0]);
  expect(await collect(admin.tokens.list({ after: ids[0] }))).toMatchObject([{ id: ids[1] }]);
  await admin.tokens.delete(info.id);
  for (const gone of [admin.tokens.get(info.id), admin.tokens.delete(info.id)].map((each) => each.catch((e) => e)))
    expect(await gone).toMatchObject({ code: "not_found" });
  for (const bad of [{ name: "" }, { tenantPrefix: "\n" }, { scopes: [] }, { expiresAt: "soon" }])
    await expect(admin.tokens.create(bad)).rejects.toMatchObject({ code: "invalid" });
});

test("it lists and uses the tenants of its prefix, one that is made again too, within its book prefix", async () => {
  for (const name of ["eu", "eu-a", "eu-b", "ev"]) await admin.tenant(name).create();
  const { client } = await service({ tenantPrefix: "eu-", bookPrefix: "u" });
  const names = async (options?: object) => (await collect(client.tenants(options))).map(({ name }) => name);
  expect(await names({ prefix: "e" })).toEqual(["eu-a", "eu-b"]);
  expect(await Promise.all([{ after: "eu-a" }, { prefix: "eu-a" }, { prefix: "ev" }].map(names))).toEqual([
    ["eu-b"],
    ["eu-a"],
    [],
  ]);
  const tenant = client.tenant("eu-a");
  expect(await tenant.access()).toMatchObject({ tenantPrefix: "eu-", bookPrefix: "u" });
  for (const data of [1, 2]) {
    await admin.tenant("eu-a").book("other").create();
    await admin.tenant("eu-a").book("other").append({ data: 0 });
    await tenant.book("usage").create();
    await tenant.book("usage").append({ data });
    expect(await dataOf(tenant.read())).toEqual([data]);
    await expect(tenant.book("other").append({ data })).rejects.toMatchObject({ code: "forbidden" });
    await admin.tenant("eu-a").delete();
    await expect(tenant.get()).rejects.toMatchObject({ code: "not_found" });
    await admin.tenant("eu-a").create();
  }
});

test("its reads use none of a tenant's quota, and its appends and commands do", async () => {
  const { name, records, append } = await gateway.tenant();
  const [{ client, token }, tenant] = [await service(), admin.tenant(name)];
  const book = client.tenant(name).book("orders");
  await tenant.update({ quota: { readBytesPerSecond: 0, subscriptions: 0 } });
  const seen = [];
  const subscription = book.observe().subscribe(({ data }) => seen.push(data));
  defer(() => subscription.unsubscribe());
  const events = eventsOf(await gateway.send("GET", records, { token, headers: EVENTS }));
  for (const data of range(3)) {
    await append({ data });
    await until("the record", () => seen.includes(data));
    expect(JSON.parse((await events.nextWithData())!.data!)).toMatchObject({ data });
  }
  expect(await dataOf(book.read())).toEqual(range(3));
  expect(await book.count()).toMatchObject({ count: 3 });
  await book.append({ data: 3 });
  expect(await tenant.usage()).toMatchObject({ readBytes: 0, subscriptions: 0, appendedRecords: 4 });
  await expect(tenant.book("orders").page()).rejects.toMatchObject({ code: "quota_exceeded" });

  await tenant.update({ quota: { appendRecordsPerSecond: 0 } });
  await expect(book.append({ data: 4 })).rejects.toMatchObject({ code: "quota_exceeded" });
  await expect(client.tenant(name).book("new").create()).rejects.toMatchObject({ code: "quota_exceeded" });
});

test("a revocation ends its lanes at once, and an expired one is removed", async () => {
  const { name } = await gateway.tenant();
  const { id, client } = await service();
  const book = client.tenant(name).book("orders");
  for (const data of range(2)) await book.append({ data });
  await admin.tokens.delete(id);
  await expect(book.append({ data: 2 })).rejects.toMatchObject({ code: "unauthenticated" });
  const expired = await admin.tokens.create({ expiresAt: new Date().toISOString() });
  await until("its removal", async () => (await gateway.ask("GET", `/v1/tokens/${expired.id}`)).status === 404);
});

test("there may be a thousand, which outlast a checkpoint and the index, and no file has a secret", async () => {
  const { client, data } = await embed();
  const [kept, revoked] = await Promise.all(range(MAX_SERVICE_TOKENS).map(() => client.tokens.create()));
  await expect(client.tokens.create()).rejects.toMatchObject({ code: "quota_exceeded" });
  await client.tokens.delete(revoked.id);
  await client.reclaim();
  await client.close();
  expect(filesWith(data, kept.id)).not.toEqual([]);
  expect(filesWith(data, kept.token.slice(-48))).toEqual([]);
  rmSync(join(data, "index"), { recursive: true });
  const again = await startSingleProcess({ data });
  defer(() => again.close());
  expect(await again.service.authenticate(kept.token)).toMatchObject({ service: kept.id });
  await expect(again.service.authenticate(revoked.token)).rejects.toMatchObject({ code: "unauthenticated" });
});
