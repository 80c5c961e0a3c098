/** What an EventSource is told. test/cluster/outside-clients.test.ts has a real one follow it. */
import { beforeAll, expect, test, vi } from "vitest";
import { WeftlogError } from "../../packages/wire/errors.ts";
import { EVENTS, eventsOf, expectProblem, type Gateway, startGateway } from "./gateway.ts";

let gateway: Gateway;
beforeAll(async () => void (gateway = await startGateway({ corsOrigins: ["*"] })));

const ROUTES = ["books/s/records", "records", "streams/s?offset=-1&live=sse"];
const ID = "0000000000000001";
const RESUMING = { ...EVENTS, "last-event-id": ID, origin: "https://app.example" };

async function expectRetry(response: Response, code: string) {
  expect([response.status, response.headers.get("access-control-allow-origin")]).toEqual([200, "*"]);
  const events = eventsOf(response);
  const retry = expect.stringMatching(/^\d{4}$/);
  expect(await events.next()).toEqual({ retry, id: ID, event: "problem", data: expect.stringContaining(code) });
  expect(await events.next()).toBeUndefined();
}

test.each(ROUTES)("on %s, only an EventSource gets 200 for a failure, and only for one that passes", async (route) => {
  const path = `${(await gateway.tenant()).path}/${route}`;
  using authenticate = vi.spyOn(gateway.service, "authenticate");
  for (const code of ["unavailable", "outcome_unknown"] as const) {
    authenticate.mockRejectedValue(new WeftlogError(code, "away"));
    await expectRetry(await gateway.send("GET", path, { headers: RESUMING }), code);
    // The Durable Streams client retries an error status, and gives up in silence after three short streams.
    expectProblem(await gateway.ask("GET", path), code);
  }
  authenticate.mockRejectedValue(new WeftlogError("unauthenticated", "revoked"));
  expectProblem(await gateway.ask("GET", path, { headers: RESUMING }), "unauthenticated");
});

test.each(ROUTES)("on %s, an EventSource whose lost connection still counts is asked to come again", async (route) => {
  const tenant = await gateway.tenant();
  await gateway.must("PUT", `${tenant.path}/streams/s`);
  await gateway.must("PATCH", tenant.path, { quota: { subscriptions: 1 } });
  const path = `${tenant.path}/${route}`;
  await eventsOf(await gateway.send("GET", path, { headers: EVENTS })).next();
  await expectRetry(await gateway.send("GET", path, { headers: RESUMING }), "subscriptions");
  const { status, headers } = await gateway.ask("GET", path, { headers: EVENTS });
  expect([status, headers.has("retry-after")]).toEqual([route.startsWith("streams") ? 402 : 429, false]);
});
