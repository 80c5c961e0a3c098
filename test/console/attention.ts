/** Finding trouble from the first page, and fixing it. */
import { expect, test } from "vitest";
import { functions } from "../../packages/sdk/libraries/functions/index.ts";
import { queue } from "../../packages/sdk/libraries/queue/index.ts";
import { consumerGroup } from "../../packages/sdk/libraries/streams/index.ts";
import { defer } from "../../testbed/cleanup.ts";
import { until } from "../../testbed/until.ts";
import { answer, cellsOf, follow, press, shown, site, tenantWith, untilColumn, visit } from "./pages.ts";

const PHONE = { viewport: { width: 375, height: 700 } };

export function findingsOf(page) {
  return page.getByRole("list", { name: "Needs attention" }).getByRole("listitem").allTextContents();
}

/** Waits until the findings that contain `about` are just these. */
export function untilFindings(page, patterns, about = "") {
  const found = async () => {
    await page.clock.fastForward(1000);
    return (await findingsOf(page)).filter((text) => text.includes(about));
  };
  return expect
    .poll(found, { timeout: 60_000, interval: 100 })
    .toEqual(patterns.map((each) => expect.stringMatching(each)));
}

const findingWith = (page, text) => page.getByRole("listitem").filter({ hasText: text });

async function rewind(page, target, fields = {}) {
  await press(page, "Rewind");
  const dialog = page.getByRole("dialog");
  await dialog.getByLabel("Rewind to").selectOption(target);
  for (const [label, value] of Object.entries(fields)) await dialog.getByLabel(label).fill(value);
  await press(page, "Rewind group");
  await dialog.waitFor({ state: "detached" });
}

/** For a site that no other test has used. */
export function health() {
  test("the first page is green only while every check answers, and its charts start before it was opened", async () => {
    const tenant = await tenantWith("sound", ["b"]);
    await tenant.book("b").append({ data: 1 });
    const page = await visit([]);
    await shown(page, "All is healthy");
    await shown(page, /Checked: 1 log.*quotas of 1 tenant.*0 services.*the 1 tenant with records/);
    const chart = page.getByRole("figure", { name: "Records" });
    expect(await chart.getByRole("img").getAttribute("aria-label")).toMatch(/peak of 0\.1/);
    await chart.getByRole("img").press("Home");
    await chart.getByText(/^\d\d:\d\d:\d\d UTC$/).waitFor();

    await page.route("**/v1/services*", (route) => route.fulfill({ json: { services: [], next: "more" } }));
    await page.reload();
    await shown(page, "too much to check it all");

    await queue(tenant, "mail").schedule("nightly", { cron: "0 0 * * *", data: 1 });
    const edited = (changes) => async (route) => route.fulfill({ json: changes(await (await route.fetch()).json()) });
    const overdue = ({ schedules }) => ({ schedules: [{ ...schedules[0], nextAt: "2020-01-01T00:00:00Z" }] });
    await page.route(
      "**/v1/activity/history",
      edited((history) => ({ ...history, tenants: [] })),
    );
    await page.route("**/schedules?*", edited(overdue));
    await page.reload();
    await untilFindings(page, [/^overdueSchedule nightly of sound/]);
    await page.unrouteAll({ behavior: "wait" });

    await page.route("**/v1/services*", (route) =>
      route.fulfill({ status: 500, json: { code: "internal", detail: "oops" } }),
    );
    await untilFindings(page, [/^not checkedServices.*oops/]);
    expect(await page.getByText("All is healthy").count()).toBe(0);
    await page.route("**/v1/**", (route) => route.abort());
    await untilFindings(page, [/^not checkedEverything/]);
    await tenant.delete();
  });
}

export function fixingWork() {
  test("an active tenant's trouble is listed, and a group is opened and rewound", async () => {
    const tenant = await tenantWith("trouble", ["orders"], { quota: { tokens: 1 } });
    const { token } = await tenant.tokens.create({ scopes: ["read"] });
    const orders = tenant.book("orders");
    const [idle, overtaken] = [consumerGroup(orders, "a/b"), consumerGroup(tenant, "audit")];
    await overtaken.create();
    await orders.trim({ through: (await orders.append({ data: 0 })).last });
    await idle.create();
    const { first, time } = await orders.append([{ data: 1 }, { data: 2 }, { data: 3 }]);
    const mail = queue(tenant, "mail", { maxAttempts: 1 });
    defer(() => mail.close());
    await mail.push(1);
    await (await mail.pop()).nack();
    const app = functions(tenant, "shop");
    const worker = await app.serve({ charge: () => Promise.reject(new Error("<b>declined</b>")) });
    await expect(app.invoke("charge")).rejects.toThrow("declined");
    await worker.close();

    const expected = [
      /^missed recordsGroup audit/,
      /^stalledGroup a\/b.*No member is running. The lag is 3, and \d+ s old/,
      /^at its quota.*tokens/,
      /^dead lettersQueue mail/,
      /^failedApp shop.*<b>declined/,
    ];
    const page = await visit([], site.token, PHONE);
    await untilFindings(page, expected, "trouble");
    expect(await page.evaluate(() => document.documentElement.scrollWidth - innerWidth)).toBe(0);
    for (const [finding, name] of [
      ["Queue mail of trouble", "mail"],
      ["App shop of trouble", "shop"],
      ["Group a/b of trouble", "a/b"],
    ]) {
      await page.goto(`${site.url}/#/`);
      await findingWith(page, finding).getByRole("link").click();
      await page.getByRole("heading", { name, level: 1 }).waitFor();
    }
    await shown(page, "No member is running.");
    const lag = async () => (await idle.describe()).lag;
    await rewind(page, "A seq", { "After seq": `${first}` });
    expect(await lag()).toBe(2);
    await rewind(page, "The end");
    await untilColumn(page, "Partitions", "Lag", Array(16).fill("0"));
    await rewind(page, "A time", { "Time, in UTC": time.slice(0, 16) });
    expect(await lag()).toBe(3);

    const own = await visit([], token);
    await untilFindings(own, expected);
    await findingWith(own, "audit").getByRole("link").click();
    await shown(own, "A trim removed records");
    expect(await own.getByRole("button", { name: "Rewind" }).count()).toBe(0);
    await page.goto(own.url());
    await shown(page, "A trim removed records");
    await rewind(page, "The start");
    expect(await overtaken.describe()).toMatchObject({ health: "stalled", lag: 3 });
    await tenant.delete();
  });

  test("a service shows the tenant that it set aside, and is rewound in that tenant or in all", async () => {
    const [good, bad] = await Promise.all([tenantWith("svc-good", ["usage"]), tenantWith("svc-bad", ["usage"])]);
    const all = site.client.allTenants({ prefix: "svc-" });
    const billing = consumerGroup(all.book("usage"), "invoices", { member: "till", retry: { attempts: 1 } });
    defer(() => billing.delete());
    await Promise.all([good, bad].map((tenant) => tenant.book("usage").append({ data: tenant.name })));
    billing.consume(({ tenant }) => tenant === "svc-bad" && Promise.reject(new RangeError("no price"))).subscribe();
    await until("one set aside", async () => (await billing.describe().catch(() => undefined))?.setAsideCount === 1);

    const page = await visit([]);
    await untilFindings(page, [/^failingService invoices1 tenant set aside. In svc-bad: no price/], "Service invoices");
    await findingWith(page, "Service invoices").getByRole("link").click();
    await untilColumn(page, "Set aside", "Error", ["RangeError: no price"]);
    expect(await cellsOf(page, "Workers", "Name")).toEqual(["till"]);
    await follow(page, "svc-bad");
    await shown(page, "A group that reads");
    await rewind(page, "The end");
    expect((await consumerGroup(bad.book("usage"), "invoices").describe()).lag).toBe(0);

    await billing.close();
    await follow(page, "Services");
    await follow(page, "invoices");
    await shown(page, "No worker is running");
    await rewind(page, "The start");
    await shown(page, "was rewound in 2 tenants");
    expect(await billing.describe()).toMatchObject({ health: "stalled", lag: 2 });
  });
}

/** For a cluster with two gateways, two orderers, and a shard of three servers with a spare. It leaves them dead. */
export function deadServers() {
  test("a dead gateway, standby and spare are each named, and a shard points to its dead server", async () => {
    const { cluster, client } = site;
    const { servers } = await client.status();
    const nameOf = (wanted) => servers.find(({ state }) => state === wanted).name;
    const [gateway, standby, spare] = [cluster.all("gateway")[1].name, nameOf("standby"), nameOf("spare")];
    const holder = servers.find(({ role, state }) => role === "storage" && state === "up").name;
    const page = await visit([]);
    await shown(page, /Checked.*1 shard and 8 servers/);
    await Promise.all([gateway, standby, spare, holder].map((name) => cluster.member(name).kill()));
    const patterns = [
      `downGateway ${gateway}1 gateway still up`,
      `downOrderer ${standby}No standby is left`,
      `downStorage server ${spare}.*No spare is left`,
      `downStorage server ${holder}It holds copies of s1`,
      `short of copiesShard s1.*Down: ${holder}`,
    ];
    for (const pattern of patterns) await findingWith(page, new RegExp(pattern)).waitFor();

    await findingWith(page, "Shard s1").getByRole("link").click();
    await page
      .getByRole("table", { name: "Shards" })
      .getByRole("link", { name: `${holder} (down)` })
      .waitFor();
    expect(await page.locator(".pointed").allTextContents()).toEqual([holder]);
    const summary = await page.getByText("Needs attention: 5").textContent();
    for (const name of [gateway, standby, spare]) expect(summary).toContain(name);
    await answer(page, `Remove ${gateway}`, {}, "Remove server");
    await shown(page, "Needs attention: 4");
  });
}
