/** What test/access/matrix.test.ts leaves out: a token's form, its end, and what tenants could share by mistake. */
import { hash } from "node:crypto";
import { beforeAll, expect, test } from "vitest";
import { FrameBuilder } from "../../packages/wire/frame.ts";
import { PRODUCER_ID_BYTES } from "../../packages/wire/requests.ts";
import { until } from "../../testbed/until.ts";
import { EVENTS, eventsOf, expectProblem, type Gateway, MIB, startGateway } from "./gateway.ts";
import { dial, frameOf, problemIn } from "./raw-socket.ts";

let gateway: Gateway;
beforeAll(async () => void (gateway = await startGateway()));

const KINDS = ["tenant", "service"];

/** A token of either kind that reaches just this tenant, and its path. */
async function tokenFor(kind: string, tenant: { name: string; path: string }, settings: object = {}) {
  const [path, more] = kind === "tenant" ? [`${tenant.path}/tokens`] : ["/v1/tokens", { tenantPrefix: tenant.name }];
  const { id, token } = await gateway.must("POST", path, { ...settings, ...more });
  return { token, path: `${path}/${id}` };
}

test("a request without a good token is unauthenticated", async () => {
  const tenant = await gateway.tenant();
  const { token } = await tenant.token();
  for (const bad of [null, "nonsense", token.slice(0, -2), `${token} ${token}`, `${gateway.admin}x`]) {
    const reply = await gateway.ask("GET", tenant.records, { token: bad });
    expectProblem(reply, "unauthenticated");
    expect(reply.headers.get("www-authenticate")).toBe("Bearer");
  }
});

test("no token or data reaches the log, not even a token in a URL", async () => {
  const tenant = await gateway.tenant();
  await tenant.append({ data: "private words" });
  const reader = (await tenant.token({ scopes: ["read"] })).token;
  const writer = (await tenant.token()).token;
  const ask = (path: string, token: string) => gateway.ask("GET", `${path}?access_token=${token}`, { token: null });
  expect((await ask(tenant.records, reader)).body.records).toHaveLength(1);
  expectProblem(await ask(tenant.records, writer), "forbidden");
  expectProblem(await ask(tenant.records, gateway.admin), "forbidden");
  for (const path of ["/nowhere", "/v1/tenants/%zz"]) expect((await ask(path, reader)).text).not.toContain(reader);

  const log = gateway.logLines.join();
  expect(log).toContain("/v1/tenants/:tenant/books/:book/records");
  for (const secret of [reader, writer, gateway.admin, "private words"]) expect(log).not.toContain(secret);
});

test.each([
  ...KINDS.flatMap((kind) => [
    [kind, "is revoked"],
    [kind, "expires"],
  ]),
  ["tenant", "loses its tenant"],
])("a %s's token that %s ends its streams and polls", async (kind, end) => {
  const tenant = await gateway.tenant();
  const expiresAt = end === "expires" ? new Date(Date.now() + 3000).toISOString() : undefined;
  const { path, token } = await tokenFor(kind, tenant, { expiresAt });
  const [response, socket] = await Promise.all([
    gateway.send("GET", tenant.records, { token, headers: EVENTS }),
    dial(gateway.url, token),
  ]);
  const events = eventsOf(response);
  const poll = gateway.ask("GET", `${tenant.records}?wait=300`, { token });
  socket.send({ type: "subscribe", id: 1, request: { tenant: tenant.name, book: "orders" }, creditBytes: MIB });
  if (end !== "expires") {
    await until("all three to wait", () => gateway.tap.waiting === 3);
    await gateway.must("DELETE", end === "is revoked" ? path : tenant.path);
  }

  const event = await events.nextWithData();
  expect([event?.event, JSON.parse(event!.data!).code]).toEqual(["problem", "unauthenticated"]);
  expect(await events.next()).toBeUndefined();
  expectProblem(await poll, "unauthenticated");
  const error = await until("the subscription's end", () => socket.inbox.find(({ type }) => type === "error"));
  expect(problemIn(error)?.code).toBe("unauthenticated");
  const append = await socket.ask({ type: "append", request: { tenant: tenant.name, frame: frameOf("1") } });
  expect(problemIn(append)?.code).toBe("unauthenticated");
  expectProblem(await gateway.ask("GET", tenant.records, { token }), "unauthenticated");
});

test("two tenants that use one producer id or idempotency key do not meet", async () => {
  for (const identity of [{ idempotencyKey: "same" }, { producer: { id: new Uint8Array(16).fill(1), number: 0 } }]) {
    for (const data of [1, 2]) {
      const tenant = await gateway.tenant();
      const socket = await dial(gateway.url, (await tenant.token()).token);
      await socket.ask({ type: "append", request: { tenant: tenant.name, frame: frameOf(`${data}`), ...identity } });
      expect(await tenant.data()).toEqual([data]);
    }
  }
});

test("a token with tags cannot use up another caller's idempotency key by its choice of a producer id", async () => {
  const tenant = await gateway.tenant();
  const [ann, bob] = [await tenant.token({ tags: ["ann"] }), await tenant.token()];
  const builder = new FrameBuilder();
  builder.begin(1);
  builder.record("orders", { tags: ["ann"] }, "1", false);
  const producer = { id: hash("sha256", "key", "buffer").subarray(0, PRODUCER_ID_BYTES), number: 0 };
  const socket = await dial(gateway.url, ann.token);
  await socket.ask({ type: "append", request: { tenant: tenant.name, frame: builder.finish(), producer } });
  const [body, headers] = [{ records: [{ data: 2, tags: ["bob"] }] }, { "idempotency-key": "key" }];
  expect((await gateway.ask("POST", tenant.records, { token: bob.token, body, headers })).status).toBe(200);
});
