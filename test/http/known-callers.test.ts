/** The second request of a token is admitted from what the first one looked up. */
import { beforeAll, expect, onTestFinished, test, vi } from "vitest";
import { type Caller, KnownCallers } from "../../apps/gateway/http/known-callers.ts";
import { expectProblem, type Gateway, startGateway } from "./gateway.ts";

let gateway: Gateway;
beforeAll(async () => void (gateway = await startGateway({}, "with lanes")));

const body = { records: [{ data: 1 }] };

async function knownCaller(settings?: object) {
  const tenant = await gateway.tenant();
  const { id, token } = await tenant.token(settings);
  const append = (path = tenant.records) => gateway.ask("POST", path, { token, body });
  expect((await append()).status).toBe(200);
  const { appends } = gateway.tap;
  expect((await append()).status).toBe(200);
  expect(gateway.tap.appends, "appends that took no lane").toBe(appends);
  return { tenant, id, token, append };
}

test("a known token keeps to its tenant, its books and its scopes, and leaves nothing in the budgets", async () => {
  const { tenant, token, append } = await knownCaller({ scopes: ["append"], bookPrefix: "ord" });
  const other = await gateway.tenant();
  expectProblem(await append(other.records), "forbidden");
  expectProblem(await append(`${tenant.records}?access_token=${token}`), "invalid", { field: "access_token" });
  expectProblem(await gateway.ask("GET", tenant.records, { token }), "forbidden");
  const { last } = await tenant.append({ data: 2 });
  const refusal = await append(`${tenant.path}/books/users/records`);
  expectProblem(refusal, "forbidden");
  expect(Number(refusal.headers.get("weftlog-position"))).toBeGreaterThanOrEqual(last);
  expect([await tenant.data(), await other.data()]).toEqual([[1, 1, 2], []]);
  expect(gateway.held()).toEqual({ requests: 0, bodies: 0, replies: 0 });
});

test("a revocation holds at once, even for a request whose body is still arriving", async () => {
  const { tenant, id, token, append } = await knownCaller();
  const text = JSON.stringify(body);
  const head = gateway.head(`POST ${tenant.records}`, `Content-Length: ${text.length}`, "Expect: 100-continue");
  const { socket, got } = await gateway.raw(head.replace(gateway.admin, token));
  await got(/100 Continue/);
  await gateway.must("DELETE", `${tenant.path}/tokens/${id}`);
  socket.write(text);
  await got(/HTTP\/1.1 401/);
  expectProblem(await append(), "unauthenticated");
  expect(await tenant.data()).toEqual([1, 1]);
});

test("a new quota and an expiry hold at once", async () => {
  const { tenant, append } = await knownCaller({ expiresAt: new Date(Date.now() + 60_000).toISOString() });
  await gateway.must("PATCH", tenant.path, { quota: { appendRecordsPerSecond: 0 } });
  expectProblem(await append(), "quota_exceeded");
  const { now } = Date;
  const clock = vi.spyOn(Date, "now").mockImplementation(() => now() + 61_000);
  onTestFinished(() => clock.mockRestore());
  expectProblem(await append(), "unauthenticated");
});

test("a known token is told the log's present position, and not that of its first request", async () => {
  const { tenant, token } = await knownCaller();
  const known = new KnownCallers(gateway.service);
  known.add(`Bearer ${token}`, { token, identity: await gateway.service.authenticate(token) } as Caller);
  const { last } = await tenant.append({ data: 2 });
  expect(known.find(`Bearer ${token}`)?.identity.position).toBeGreaterThanOrEqual(last);
});
