import { subscribe, unsubscribe } from "node:diagnostics_channel";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { beforeAll, expect, test } from "vitest";
import { within } from "../../packages/primitives/abort.ts";
import { connect } from "../../packages/sdk/index.ts";
import { CLIENT_TYPES } from "../../packages/wire/socket.ts";
import { defer } from "../../testbed/cleanup.ts";
import { Random } from "../../testbed/random.ts";
import { startServer } from "../../testbed/server.ts";
import { until } from "../../testbed/until.ts";
import { describedPaths } from "../http/description.ts";
import { startGateway } from "../http/gateway.ts";
import { httpRequests, SOCKET_FORMS, socketRequests } from "./requests.ts";
import { openSender } from "./sender.ts";
import { makeTenants, TENANT, TO_READ } from "./tenants.ts";

const SEED = Number(process.env.WEFTLOG_SEED ?? 1);
const QUIET_PAUSE_MS = 40;
const MIB = 1024 * 1024;
const NODE_OPTIONS = `${process.env.NODE_OPTIONS} --max-old-space-size=384 --expose-gc --require ${join(import.meta.dirname, "report-memory.cjs")}`;

test("every route and type of message has its forms", async () => {
  // Fastify tells of each server as it is made, and so before any route is added.
  const added: string[] = [];
  const watch = ({ fastify }) => fastify.addHook("onRoute", ({ method, url }) => void added.push(`${method} ${url}`));
  subscribe("fastify.initialization", watch);
  const paths = await describedPaths(await startGateway().finally(() => unsubscribe("fastify.initialization", watch)));
  const covered = new Set(httpRequests(paths, "token").map(({ kind }) => kind));
  // These take no token and no arguments. Any other route that is not described fails here.
  const open = /^(HEAD|OPTIONS) |^GET \/(console\/.*|v1\/socket)?$/;
  const routes = added.map((name) => name.replaceAll(/:(\w+)/g, "{$1}").replace("*", "{path}"));
  expect(routes.length).toBeGreaterThan(covered.size);
  expect(routes.filter((route) => !covered.has(route) && !open.test(route))).toEqual([]);
  expect(Object.keys(SOCKET_FORMS).toSorted()).toEqual(CLIENT_TYPES.toSorted());
});

let world;
beforeAll(async () => {
  const server = await startServer({ env: { NODE_OPTIONS }, args: ["--cache-mb", "16", "--aux-mb", "64"] });
  const clientOf = async (token, options = {}) => {
    const client = await connect({ url: server.url, token, silenceMs: 60_000, ...options });
    defer(() => client.close());
    return client;
  };
  const tenants = await makeTenants(await clientOf(server.token), server.url);
  const paths = await describedPaths(server);
  const requests = [...httpRequests(paths, tenants.token), ...socketRequests()];
  // With no retries, so that a refusal or a lost connection shows.
  const book = (await clientOf(tenants.quietToken, { retryMs: 0 })).tenant("quiet").book("book");
  let reports = 0;

  const get = (path, token) => fetch(server.url + path, { headers: { authorization: `Bearer ${token}` } });
  world = {
    ...tenants,
    server,
    requests,
    get,
    /** The quiet tenant appends on its socket, and reads the record back over HTTP. */
    async serveQuiet() {
      const { last } = await book.append({ data: "quiet" });
      const page = await (
        await get(`/v1/tenants/quiet/books/book/records?after=${last - 1}`, tenants.quietToken)
      ).json();
      expect(page.records).toMatchObject([{ seq: last, data: "quiet" }]);
    },
    /** What requests hold of each budget. */
    async held() {
      const text = await (await get("/metrics", server.token)).text();
      const series = [...text.matchAll(/^weftlog_held_bytes\{budget="(\w+)"\} (\S+)/gm)];
      return Object.fromEntries(series.map(([, budget, bytes]) => [budget, Number(bytes)]));
    },
    async memoryMib() {
      process.kill(server.pid, "SIGUSR2");
      const pattern = new RegExp(`memory report ${++reports}: (\\d+)`);
      return Number((await until("the report", () => pattern.exec(server.output())))[1]);
    },
  };
  world.memoryBefore = await world.memoryMib();
});

/** Runs `work` with the quiet tenant being served all the while, and names it if anything fails. */
async function beside(requests, work) {
  let isOver = false;
  const quiet = async () => {
    // With no pause, serving the quiet tenant would use much of the CPU time that this test takes.
    do await Promise.all([world.serveQuiet(), sleep(QUIET_PAUSE_MS)]);
    while (!isOver);
  };
  try {
    await Promise.all([work().finally(() => (isOver = true)), quiet()]);
  } catch (cause) {
    const names = requests.map(({ kind, form }) => `${kind}: ${form}`).join("\n");
    throw new Error(`with WEFTLOG_SEED=${SEED}, beside\n${names}\n${world.server.output().slice(-2000)}`, { cause });
  }
}

function inGroups(requests, size) {
  const random = new Random(SEED);
  const shuffled = requests.map((request) => [random.next(), request]).sort(([a], [b]) => a - b);
  return Array.from({ length: Math.ceil(requests.length / size) }, (_, group) =>
    shuffled.slice(group * size, (group + 1) * size).map(([, request]) => request),
  );
}

test("the largest and deepest form of every request leaves the server serving", { timeout: 400_000 }, async () => {
  const outcomes = new Map();
  for (const group of inGroups(world.requests, 24)) {
    await world.mend();
    const ask = async (request) => {
      const sender = await openSender(request, world.server.url, world.token);
      sender.send(request.bytes(0));
      // A long poll never answers, and neither does a cancel.
      const mayWait = /wait|live/.test(request.form) || ["cancel", "credit", "ping"].includes(request.kind);
      outcomes.set(`${request.kind}: ${request.form}`, await (mayWait ? within(200, sender.outcome) : sender.outcome));
      sender.leave();
    };
    await beside(group, () => Promise.all(group.map(ask)));
  }
  const having = (...wanted) => [...outcomes].filter(([, outcome]) => wanted.includes(outcome)).map(([name]) => name);
  expect(having("500", "internal")).toEqual([]);
  // Otherwise the forms would only be testing the first refusal.
  expect(having("200", "201", "204", "answer", "page", "verdict", "large").length).toBeGreaterThan(150);
});

test("so does every request that is repeated on many connections and never read", { timeout: 400_000 }, async () => {
  const isDear = ({ kind, form }) =>
    ["plain", "events", "all that it gives"].includes(form) ||
    kind === "append" ||
    /^(limit|aux|waitMs|\?wait|metadata|input) /.test(form);
  let most = { requests: 0, bodies: 0, replies: 0 };
  for (const group of inGroups(world.requests.filter(isDear), 16)) {
    await world.mend();
    const senders = [];
    const flood = async (request) => {
      for (let connection = 0; connection < 4; connection++) {
        const sender = await openSender(request, world.server.url, world.token);
        senders.push(sender);
        sender.stopReading();
        const bytes = request.bytes(1 + connection);
        const repeats = Math.min(request.via === "http" ? 32 : 2000, Math.ceil((8 * MIB) / bytes.length));
        for (let count = 0; count < repeats; count++) sender.send(bytes);
      }
    };
    await beside(group, async () => {
      await Promise.all(group.map(flood));
      // Until what the server holds has stopped growing.
      for (let before = -1, calm = 0; calm < 10;) {
        const held = await world.held();
        const total = held.requests + held.bodies + held.replies;
        most = Object.fromEntries(Object.keys(most).map((budget) => [budget, Math.max(most[budget], held[budget])]));
        [calm, before] = total > before ? [0, total] : [calm + 1, before];
      }
      for (const sender of senders) sender.leave();
    });
  }
  // Each budget was reached, and was passed by no more than a few requests.
  for (const bytes of Object.values(most)) expect(bytes).toSatisfy((each) => each > 30 * MIB && each < 128 * MIB);
});

test("afterwards its memory has come back, and the tenant is served again", { timeout: 600_000 }, async () => {
  const isGivenBack = async () => {
    const { requests, bodies, replies } = await world.held();
    // The request that asks holds a little.
    return requests < 64 * 1024 && bodies + replies === 0;
  };
  // The frames that were taken are still written after their senders have left, and they are the dearest there are.
  await until("all to be given back", isGivenBack, 400_000, 500);
  const page = await world.get(`/v1/tenants/${TENANT}/books/${TO_READ.book}/records?limit=1`, world.token);
  expect((await page.json()).records).toHaveLength(1);
  // The caches of records, rows and spare messages have filled meanwhile. Queues are kept for 30 s after a request.
  // Each probe makes the server collect all its garbage, so they are few.
  await until("memory to come back", async () => (await world.memoryMib()) < world.memoryBefore + 96, 180_000, 5000);
  expect(world.server.output()).not.toContain('"level":50');
});
