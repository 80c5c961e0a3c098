import { Value } from "typebox/value";
import { beforeAll, expect, test } from "vitest";
import { localClient } from "../../apps/gateway/socket/local-client.ts";
import { functions } from "../../packages/sdk/libraries/functions/index.ts";
import { defer } from "../../testbed/cleanup.ts";
import { until } from "../../testbed/until.ts";
import { describedPaths } from "./description.ts";
import { expectProblem, type Gateway, startGateway } from "./gateway.ts";

let gateway: Gateway;
beforeAll(async () => void (gateway = await startGateway()));

/** A tenant with the app `travel`, which nobody serves yet. */
async function agency() {
  const tenant = await gateway.tenant();
  const client = await localClient(gateway.service, gateway.admin);
  defer(() => client.close());
  const app = functions(client.tenant(tenant.name), "travel");
  const at = (name: string, id: string) =>
    `${tenant.path}/functions/travel/${encodeURIComponent(name)}/invocations/${encodeURIComponent(id)}`;
  return { ...tenant, app, at };
}

async function expectDescribed(method: string, { status, body }) {
  const paths = await describedPaths(gateway);
  const { responses } = paths["/v1/tenants/{tenant}/functions/{app}/{name}/invocations/{id}"][method];
  expect(Value.Errors(responses[status].content["application/json"].schema, body)).toEqual([]);
}

test("racing starts make one invocation, which waits for a worker and runs once", async () => {
  const { app, at } = await agency();
  const path = at("double", "a/b c");
  const body = { input: 21, book: "orders" };
  const starts = await Promise.all(["PUT", "POST", "PUT"].map((method) => gateway.ask(method, path, { body })));
  expect(starts.map(({ status }) => status).toSorted((a, b) => a - b)).toEqual([200, 200, 201]);
  for (const start of starts) {
    expect(start.body).toMatchObject({ id: "a/b c", function: "double", book: "orders", state: "pending" });
    await expectDescribed("put", start);
  }
  expect(await gateway.must("GET", `${path}?wait=0.01`)).toMatchObject({ state: "pending" });

  const waiting = gateway.ask("GET", `${path}?wait=100`);
  const inputs: number[] = [];
  await app.serve({ double: async (input: number) => (inputs.push(input), 2 * input) });
  expect((await waiting).body).toMatchObject({ state: "succeeded", result: 42 });
  await expectDescribed("get", await waiting);
  expect(await gateway.must("POST", path, body)).toMatchObject({ created: false, result: 42 });
  expect(await app.invoke("double", 21, { id: "a/b c", book: "orders" })).toBe(42);
  expect(inputs).toEqual([21]);
});

test("a start can wait for the result, whatever JSON it is, or for the failure", async () => {
  const { app, at } = await agency();
  const fail = () => Promise.reject(new RangeError("no rooms"));
  await app.serve({ echo: async (input) => input, fail }, { retry: { attempts: 1 } });
  for (const [id, text] of ["null", "false", '""', '{"__proto__":{"a":[1]}}'].entries()) {
    const reply = await gateway.ask("PUT", `${at("echo", `${id}`)}?wait=100`, { body: `{"input":${text}}` });
    expect(reply.text).toContain(`"result":${text}`);
  }
  expect(await gateway.must("PUT", `${at("echo", "none")}?wait=100`)).toMatchObject({ state: "succeeded" });
  const failed = await gateway.ask("POST", `${at("fail", "f")}?wait=100`);
  expect(failed.body).toMatchObject({ state: "failed", error: { name: "RangeError", message: "no rooms" } });
  await expectDescribed("post", failed);
});

test("a wrong id, function, input or parameter is refused", async () => {
  const { at } = await agency();
  const path = at("reserve", "7");
  expectProblem(await gateway.ask("GET", `${path}?wait=300`), "not_found");
  await gateway.must("PUT", path, { input: 1 });
  expectProblem(await gateway.ask("GET", `${at("reserve", "8")}?wait=300`), "not_found");
  expectProblem(await gateway.ask("GET", `${at("cancel", "7")}?wait=300`), "not_found");
  expectProblem(await gateway.ask("PUT", path, { body: { input: 2 } }), "idempotency_mismatch");
  expectProblem(await gateway.ask("PUT", at("cancel", "7"), { body: { input: 1 } }), "idempotency_mismatch");
  expectProblem(await gateway.ask("PUT", at("reserve", "8"), { body: { hotel: 1 } }), "invalid", { field: "hotel" });
  expectProblem(await gateway.ask("PUT", `${at("reserve", "8")}?wait=301`), "invalid", { field: "wait" });
  expectProblem(await gateway.ask("PUT", at("reserve", "x".repeat(256))), "too_large", { field: "id" });
  expectProblem(await gateway.ask("GET", at("reserve", "8")), "not_found");
  expectProblem(await gateway.ask("PUT", "/v1/tenants/nobody/functions/travel/reserve/invocations/7"), "not_found");
});

test("a request has the rights of its token", async () => {
  const { at, token } = await agency();
  await gateway.must("PUT", at("reserve", "7"));
  const statuses = async (id: string, { token }) => [
    (await gateway.ask("GET", at("reserve", "7"), { token })).status,
    (await gateway.ask("PUT", at("reserve", id), { token })).status,
  ];
  expect(await statuses("a", await token({ scopes: ["read"] }))).toEqual([200, 403]);
  expect(await statuses("b", await token({ scopes: ["read", "append"], bookPrefix: "travel" }))).toEqual([200, 201]);
  expect(await statuses("c", await token({ bookPrefix: "orders" }))).toEqual([403, 403]);
  expect(await statuses("d", await (await gateway.tenant()).token())).toEqual([403, 403]);
});

test("a caller that leaves stops waiting, and its invocation stays", async () => {
  const { at } = await agency();
  const leaving = new AbortController();
  const asked = gateway.ask("PUT", `${at("reserve", "7")}?wait=300`, { signal: leaving.signal });
  await until("the wait", () => gateway.tap.waiting > 0);
  leaving.abort();
  await expect(asked).rejects.toThrow("aborted");
  await until("the wait to end", () => gateway.tap.waiting === 0);
  expect(await gateway.must("GET", at("reserve", "7"))).toMatchObject({ state: "pending" });
});

test("successive requests append under one producer, also after the tenant was made anew", async () => {
  const { at, path } = await agency();
  for (let round = 0; round < 2; round++) {
    for (let id = 0; id < 5; id++) await gateway.must("PUT", at("reserve", `${id}`));
    expect((await gateway.must("GET", `${path}/usage`)).producers).toBe(1);
    await gateway.must("DELETE", path);
    await gateway.must("PUT", path);
  }
});

test("invocations are listed, signalled once for a key, and steered only with the right function and scope", async () => {
  const { app, at, path } = await agency();
  await app.serve({ trip: (_, call) => Promise.all([call.waitFor("go"), call.waitFor("go")]) });
  for (const id of ["a", "b", "c"]) await gateway.must("PUT", at("trip", id));
  const list = (query) => gateway.must("GET", `${path}/functions/travel/invocations?${query}`);
  const first = await list("state=pending&limit=2");
  expect([first.invocations, (await list(`after=${first.next}`)).invocations]).toMatchObject([
    [{ id: "c" }, { id: "b" }],
    [{ id: "a" }],
  ]);
  expect(await Promise.all(["id=a&state=failed", "id=a&stuck=true", "stuck=true", "id=a"].map(list))).toMatchObject([
    { invocations: [] },
    { invocations: [] },
    { invocations: [] },
    { invocations: [{ id: "a" }] },
  ]);
  expect(await gateway.must("GET", `${path}/functions`)).toEqual({ apps: [{ name: "travel", functions: ["trip"] }] });

  const signal = (value, key) =>
    gateway.ask("POST", `${at("trip", "a")}/signals/go`, { body: { value }, headers: { "idempotency-key": key } });
  for (const [value, key] of [
    [1, "k"],
    [1, '"k"'],
    [2, "l"],
  ])
    expect((await signal(value, key)).status).toBe(200);
  expect(await app.result("a")).toEqual([1, 2]);
  expectProblem(await signal(3, "m"), "condition_failed");
  expectProblem(await gateway.ask("POST", `${at("trip", "a")}/retry`), "condition_failed");

  const { token } = await gateway.must("POST", `${path}/tokens`, { scopes: ["read"] });
  expectProblem(await gateway.ask("POST", `${at("trip", "b")}/cancel`, { token }), "forbidden");
  expectProblem(await gateway.ask("POST", `${at("other", "b")}/cancel`), "not_found");
  const history = await gateway.ask("GET", `${at("trip", "b")}/history`, { token });
  expect(history.body).toMatchObject({ state: "pending" });
  expect(history.body.cancelling).toBeUndefined();
  await gateway.must("POST", `${at("trip", "b")}/cancel`);
  expect(await gateway.must("GET", `${at("trip", "b")}?wait=100`)).toMatchObject({ state: "cancelled" });
});
