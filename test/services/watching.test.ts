/** Services as HTTP, the command line and the metrics show them. */
import { readFileSync } from "node:fs";
import { Value } from "typebox/value";
import { beforeAll, describe, expect, test } from "vitest";
import { producerOf } from "../../apps/cli/serve/metric-producer.ts";
import { localClient } from "../../apps/gateway/socket/local-client.ts";
import type { Client } from "../../packages/sdk/index.ts";
import { functions } from "../../packages/sdk/libraries/functions/index.ts";
import { queue } from "../../packages/sdk/libraries/queue/index.ts";
import { consumerGroup, tumbling, windows } from "../../packages/sdk/libraries/streams/index.ts";
import { defer } from "../../testbed/cleanup.ts";
import { until } from "../../testbed/until.ts";
import { cliOf, words } from "../cli/user.ts";
import { range } from "../client/records.ts";
import { describedPaths } from "../http/description.ts";
import { expectProblem, type Gateway, startGateway } from "../http/gateway.ts";
import { scrape } from "../telemetry/scrape.ts";

const UNCACHED = { serviceCacheMs: 0, serviceWaitMs: 60_000 };
const BILLING = "/v1/services/group/billing?book=usage";
const ODD_NAME = 'b"} 9 \\n{\u202e';

async function clientOf(gateway: Gateway) {
  const client = await localClient(gateway.service, gateway.admin, { onWarning: () => {} });
  defer(() => client.close());
  return client;
}

async function addTenant(client: Client, name: string, records: number) {
  const book = client.tenant(name).book("usage");
  await book.tenant.create();
  await book.create();
  await book.append(range(records).map((data) => ({ data })));
  return book.tenant;
}

/** The samples of services, without the start of their names. */
async function samplesOf({ send }: Gateway) {
  const text = await (await send("GET", "/metrics")).text();
  return text.match(/(?<=^weftlog_service_).*/gm) ?? [];
}

/** Holds back every look at the feed of changes, of which each description takes one. */
function holdFeeds({ service }: Gateway) {
  const call = service.call.bind(service);
  let release!: () => void;
  const released = new Promise<void>((resolve) => (release = resolve));
  const held = { count: 0, release };
  service.call = async (token, request, options) => {
    if (request.name === "all.changes") await (held.count++, released);
    return call(token, request, options);
  };
  defer(() => ((service.call = call), release()));
  return held;
}

describe("services of every kind", () => {
  let gateway: Gateway;
  let client: Client;
  const tokenFor = async (settings: object) => (await gateway.must("POST", "/v1/tokens", settings)).token;

  beforeAll(async () => {
    gateway = await startGateway({ timeouts: UNCACHED });
    client = await clientOf(gateway);
    const all = client.allTenants();
    await consumerGroup(all.book("usage"), "billing").create();
    await consumerGroup(client.allTenants({ prefix: "eu-", log: "main" }), "a/b", { bookPrefix: "us" }).create();
    const hourly = windows(all.book("usage"), "hourly", {
      window: tumbling(1000),
      eventTime: { of: () => 0, late: "drop" },
    });
    const run = hourly.aggregate({ initial: () => 0, add: () => 0 }, () => {}).subscribe();
    const mail = queue(all, "mail").work(() => {});
    const app = await functions(all, "shop").serve({ pack: () => {}, ship: () => {} });
    await until("six services", async () => (await gateway.must("GET", "/v1/services")).services.length === 6);
    run.unsubscribe();
    await Promise.all([mail.close(), app.close()]);
    await until("no worker", async () => (await hourly.describe()).members.length === 0);
    const eu = await addTenant(client, "eu-1", 2);
    await addTenant(client, "us-1", 3);
    await queue(eu, "mail").push("hello");
    await Promise.all(["pack", "pack", "ship"].map((name) => functions(eu, "shop").start(name, null)));
  });

  test("are listed in pages, and each is described by the fields of its item, with no worker running", async () => {
    const first = await gateway.must("GET", "/v1/services?limit=4");
    const rest = await gateway.must("GET", `/v1/services?after=${encodeURIComponent(first.next)}`);
    expect([first.services.length, rest.next]).toEqual([4, undefined]);
    const lags = {};
    for (const item of [...first.services, ...rest.services]) {
      const { kind, name, createdAt: _createdAt, controlBook: _controlBook, ...query } = item;
      const path = `/v1/services/${kind}/${encodeURIComponent(name)}?${new URLSearchParams(query).toString()}`;
      lags[item.function ?? name] = (await gateway.must("GET", path)).lag;
    }
    expect(lags).toEqual({ billing: 5, "a/b": 2, hourly: 5, mail: 1, pack: 2, ship: 1 });
    expect(await gateway.must("GET", `${BILLING}&limit=1`)).toMatchObject({
      members: [],
      behind: [{ tenant: "us-1", lag: 3 }],
      behindCount: 2,
      lagCapped: false,
      since: (await gateway.must("GET", BILLING)).behind[1].since,
    });
    const app = await gateway.must("GET", "/v1/services/function/shop");
    expect(app).toMatchObject({ lag: 3, behind: [{ function: "pack" }, { function: "ship" }] });
    expect(app.since).toBe(app.behind.map(({ since }) => since).sort()[0]);
    expect((await samplesOf(gateway)).filter((line) => line.startsWith("lag{")).sort()).toEqual([
      'lag{kind="function",name="shop",function="pack"} 2',
      'lag{kind="function",name="shop",function="ship"} 1',
      'lag{kind="group",name="a/b",book_prefix="us",tenant_prefix="eu-",log="main"} 2',
      'lag{kind="group",name="billing",book="usage"} 5',
      'lag{kind="processor",name="hourly",book="usage"} 5',
      'lag{kind="queue",name="mail"} 1',
    ]);
  });

  test("show to a service token within its reach, and never to a tenant's", async () => {
    const token = await tokenFor({ tenantPrefix: "eu-", scopes: ["read"] });
    const ask = (path: string, as = token) => gateway.ask("GET", path, { token: as });
    expect((await ask("/v1/services")).body).toMatchObject({ services: [{ name: "a/b" }] });
    expect((await ask("/v1/services/group/a%2Fb?bookPrefix=us&log=main")).body).toMatchObject({ lag: 2 });
    expectProblem(await ask(BILLING), "not_found");
    expectProblem(await ask(`${BILLING}&tenantPrefix=`), "forbidden");
    const others = [(await client.tenant("eu-1").tokens.create()).token, await tokenFor({ scopes: ["append"] })];
    for (const other of others) {
      for (const path of ["/v1/services", BILLING]) expectProblem(await ask(path, other), "forbidden");
    }
  });

  test.each([
    ["topic/x", "kind"],
    ["queue/mail?book=usage", "book"],
    ["function/shop?bookPrefix=u", "bookPrefix"],
    ["queue/mail?function=pack", "function"],
    ["group/billing?book=usage&bookPrefix=u", "bookPrefix"],
    ["queue/mail?log=nowhere", "log"],
    ["queue/mail?limit=257", "limit"],
  ])("refuse %s", async (path, field) => {
    expectProblem(await gateway.ask("GET", `/v1/services/${path}`), "invalid", { field });
  });

  test("are described two at a time for one caller, who holds up no other", async () => {
    const token = await tokenFor({});
    const feeds = holdFeeds(gateway);
    const asked = range(5).map(() => gateway.ask("GET", BILLING, { token }));
    await until("two descriptions", () => feeds.count === 2);
    await gateway.readsStop();
    expect(feeds.count).toBe(2);
    asked.push(gateway.ask("GET", BILLING));
    await until("the admin's", () => feeds.count === 3);
    feeds.release();
    expect((await Promise.all(asked)).map(({ body }) => body.lag)).toEqual([5, 5, 5, 5, 5, 5]);
    await until("the memory to be given back", () => gateway.held().requests === 0);
  });

  test("are listed and shown by the command line", async () => {
    const cli = cliOf({ url: gateway.url, token: gateway.admin });
    const [list, json, app] = await Promise.all([
      cli.ok(words("service list --tenant-prefix eu")),
      cli.json(words("service show group a/b --book-prefix us --tenant-prefix eu- --log main")),
      cli.ok(words("service show function shop --limit 1")),
    ]);
    expect(list).toMatch(/^KIND .*\ngroup +a\/b +- +us\* +eu-\* +main +\S+\n$/);
    expect(json).toEqual(await gateway.must("GET", "/v1/services/group/a%2Fb?bookPrefix=us&tenantPrefix=eu-&log=main"));
    expect(app).toMatch(
      /^lag +3$[^]*^No workers.\n\nFUNCTION +BEHIND +LAG +SINCE +HEALTH\npack +eu-1 +2 +\S+ +stalled\n$/m,
    );
    const rewound = await cli.ok(words("service rewind billing --book usage --after 0"));
    expect(rewound).toBe('Rewound group "billing" in 2 tenants.\n');
  });
});

test("a tenant that is set aside shows everywhere, as text, and its series go when it recovers", async () => {
  const gateway = await startGateway({ timeouts: UNCACHED });
  const client = await clientOf(gateway);
  expect([await samplesOf(gateway), await gateway.service.hasServices()]).toEqual([[], false]);
  for (const n of range(7)) await addTenant(client, `t${n}`, n + 1);
  const billing = consumerGroup(client.allTenants().book("usage"), "billing", { retry: { attempts: 1 } });
  await billing.create();
  const labels = 'kind="group",name="billing",book="usage"';
  const idle = await samplesOf(gateway);
  expect(idle.filter((line) => !line.startsWith("longest_wait"))).toEqual([
    "metrics_complete 1",
    `workers{${labels}} 0`,
    `lag{${labels}} 28`,
    `lag_capped{${labels}} 0`,
    `tenants_behind{${labels}} 7`,
    `tenants_set_aside{${labels}} 0`,
    ...[6, 5, 4, 3, 2].map((n) => `tenant_lag{${labels},tenant="t${n}"} ${n + 1}`),
  ]);
  const waitSeconds = Number(idle.find((line) => line.startsWith("longest_wait"))!.split(" ")[1]);
  expect(waitSeconds).toBeGreaterThan(0);
  expect(waitSeconds).toBeLessThanOrEqual((Date.now() - Date.parse((await billing.describe()).since!)) / 1000);

  await addTenant(client, ODD_NAME, 1);
  let isBroken = true;
  const run = billing
    .consume(({ tenant }) => {
      if (isBroken && tenant === ODD_NAME) throw new RangeError("SECRET\n\u001b[2J");
    })
    .subscribe({ error: () => {} });
  defer(() => run.unsubscribe());
  const shown = await until("one set aside", async () => {
    const found = await gateway.must("GET", BILLING);
    return found.setAsideCount === 1 && found.lag === 1 && found;
  });
  expect(shown.setAside).toMatchObject([{ tenant: ODD_NAME, error: { name: "RangeError" } }]);
  const { get } = (await describedPaths(gateway))["/v1/services/{kind}/{name}"];
  expect(Value.Errors(get.responses[200].content["application/json"].schema, shown)).toEqual([]);
  const text = await scrape(`${gateway.url}/metrics`, gateway.admin);
  expect(text).toContain(`weftlog_service_workers{${labels}} 1\n`);
  expect(text).toContain(`weftlog_service_tenant_failures{${labels},tenant="b\\"} 9 \\\\n{\u202e"} `);
  expect(text).not.toContain("SECRET");
  const guide = readFileSync(new URL("../../docs/observability.md", import.meta.url), "utf8");
  for (const name of text.match(/(?<=^# TYPE )\S+/gm)!) expect(guide).toContain(`\`${name}\``);
  const { resourceMetrics } = await producerOf(gateway.metrics, undefined as never).collect();
  const exported = resourceMetrics.scopeMetrics[0]!.metrics.map(({ descriptor }) => descriptor.name);
  expect(exported).toContain("weftlog.service.tenant.failures");
  const tables = await cliOf({ url: gateway.url, token: gateway.admin }).ok(
    words("service show group billing --book usage"),
  );
  expect(tables).toMatch(
    /^WORKER .*\n.*\n\nBEHIND .*\n.*\n\nSET ASIDE .*\n.*\\u202e .*RangeError: SECRET\\u000a\\u001b\[2J\n$/m,
  );

  isBroken = false;
  await until("no tenant's series", async () => !(await samplesOf(gateway)).some((line) => line.includes("tenant=")));
  expect(await samplesOf(gateway)).toContain(`longest_wait_seconds{${labels}} 0`);
  await billing.delete();
  expect(await samplesOf(gateway)).toEqual([]);
});

test("a tenant pays nothing for a description, and neither it nor another service can spoil one", async () => {
  const gateway = await startGateway({ timeouts: UNCACHED });
  const client = await clientOf(gateway);
  const [slow, bloated] = [await addTenant(client, "slow", 2), await addTenant(client, "bloated", 3)];
  await consumerGroup(client.allTenants().book("usage"), "billing").create();
  for (const tenant of [slow, bloated]) {
    const own = consumerGroup(tenant.book("usage"), "billing");
    await own.create();
    await own.rewind({ after: 0 });
  }
  await slow.update({ quota: { readBytesPerSecond: 1 } });
  await bloated.book("usage/$group/billing").append({ data: ",".repeat(300_000) });
  const { readBytes } = await slow.usage();
  const shared = client.tenant("$services");
  await shared.book("x/$queue/$tenants/").create({ metadata: { service: { kind: "queue", name: 7 } } });
  await shared
    .book("y/$queue/$tenants/")
    .create({ metadata: { service: { kind: "queue", name: "y", tenantPrefix: "" } } });

  expect(await gateway.must("GET", BILLING)).toMatchObject({
    behind: [{ tenant: "slow", lag: 2 }],
    behindCount: 2,
    lagCapped: true,
  });
  const samples = await samplesOf(gateway);
  expect(samples).toContain('lag{kind="group",name="billing",book="usage"} 2');
  expect(samples).toContain("metrics_complete 0");
  expect(gateway.logLines.filter((line) => line.includes("metrics of services"))).toEqual([
    expect.stringContaining('"name":"y"'),
  ]);
  expect((await slow.usage()).readBytes).toBe(readBytes);
});

test("a book whose metadata poses as another service is not listed", async () => {
  const gateway = await startGateway();
  const shared = (await clientOf(gateway)).tenant("$services");
  const own = { kind: "group", name: "g", book: "mine", tenantPrefix: "eu-" };
  const book = shared.book("mine/$group/g/$tenants/eu-");
  await book.create();
  const poses = [{ tenantPrefix: "" }, { book: "usage" }, { name: "billing" }, { kind: "queue" }, { log: "main" }];
  for (const pose of [...poses, undefined]) {
    await book.update({ metadata: { service: { ...own, ...pose } } });
    expect((await gateway.must("GET", "/v1/services")).services).toMatchObject(pose ? [] : [own]);
  }
});

test("a scrape does not wait for a slow description, and scrapes share one and its result", async () => {
  const gateway = await startGateway({ timeouts: { serviceCacheMs: 600_000, serviceWaitMs: 1 } });
  const client = await clientOf(gateway);
  await addTenant(client, "acme", 1);
  await consumerGroup(client.allTenants().book("usage"), "billing").create();
  const feeds = holdFeeds(gateway);
  await until("a description", async () => (await samplesOf(gateway), feeds.count > 0));
  expect(await samplesOf(gateway)).toEqual(["metrics_complete 0"]);
  feeds.release();
  await until("its figures", async () => (await samplesOf(gateway)).includes("metrics_complete 1"));
  expect(await samplesOf(gateway)).toContain('lag{kind="group",name="billing",book="usage"} 1');
  expect(feeds.count).toBe(1);
});
