import { expect, test } from "vitest";
import { startCluster } from "../../testbed/cluster.ts";
import { newIssuer } from "../../testbed/issuer.ts";
import { until } from "../../testbed/until.ts";
import { all, outcomeOf } from "../access/clients.ts";

test("admin tokens, JWTs, cascades and the audit trail span logs, also through a gateway that forwards", async () => {
  const issuer = await newIssuer();
  const cluster = await startCluster({
    policy: "replace",
    copies: 1,
    storage: 2,
    detectMs: 5000,
    args: { gateway: issuer.args },
  });
  const forwarder = await cluster.add("gateway", { args: ["--logs", "main"] });
  const first = await cluster.connect({ url: cluster.urls[0]! });
  const named = await first.tokens.create({ name: "ops", admin: true });
  await forwarder.ready();
  const ops = await cluster.connect({ url: forwarder.url, token: named.token });
  await ops.logs.add("second");
  await ops.logs.add("second");
  const shard = await ops.shards.add();
  await ops.shards.finalize(shard.name, { graceSeconds: 0 });
  for (const log of ["main", "second"]) {
    await ops.tenant(log).create({ log });
    await ops
      .tenant(log)
      .book("inbox")
      .create({ retention: { seconds: 9000 } });
    await ops.tenant(log).tokens.create();
  }
  await ops.updateDefaults({ quota: { books: 9 } });

  await ops
    .tenant("second")
    .book("inbox")
    .append({ tags: ["bob"], data: "secret" });
  const jwt = await issuer.sign({ tenant: "second", scopes: ["read", "append"], tags: ["ann"] });
  const inbox = (await cluster.connect({ url: forwarder.url, token: jwt })).tenant("second").book("inbox");
  await inbox.append({ tags: ["ann"], data: 1 });
  expect(await outcomeOf(inbox.append({ data: 2 }))).toBe("forbidden");
  expect(await all(inbox.read())).toMatchObject([{ data: 1 }]);

  const ended = new Promise((error) => ops.tenant("second").observe().subscribe({ error }));
  await first.tokens.delete(named.id, { cascade: true });
  expect(await outcomeOf(ops.tokens.create({ admin: true }))).toBe("unauthenticated");
  expect(await ended).toMatchObject({ code: "unauthenticated" });
  for (const log of ["main", "second"]) expect(await all(first.tenant(log).tokens.list())).toEqual([]);
  await until("a server that can be drained", async () => (await outcomeOf(first.servers.drain("storage-2"))) === "ok");

  const events = await all(first.audit());
  const ofTenant = (log: string) =>
    ["tenant.create", "book.create", "token.create"].map((action) => `ops ${action} ${log}`);
  expect(events.map(({ actor, action, tenant = "-" }) => `${actor.name} ${action} ${tenant}`).sort()).toEqual(
    [
      "admin token.create -",
      ...["log.add", "shard.add", "shard.finalize", "defaults.update"].map((action) => `ops ${action} -`),
      ...ofTenant("main"),
      ...ofTenant("second"),
      ...["main", "second", "-"].map((tenant) => `admin token.delete ${tenant}`),
      "admin server.drain -",
      "admin server.drain -",
    ].sort(),
  );
  expect(events).toContainEqual(expect.objectContaining({ action: "shard.add", target: shard.name }));
  const paged = [];
  for (let query: string | undefined = ""; query !== undefined;) {
    const reply = await fetch(`${forwarder.url}/v1/audit?limit=2${query}`, {
      headers: { authorization: `Bearer ${cluster.token}` },
    });
    const page = await reply.json();
    paged.push(...page.events);
    query = page.next && `&after=${page.next}`;
  }
  expect(paged).toEqual(events);
});
