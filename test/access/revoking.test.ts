import { beforeAll, expect, test } from "vitest";
import type { Client } from "../../packages/sdk/index.ts";
import { MAX_TOKEN_ANCESTORS } from "../../packages/wire/limits.ts";
import { until } from "../../testbed/until.ts";
import { expectProblem, type Gateway, startGateway } from "../http/gateway.ts";
import { all, clientOf, outcomeOf } from "./clients.ts";

let gateway: Gateway;
let admin: Client;

beforeAll(async () => {
  gateway = await startGateway({}, "with lanes");
  admin = await clientOf(gateway.url, gateway.admin);
});

async function newTenant() {
  const { name, path } = await gateway.tenant();
  const { tokens } = admin.tenant(name);
  return {
    name,
    tokens,
    makeAs: ({ token }: { token: string }, label: string) =>
      gateway.ask("POST", `${path}/tokens`, { token, body: { name: label } }),
    names: async () => (await all(tokens.list())).map((token) => token.name!).sort(),
  };
}

test("a cascade takes all descendants, also past a maker that is gone, and a plain revocation takes none", async () => {
  const { name, tokens, makeAs, names } = await newTenant();
  const [root, other] = [await tokens.create({ name: "root" }), await tokens.create({ name: "other" })];
  const child = (await makeAs(root, "child")).body;
  const grandchild = (await makeAs(child, "grandchild")).body;
  await makeAs(other, "other's child");
  expect([root.createdBy, grandchild.createdBy]).toEqual([
    { id: "admin", name: "admin" },
    { id: child.id, name: "child" },
  ]);
  await tokens.delete(child.id);
  expect(await names()).toEqual(["grandchild", "other", "other's child", "root"]);
  const reader = (await clientOf(gateway.url, grandchild.token)).tenant(name);
  const ended = new Promise((error) => reader.observe().subscribe({ error }));
  await until("the subscription", () => gateway.tap.waiting > 0);
  await tokens.delete(root.id, { cascade: true });
  expect(await names()).toEqual(["other", "other's child"]);
  expect(await ended).toMatchObject({ code: "unauthenticated" });
  expect((await admin.tenant(name).usage()).tokens).toBe(2);
});

test("no token escapes a large cascade, although its maker makes more than a step revokes", async () => {
  const { name, tokens, names } = await newTenant();
  const root = await tokens.create({ name: "root" });
  const leaked = (await clientOf(gateway.url, root.token)).tenant(name).tokens;
  await Promise.all(Array.from({ length: 300 }, () => leaked.create()));
  const keepMaking = async () => {
    while ((await outcomeOf(leaked.create())) === "ok");
  };
  await Promise.all([...Array.from({ length: 400 }, keepMaking), tokens.delete(root.id, { cascade: true })]);
  expect(await names()).toEqual([]);
});

test("a chain of living tokens has a limit, which tokens that replace themselves never reach", async () => {
  const { tokens, makeAs } = await newTenant();
  const chain = [await tokens.create()];
  while (chain.length <= MAX_TOKEN_ANCESTORS) chain.push((await makeAs(chain.at(-1)!, "next")).body);
  expectProblem(await makeAs(chain.at(-1)!, "next"), "too_large");
  await tokens.delete(chain[3]!.id);
  expect((await makeAs(chain.at(-1)!, "next")).status).toBe(201);
});

test("a leaked token cannot escape its cascade by replacing itself, however often", async () => {
  const { name, tokens, makeAs, names } = await newTenant();
  const leaked = await tokens.create();
  for (let round = 0, token = leaked; round < 2 * MAX_TOKEN_ANCESTORS; round++) {
    const next = (await makeAs(token, "heir")).body;
    await tokens.delete(token.id);
    token = next;
  }
  const narrow = await tokens.create({ name: "narrow", scopes: ["manage"] });
  const asNarrow = (await clientOf(gateway.url, narrow.token)).tenant(name).tokens;
  expect(await outcomeOf(asNarrow.delete(leaked.id, { cascade: true }))).toBe("not_found");
  await tokens.delete(leaked.id, { cascade: true });
  expect([await names(), (await admin.tenant(name).usage()).tokens]).toEqual([["narrow"], 1]);
  expect(await outcomeOf(tokens.delete(leaked.id, { cascade: true }))).toBe("not_found");
});

test("a tenant's cascade from an admin token stays in that tenant, and the admin's works once that token is gone", async () => {
  const [own, other] = [await newTenant(), await newTenant()];
  const ops = await admin.tokens.create({ name: "ops", admin: true });
  for (const { makeAs } of [own, other]) await makeAs(ops, "by ops");
  const asTenant = (await clientOf(gateway.url, (await own.tokens.create({ name: "own" })).token)).tenant(own.name);
  await asTenant.tokens.delete(ops.id, { cascade: true });
  expect((await own.makeAs(ops, "later")).status).toBe(201);
  expect([await own.names(), await other.names()]).toEqual([["later", "own"], ["by ops"]]);
  await admin.tokens.delete(ops.id);
  await admin.tokens.delete(ops.id, { cascade: true });
  expect([await own.names(), await other.names()]).toEqual([["own"], []]);
  expect(await outcomeOf(admin.tokens.delete(ops.id, { cascade: true }))).toBe("not_found");
});

test("named admin tokens overlap, and one is revoked with what it made in every tenant", async () => {
  const expiresAt = new Date(Date.now() + 3_600_000).toISOString();
  const [old, next] = [
    await admin.tokens.create({ name: "old", admin: true, expiresAt }),
    await admin.tokens.create({ name: "next", admin: true }),
  ];
  const [asOld, asNext] = await Promise.all([clientOf(gateway.url, old.token), clientOf(gateway.url, next.token)]);
  for (const name of ["north", "south", "gone"]) {
    await asOld.tenant(name).create();
    expect(await asOld.tenant(name).tokens.create()).not.toHaveProperty("expiresAt");
  }
  await asOld.tenant("gone").delete();
  await asOld.tokens.create({ name: "back door", admin: true });
  const kept = await asNext.tenant("north").tokens.create();
  const ended = new Promise((error) => asOld.tenant("south").observe().subscribe({ error }));

  await asNext.tokens.delete(old.id, { cascade: true });
  expect(await ended).toMatchObject({ code: "unauthenticated" });
  expect(await outcomeOf(asOld.status())).toBe("unauthenticated");
  expect(await all(asNext.tokens.list())).toMatchObject([{ name: "next", admin: true }]);
  expect(await all(admin.tenant("north").tokens.list())).toMatchObject([{ id: kept.id }]);
  expect(await all(admin.tenant("south").tokens.list())).toEqual([]);
  const [event] = await all(admin.tenant("south").audit());
  expect(event).toMatchObject({ action: "token.delete", actor: { name: "next" }, details: { ancestor: old.id } });
});

test("an admin token takes no limit that it would not obey", async () => {
  for (const limit of [
    { scopes: ["read"] },
    { tenantPrefix: "a" },
    { books: ["a"] },
    { tags: ["a"] },
    { bookPrefix: "a" },
  ])
    expectProblem(await gateway.ask("POST", "/v1/tokens", { body: { admin: true, ...limit } }), "invalid");
});
