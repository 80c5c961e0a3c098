import { rmSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import type { AuditEvent } from "../../packages/sdk/index.ts";
import { queue } from "../../packages/sdk/libraries/queue/index.ts";
import { consumerGroup } from "../../packages/sdk/libraries/streams/index.ts";
import { newIssuer } from "../../testbed/issuer.ts";
import { scratchDir } from "../../testbed/scratch.ts";
import { startServer } from "../../testbed/server.ts";
import { until } from "../../testbed/until.ts";
import { cliOf, words } from "../cli/user.ts";
import { expectProblem, startGateway } from "../http/gateway.ts";
import { all, clientOf, outcomeOf } from "./clients.ts";

/** Oldest first. */
async function linesOf(events: AsyncIterable<AuditEvent>) {
  return (await all(events))
    .map(({ actor, action, tenant = "-", target }) => `${actor.name} ${action} ${tenant} ${target}`)
    .reverse();
}

test("each change leaves one event, with no secret or data, and what changes nothing leaves none", async () => {
  const issuer = await newIssuer();
  const gateway = await startGateway({ jwt: issuer.settings });
  const first = await clientOf(gateway.url, gateway.admin);
  const named = await first.tokens.create({ name: "ops", admin: true });
  const admin = await clientOf(gateway.url, named.token);
  const shop = admin.tenant("shop");
  const startMs = Date.now();
  await shop.create();
  await shop.create();
  await shop.update({ quota: { books: 9 } });
  await shop.update({});
  await admin.updateDefaults({ quota: { tags: 99 } });
  const made = await shop.tokens.create({ name: "app" });
  const narrow = await shop.tokens.create({ tags: ["private"] });
  const own = (await clientOf(gateway.url, made.token)).tenant("shop");
  const orders = own.book("orders");
  await orders.create({ metadata: { note: "private" } });
  await orders.create();
  await own.book("plain").create();
  await orders.update({ retention: { seconds: 9000 }, metadata: { note: "private too" } });
  const { last } = await orders.append({ tags: ["private", "rewind"], key: "private", data: "private" });
  const group = consumerGroup(orders, "billing");
  await group.create();
  await group.rewind({ after: last });
  const jwt = await issuer.sign({ tenant: "shop", scopes: ["manage", "consume"] });
  const rewinding = { token: jwt, body: { after: 0 } };
  expect((await gateway.ask("POST", "/v1/tenants/shop/books/orders/groups/billing/rewind", rewinding)).status).toBe(
    200,
  );
  const control = own.book("orders/$group/billing");
  expect(await outcomeOf(control.append({ tags: ["rewind"], data: 0 }, { unless: [{ after: 0 }] }))).toBe(
    "condition_failed",
  );
  await orders.trim({ through: last, tag: "private" });
  await orders.trim({ through: last, tag: "private" });
  await queue(own, "mail").push("private");
  await queue(own, "mail").delete();
  expect(await outcomeOf(orders.delete({ unlessAfter: 0 }))).toBe("condition_failed");
  expect(await outcomeOf(own.update({ weight: 9 }))).toBe("forbidden");
  await orders.delete();
  await own.clearAux();
  await own.tokens.delete(narrow.id);
  await admin.confirmClock();
  await admin.clearAux();
  const seenByTenant = await linesOf(own.audit());
  await shop.delete();

  const lines = await linesOf(admin.audit());
  expect(lines).toEqual([
    `admin token.create - ${named.id}`,
    "ops tenant.create shop shop",
    "ops tenant.update shop shop",
    "ops defaults.update - defaults",
    `ops token.create shop ${made.id}`,
    `ops token.create shop ${narrow.id}`,
    "app book.create shop orders",
    "app book.update shop orders",
    "app group.rewind shop orders/$group/billing",
    "ann group.rewind shop orders/$group/billing",
    "app book.trim shop orders",
    "app book.delete shop mail/$queue",
    "app book.delete shop orders",
    "app tenant.clearAux shop shop",
    `app token.delete shop ${narrow.id}`,
    "ops cluster.confirmClock - cluster",
    "ops cluster.clearAux - cluster",
    "ops tenant.delete shop shop",
  ]);
  expect(seenByTenant).toEqual(lines.filter((line) => line.includes(" shop ")).slice(0, -1));
  const events = await all(admin.audit());
  const update = events.find(({ action }) => action === "tenant.update")!;
  expect(update).toMatchObject({ actor: { id: named.id, name: "ops" }, details: { quota: { books: 9 } } });
  expect(events.findLast(({ action }) => action === "group.rewind")!.details).toEqual({ cursor: last });
  expect(Math.abs(Date.parse(update.time) - startMs)).toBeLessThan(600_000);
  expect(JSON.stringify(events)).not.toMatch(/private|[0-9a-f]{32}|eyJ/);
  await admin.reclaim();
  expect(await linesOf(admin.audit())).toEqual([
    ...lines.map((line) => line.replace(/ (orders|mail)\S*$/, " $erased")),
    "ops cluster.reclaim - cluster",
  ]);

  await shop.create();
  const successor = (await clientOf(gateway.url, (await shop.tokens.create()).token)).tenant("shop");
  expect((await all(successor.audit())).map(({ action }) => action)).toEqual(["token.create", "tenant.create"]);
  expect(await linesOf(shop.audit())).toContain("ops tenant.delete shop shop");
  for (const method of ["POST", "PUT", "PATCH", "DELETE"])
    for (const path of ["/v1/audit", "/v1/tenants/shop/audit"])
      expectProblem(await gateway.ask(method, path), "not_found");
});

test("among a thousand tenants and one that floods, pages have each event once, and a tenant's has only its own", async () => {
  const gateway = await startGateway();
  const admin = await clientOf(gateway.url, gateway.admin);
  await Promise.all(Array.from({ length: 1000 }, (_, n) => admin.tenant(`t${n}`).create()));
  await Promise.all(Array.from({ length: 1200 }, () => admin.tenant("t10").tokens.create()));
  const events = await all(admin.audit());
  expect([events.length, new Set(events.map(({ target }) => target)).size]).toEqual([2200, 2200]);
  expect(events.map(({ time }) => time)).toEqual(
    events
      .map(({ time }) => time)
      .sort()
      .reverse(),
  );
  expect(await linesOf(admin.tenant("t1").audit())).toEqual(["admin tenant.create t1 t1"]);
  expect(await all(admin.tenant("t10").audit())).toHaveLength(1201);
  const since = events[700]!.time;
  expect(await all(admin.audit({ since }))).toEqual(events.filter(({ time }) => time >= since));
  expect(await all(admin.audit({ limit: 3 }))).toEqual(events.slice(0, 3));
  expectProblem(await gateway.ask("GET", "/v1/audit?after=7"), "invalid", { field: "after" });
});

test("events go once their retention has passed", async () => {
  const gateway = await startGateway({ auditRetentionMs: 1000 });
  const admin = await clientOf(gateway.url, gateway.admin);
  const startMs = Date.now();
  await admin.tenant("shop").create();
  await until("the event to go", async () => (await all(admin.tenant("shop").audit())).length === 0);
  expect(Date.now() - startMs).toBeGreaterThanOrEqual(990);
  expect(await all(admin.audit())).toEqual([]);
});

test("the trail survives a kill, the loss of the index, a new first admin token, and a backup", async () => {
  const server = await startServer();
  const token = (await cliOf(server).ok(words("token create --admin --name ops"))).trim();
  const [admin, cli] = [await clientOf(server.url, token), cliOf({ url: server.url, token })];
  const [backup, file, restored] = [scratchDir(), join(scratchDir(), "shop.weftlog"), join(scratchDir(), "data")];
  await admin.tenant("shop").create();
  await cli.ok(["tenant", "export", "shop", file]);
  await admin.tenant("shop").delete();
  await cli.ok(["tenant", "import", file]);
  await cli.ok(["backup", backup]);
  const events = await all(admin.audit());
  const actions = [
    "token.create",
    "tenant.create",
    "tenant.export",
    "tenant.delete",
    "tenant.create",
    "tenant.import",
    "backup.create",
  ];
  expect(events.map(({ action }) => action).reverse()).toEqual(actions);

  await server.kill();
  for (const name of ["index", "admin-token"]) rmSync(join(server.data, name), { recursive: true });
  await Promise.all([server.restart(), cli.ok(["restore", backup, "--data", restored, "--resume-tokens"])]);
  expect(await outcomeOf(clientOf(server.url, server.token))).toBe("unauthenticated");
  expect(await cli.json(["audit"])).toEqual({ events });
  expect(await cli.ok(words("audit --tenant shop --limit 1 --since 1h"))).toMatch(
    /^TIME .*\n\S+Z +ops \(\w+\) +tenant.import +shop +shop\b.*\n$/,
  );
  expect(await all((await clientOf((await startServer({ data: restored })).url, token)).audit())).toEqual(events);
});
