/** Two gateways on one log, either of which can be made to answer as if it were cut off from its cluster. */
import { pino } from "pino";
import { expect, test } from "vitest";
import type { Service } from "../../apps/gateway/contract/service.ts";
import { buildHttpServer } from "../../apps/gateway/http-server.ts";
import { connect, type ErrorCode, WeftlogError } from "../../packages/sdk/index.ts";
import { defer } from "../../testbed/cleanup.ts";
import { until } from "../../testbed/until.ts";
import { startGateway } from "../http/gateway.ts";
import { dataOf, range } from "./records.ts";

async function behindFailing(code: ErrorCode, alone = false) {
  const good = await startGateway();
  const real = good.service;
  const fault = { isOn: false, calls: 0, hellos: 0 };
  const refuse = () => Promise.reject(new WeftlogError(code, "cut off"));
  const service: Service = {
    whyNotReady: () => undefined,
    authenticate: (token) => (fault.hellos++, real.authenticate(token)),
    call: (token, request) => (fault.calls++, fault.isOn ? refuse() : real.call(token, request)),
    read: (token, request, signal) => (fault.isOn ? refuse() : real.read(token, request, signal)),
    claim: (token, claim, signal) => real.claim(token, claim, signal),
    async append(token, request) {
      if (fault.isOn && code === "outcome_unknown") await real.append(token, request);
      return fault.isOn ? refuse() : real.append(token, request);
    },
  };
  const app = await buildHttpServer({ service, logger: pino({ level: "silent" }) });
  defer(() => app.close());
  const url = await app.listen({ host: "127.0.0.1", port: 0 });
  const client = await connect({
    url: alone ? url : [url, good.url],
    token: good.admin,
    retryMs: alone ? 2500 : 30_000,
  });
  defer(() => client.close());
  const tenant = await good.tenant();
  const book = client.tenant(tenant.name).book("orders");
  await book.append({ data: 0 });
  fault.isOn = true;
  fault.calls = 0;
  return { client, book, fault, tenant };
}

test.for(["unavailable", "outcome_unknown"] as const)(
  "appends move on from a gateway that answers %s",
  async (code) => {
    const { book, tenant } = await behindFailing(code);
    await Promise.all(range(20).map((n) => book.append({ data: n + 1 })));
    expect(await tenant.data()).toEqual(range(21));
  },
);

test("reads, calls and subscriptions move on too", async () => {
  const [reader, caller, follower] = await Promise.all(range(3).map(() => behindFailing("unavailable")));
  const seen: unknown[] = [];
  follower!.book.observe().subscribe(({ data }) => seen.push(data));
  const [data, info] = await Promise.all([dataOf(reader!.book.read()), caller!.book.get()]);
  expect(data).toEqual([0]);
  expect(info.name).toBe("orders");
  await follower!.tenant.append({ data: 1 });
  await until("both records", () => seen.length === 2);
  expect(seen).toEqual([0, 1]);
});

test("a client's only gateway keeps its connection, and the failure its code", async () => {
  const { book, fault } = await behindFailing("unavailable", true);
  const { hellos } = fault;
  await expect(book.append({ data: 1 })).rejects.toMatchObject({ code: "unavailable" });
  expect(fault.hellos).toBe(hellos);
});

test("adding a shard is repeated after an unknown outcome only if it has a name", async () => {
  const { client, fault } = await behindFailing("outcome_unknown", true);
  await expect(client.shards.add()).rejects.toMatchObject({ code: "outcome_unknown" });
  expect(fault.calls).toBe(1);
  await expect(client.shards.add({ shard: "fast" })).rejects.toMatchObject({ code: "outcome_unknown" });
  expect(fault.calls).toBeGreaterThan(2);
});
