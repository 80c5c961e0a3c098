import { once } from "node:events";
import type { IncomingMessage } from "node:http";
import { get } from "node:https";
import { json } from "node:stream/consumers";
import { expect, test } from "vitest";
import { until } from "../../testbed/until.ts";
import { selfSigned } from "./certificate.ts";
import { EVENTS, eventsOf, expectProblem, fill, MIB, startGateway } from "./gateway.ts";
import { dial, frameOf, problemIn } from "./raw-socket.ts";

test("closing ends streams and polls, refuses what is new, and lets appends in flight answer", async () => {
  const gateway = await startGateway({ timeouts: { graceMs: 600_000 } });
  const [tenant, backlog] = [await gateway.tenant(), await gateway.tenant()];
  await fill(backlog, 24);
  (await gateway.raw(gateway.head(`GET ${backlog.records}`, "Accept: text/event-stream"))).socket.pause();
  await gateway.raw("");
  await gateway.readsStop();

  const events = eventsOf(await gateway.send("GET", tenant.records, { headers: EVENTS }));
  const poll = tenant.data("wait=300");
  const socket = await dial(gateway.url, gateway.admin);
  socket.send({ type: "subscribe", id: 1, request: { tenant: tenant.name }, creditBytes: MIB });
  let release = () => {};
  const held = new Promise<void>((resolve) => (release = resolve));
  gateway.tap.beforeAppend = () => held;
  const appendsBefore = gateway.tap.appends;
  const append = { type: "append", request: { tenant: tenant.name, frame: frameOf("2") } };
  const answers = Promise.all([tenant.append({ data: 1 }), socket.ask(append)]);
  await until("all to be in flight", () => gateway.tap.appends === appendsBefore + 2 && gateway.tap.waiting >= 3);

  const closing = gateway.app.close();
  expect(await poll).toEqual([]);
  expect(await events.nextWithData()).toBeUndefined();
  expectProblem(await gateway.ask("GET", "/readyz"), "unavailable");
  const again = await gateway.send("GET", tenant.records, { headers: { ...EVENTS, "last-event-id": "1" } });
  expect([again.status, await again.text()]).toEqual([200, expect.stringMatching(/^retry: ?\d+$/m)]);
  expect(problemIn(await socket.ask(append))?.code).toBe("unavailable");
  release();
  expect(await answers).toMatchObject([
    { first: expect.any(Number) },
    { verdict: { outcome: "judged", refusals: { length: 0 } } },
  ]);
  expect(await socket.closed).toBe(1001);
  await closing;
});

test("closing cuts off a request that outlasts the grace period", async () => {
  const gateway = await startGateway({ timeouts: { graceMs: 50 } });
  const upload = await gateway.raw(gateway.head("PUT /v1/tenants/t", "Content-Length: 2", "Expect: 100-continue"));
  await upload.got(/100 Continue/);
  await Promise.all([gateway.app.close(), once(upload.socket, "close")]);
});

test("a request that dawdles and a peer that is dead are dropped, while a stream lives on", async () => {
  const gateway = await startGateway({ timeouts: { headMs: 1000, requestMs: 1000, silenceMs: 1500 } });
  const tenant = await gateway.tenant();
  const events = eventsOf(await gateway.send("GET", tenant.records, { headers: EVENTS }));
  const alive = await dial(gateway.url, gateway.admin);
  const dead = await dial(gateway.url, gateway.admin, { autoPong: false });
  const slowHead = await gateway.raw("GET /healthz HTTP/1.1\r\n");
  const slowBody = await gateway.raw(`${gateway.head(`POST ${tenant.records}`, "Content-Length: 99")}{`);
  await Promise.all([slowHead.got(/in time/), slowBody.got(/in time/), dead.closed]);

  await alive.ask({ type: "append", request: { tenant: tenant.name, frame: frameOf("1") } });
  expect((await events.nextWithData())?.data).toContain('"data":1');
});

test("a connection's pipelined requests are bounded, its reads run one at a time, and all end with it", async () => {
  const gateway = await startGateway();
  const tenant = await gateway.tenant();
  const { socket } = await gateway.raw(gateway.head(`GET ${tenant.records}?wait=300`).repeat(40));
  await gateway.readsStop();
  expect(gateway.tap.waiting).toBe(1);
  socket.destroy();
  await until("the reads to end", () => gateway.tap.waiting === 0);
  await once((await gateway.raw(gateway.head(`GET ${tenant.records}?wait=300`).repeat(100))).socket, "close");
});

test("serves HTTP and the socket over TLS", async () => {
  const tls = selfSigned();
  const gateway = await startGateway({ tls });
  const url = `https://127.0.0.1:${gateway.port}`;
  const response = await new Promise<IncomingMessage>((resolve, reject) => {
    get(`${url}/healthz`, { ca: tls.cert }, resolve).on("error", reject);
  });
  expect(await json(response)).toEqual({ status: "ok" });
  expect((await dial(url, gateway.admin, { ca: tls.cert })).greeting?.type).toBe("welcome");
  await expect(fetch(`http://127.0.0.1:${gateway.port}/healthz`)).rejects.toThrow("fetch failed");
});

test("CORS is off unless asked for, and then covers replies, problems and streams of listed origins", async () => {
  const origin = "https://app.example";
  const allowed = (reply: { headers: Headers }) => reply.headers.get("access-control-allow-origin");
  expect(allowed(await (await startGateway()).ask("GET", "/healthz", { headers: { origin } }))).toBeNull();

  const gateway = await startGateway({ corsOrigins: [origin] });
  const { records } = await gateway.tenant();
  const headers = { origin, "access-control-request-method": "PATCH" };
  const preflight = await gateway.ask("OPTIONS", records, { token: null, headers });
  expect([preflight.status, allowed(preflight)]).toEqual([204, origin]);
  expect(preflight.headers.get("access-control-allow-methods")).toContain("PATCH");
  expect(preflight.headers.get("access-control-allow-headers")).toContain("Idempotency-Key");

  const page = await gateway.ask("GET", records, { headers: { origin } });
  expect(page.headers.get("access-control-expose-headers")).toContain("Weftlog-Position");
  const problem = await gateway.ask("GET", records, { token: null, headers: { origin } });
  const stream = await gateway.send("GET", records, { headers: { origin, ...EVENTS } });
  expect([page, problem, stream].map(allowed)).toEqual([origin, origin, origin]);
  expect(allowed(await gateway.ask("GET", records, { headers: { origin: "https://other.example" } }))).toBeNull();
});
