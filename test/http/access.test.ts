import { beforeAll, describe, expect, test } from "vitest";
import { CALLS } from "../../apps/gateway/calls/calls.ts";
import { CALL_ROUTES } from "../../apps/gateway/http/routes/calls.ts";
import { until } from "../../testbed/until.ts";
import { EVENTS, eventsOf, expectProblem, type Gateway, MIB, startGateway } from "./gateway.ts";
import { dial, frameOf, problemIn } from "./raw-socket.ts";

/** Any tenant may ask these, and is told only of itself. */
const ABOUT_ITSELF = new Set(["all.access", "tenant.list", "activity.get"]);

let gateway: Gateway;
beforeAll(async () => void (gateway = await startGateway()));

const one = { records: [{ data: 1 }] };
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

test.each([
  [["read"], ["read", "tail"]],
  [["append"], ["append"]],
  [
    ["append", "read"],
    ["read", "tail", "append", "condition"],
  ],
  [["consume"], ["read", "tail", "group"]],
  [undefined, ["read", "tail", "append", "condition", "group", "book", "trim", "token"]],
])("the scopes %j allow %j and no more", async (scopes, allowed) => {
  for (const kind of KINDS) {
    const tenant = await gateway.tenant();
    const { token } = await tokenFor(kind, tenant, { scopes });
    const attempts: Record<string, [string, string, object?]> = {
      read: ["GET", tenant.records],
      tail: ["GET", `${tenant.book}/tail`],
      append: ["POST", tenant.records, one],
      condition: ["POST", tenant.records, { ...one, unless: [{ tag: "t", after: 0 }] }],
      group: ["PUT", `${tenant.book}%2F$group%2Fg`],
      book: ["PUT", `${tenant.path}/books/new`],
      trim: ["POST", `${tenant.book}/trim`, { through: 1 }],
      token: ["POST", `${tenant.path}/tokens`],
      weight: ["PATCH", tenant.path, { weight: 9 }],
      leave: ["DELETE", tenant.path],
    };
    for (const [name, [method, path, body]] of Object.entries(attempts)) {
      const reply = await gateway.ask(method, path, { token, body });
      const isAllowed = allowed.includes(name) && (name !== "token" || kind === "tenant");
      expect(reply.body.code, `${kind}: ${name}`).toBe(isAllowed ? undefined : "forbidden");
    }
  }
});

test("a prefix bounds books, lists, tenant-wide reads and the tokens that a token makes", async () => {
  const tenant = await gateway.tenant();
  await gateway.must("PUT", `${tenant.path}/books/shop-1`);
  const records = ["orders", "shop-1"].map((book) => ({ book, data: book }));
  await gateway.must("POST", `${tenant.path}/records`, { records });
  const { token } = await tenant.token({ bookPrefix: "shop-", scopes: ["read", "append", "manage"] });
  const ask = (method: string, path: string, body?: object) => gateway.ask(method, tenant.path + path, { token, body });

  expect((await ask("GET", "/books")).body.books).toMatchObject([{ name: "shop-1" }]);
  expect((await ask("GET", "/records")).body.records).toMatchObject([{ data: "shop-1" }]);
  expectProblem(await ask("GET", "/books/orders/records"), "forbidden");
  expectProblem(await ask("POST", "/records", { records }), "forbidden");
  const peek = { records: records.slice(1), unless: [{ book: "orders", after: 0 }] };
  expectProblem(await ask("POST", "/records", peek), "forbidden");
  expectProblem(await ask("POST", "/tokens", { bookPrefix: "s", scopes: ["read"] }), "forbidden");
  expectProblem(await ask("POST", "/tokens", { bookPrefix: "shop-", scopes: ["consume"] }), "forbidden");
  expect((await ask("POST", "/tokens", { bookPrefix: "shop-1", scopes: ["read"] })).status).toBe(201);
});

test("only a read-only token may stand in a URL, and no token or data reaches the log", async () => {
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

describe.each(KINDS)("a %s's token gets the same refusal for another tenant as for one that does not exist", (kind) => {
  async function neighbours() {
    const [own, other] = [await gateway.tenant(), await gateway.tenant()];
    await other.append({ data: "theirs" });
    const { id } = await other.token();
    const state = () => Promise.all(["", "/books", "/tokens"].map((path) => gateway.must("GET", other.path + path)));
    return { own, other, id, token: (await tokenFor(kind, own)).token, state, before: await state() };
  }

  test("on every route", async () => {
    const { own, other, id, token, state, before } = await neighbours();
    const T = "/v1/tenants/:tenant";
    const attempts = [
      ...CALL_ROUTES.filter(({ call }) => !ABOUT_ITSELF.has(call)).map(({ method, path, call }) => ({
        method,
        path,
        body: call === "book.trim" ? { through: 1 } : undefined,
      })),
      { method: "POST", path: `${T}/books/:book/records`, body: one },
      { method: "POST", path: `${T}/records`, body: { records: [{ book: "orders", data: 1 }] } },
      ...[`${T}/records`, `${T}/books/:book/records`].flatMap((path) => [
        { method: "GET", path },
        { method: "GET", path, headers: EVENTS },
      ]),
    ];
    for (const { method, path, ...ask } of attempts) {
      const texts = [];
      for (const name of [other.name, "absent"]) {
        const filled = path.replace(":tenant", name).replace(":book", "orders").replace(":id", id);
        const reply = await gateway.ask(method, filled, { ...ask, token });
        expectProblem(reply, "forbidden");
        expect(reply.headers.has("weftlog-position"), path).toBe(false);
        texts.push(reply.text.replaceAll(name, "NAME"));
      }
      expect(texts[0]).toBe(texts[1]);
    }
    for (const method of ["GET", "DELETE"]) {
      expectProblem(await gateway.ask(method, `${own.path}/tokens/${id}`, { token }), "not_found");
    }
    expect((await gateway.ask("GET", "/v1/tenants", { token })).body.tenants).toMatchObject([{ name: own.name }]);
    expect((await gateway.ask("GET", `${own.path}/records`, { token })).body.records).toEqual([]);
    expect(await state()).toEqual(before);
  });

  test("in every message of the socket", async () => {
    const { own, other, id, token, state, before } = await neighbours();
    const socket = await dial(gateway.url, token);
    const messagesFor = (tenant: string) => {
      const values = Object.entries({
        tenant,
        id,
        book: "orders",
        books: ["orders"],
        through: 1,
        shard: "s1",
        server: "storage",
        log: "main",
        frame: "AA==",
        seqs: [1],
        times: [1],
        floor: 1,
        seq: 1,
        name: "view",
        value: "1",
        binary: false,
        segment: 1,
        from: 1,
        to: 2,
        tenantPrefix: tenant,
        streams: [{}],
        ids: [1],
      });
      const calls = Object.entries(CALLS).map(([name, { params: fields }]) => {
        const params = values.filter(([field]) => field in fields && (field !== "books" || name === "book.placements"));
        if (name === "all.changes") params.push(["after", 0]);
        return { type: "call", name, params: Object.fromEntries(params) };
      });
      const frame = frameOf("1");
      return [
        ...calls.filter(({ name }) => !ABOUT_ITSELF.has(name)),
        { type: "append", request: { tenant, frame } },
        { type: "append", request: { tenant, frame, idempotencyKey: "k" } },
        { type: "append", request: { tenant, frame, producer: { id: new Uint8Array(16), number: 0 } } },
        { type: "read", request: { tenant } },
        { type: "read", request: { tenant, book: "orders", tags: ["t"], latest: true } },
        { type: "subscribe", request: { tenant, book: "orders" }, creditBytes: MIB },
      ];
    };
    const texts = [];
    for (const name of [other.name, "absent"]) {
      const problems = (await Promise.all(messagesFor(name).map(socket.ask))).map(problemIn);
      for (const problem of problems) expect(problem).toEqual({ code: "forbidden", message: expect.any(String) });
      texts.push(JSON.stringify(problems).replaceAll(name, "NAME"));
    }
    expect(texts[0]).toBe(texts[1]);
    const list = await socket.ask({ type: "call", name: "tenant.list", params: {} });
    expect(list).toMatchObject({ answer: { result: { tenants: [{ name: own.name }] } } });
    expect(await state()).toEqual(before);
  });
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
