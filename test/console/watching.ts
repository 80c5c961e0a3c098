import { setImmediate as nextTurn } from "node:timers/promises";
import { firstValueFrom } from "rxjs";
import { expect, test } from "vitest";
import { consumerGroup, processor } from "../../packages/sdk/libraries/streams/index.ts";
import { until } from "../../testbed/until.ts";
import { findingsOf, untilFindings } from "./attention.ts";
import {
  cellsOf,
  focusedText,
  follow,
  hurry,
  openConsole,
  press,
  shown,
  signIn,
  site,
  tenantWith,
  untilColumn,
  visit,
} from "./pages.ts";

export function watching() {
  test("pages, searches and sorts all tenants, and keeps that in the address", async () => {
    const names = Array.from({ length: 25 }, (_, index) => `Page-${10 + index}`);
    await Promise.all(names.slice(0, -1).map((name) => tenantWith(name, [])));
    const last = await tenantWith("Page-34", ["a", "b", "c"], { quota: { books: 4 } });
    const page = await visit(["tenants"]);
    await page.getByLabel("Name starts with").fill("page-");
    await untilColumn(page, "Tenants", "Tenant", names.slice(0, 20));
    await press(page, "Next");
    await untilColumn(page, "Tenants", "Tenant", names.slice(20));
    expect(await focusedText(page)).toBe("Next");
    await page.getByLabel("Sort by").selectOption("Fullest quota");
    await page.reload();
    await untilColumn(page, "Tenants", "Tenant", ["Page-34", ...names.slice(0, 19)]);
    expect((await cellsOf(page, "Tenants", "Fullest quota")).slice(0, 2)).toEqual(["Books: 75%", "no limit"]);
    await page.goBack();
    await untilColumn(page, "Tenants", "Tenant", names.slice(20));

    await last.book("a").append({ data: 0 });
    await page.getByLabel("Only active").check();
    await untilColumn(page, "Tenants", "Tenant", ["Page-34"]);
    expect((await cellsOf(page, "Tenants", "Append p99")).join()).toMatch(/^[\d.]+ m?s$/);
    expect((await cellsOf(page, "Tenants", "Records in"))[0]).toMatch(/[1-9].*\/s$/);
    await page.getByLabel("Name starts with").fill("zebra");
    await shown(page, "No tenant has that in its name");
  });

  test("a refused tenant does not look idle, and one whose usage is unknown does not look unlimited", async () => {
    const tenant = await tenantWith("Globex Corp", ["b"], { quota: { storedBytes: 0 } });
    const page = await visit("tenants?search=globex");
    await untilColumn(page, "Tenants", "State", ["idle"]);
    const refusedUntil = (isShown) =>
      until("the refusal to show", async () => {
        await expect(tenant.book("b").append({ data: 1 })).rejects.toMatchObject({ code: "quota_exceeded" });
        await hurry(page);
        return isShown();
      });
    await refusedUntil(async () => (await cellsOf(page, "Tenants", "State")).join() === "refused");
    await follow(page, "Globex Corp");
    await refusedUntil(async () => /^refused.*storedBytes/.test((await findingsOf(page)).join()));
    await page.getByRole("figure", { name: "Refused by a quota" }).waitFor();

    await page.route(/\/usage/, (route) =>
      route.fulfill({ status: 503, json: { code: "unavailable", detail: "away" } }),
    );
    await page.reload();
    await untilFindings(page, [/^not checked.*away/]);
    expect(await page.getByText("no limit").count()).toBe(
      await page.getByRole("region", { name: "Settings" }).getByText("no limit").count(),
    );
    await page.goBack();
    await shown(page, "That failed: away");
    expect(await page.getByText("no limit").count()).toBe(0);
  });

  test("sees who slows whom", async () => {
    const [loud, quiet] = await Promise.all([tenantWith("loud", ["b"]), tenantWith("quiet", ["b"])]);
    const flood = Array.from({ length: 2000 }, (_, data) => ({ data, tags: [`${data}`] }));
    await until("a wait to be charged", async () => {
      const appends = Array.from({ length: 8 }, () => loud.book("b").append(flood));
      await nextTurn();
      for (let turn = 0; turn < 4; turn++) await quiet.book("b").append({ data: 1 });
      await Promise.all(appends);
      return (await site.client.interference()).pairs[0]?.culprit === "loud";
    });
    const page = await visit(["interference"]);
    const picture = page.getByRole("img", { name: "loud slows quiet the most" });
    expect((await picture.locator("path").first().boundingBox()).height).toBeGreaterThan(2);
    expect((await cellsOf(page, "Waits", "Culprit"))[0]).toBe("loud");
    expect((await cellsOf(page, "Waits", "Victim"))[0]).toBe("quiet");
  });

  test("keeps the focus on a row that a refresh moves", async () => {
    let victims = ["a", "b", "c"];
    const page = await openConsole(["interference"]);
    await page.route("**/v1/interference", (route) => {
      const pairs = victims.map((victim, rank) => ({ victim, culprit: "x", resource: "cpu", seconds: 3 - rank }));
      return route.fulfill({ json: { pairs } });
    });
    await signIn(page, site.token);
    await page.getByRole("link", { name: "a", exact: true }).focus();
    victims = ["b", "c", "a"];
    await hurry(page);
    await untilColumn(page, "Waits", "Victim", victims);
    expect(await focusedText(page)).toBe("a");
  });

  test("sees shards and servers, and which need attention", async () => {
    const page = await visit(["cluster"]);
    const status = await site.client.status();
    await shown(page, "All is healthy");
    expect(await cellsOf(page, "Shards", "Shard")).toEqual(status.shards.map(({ name }) => name));
    expect(await cellsOf(page, "Servers", "Role")).toEqual(status.servers.map(({ role }) => role));
    const shards = [3, 2, 0].map((liveCopies) => ({
      ...status.shards[0],
      name: `s${liveCopies}`,
      copies: 3,
      liveCopies,
    }));
    await page.route("**/v1/cluster", (route) => route.fulfill({ json: { ...status, shards } }));
    await page.reload();
    await untilColumn(page, "Shards", "Health", ["healthy", "short of copies", "no live copy"]);
    await shown(page, "Needs attention: 2");

    const servers = [{ id: "gateway:west", name: "west", role: "gateway", state: "down", lag: 0 }];
    const logs = [{ ...status.logs[0], trouble: "JetStream's storage is full" }];
    await page.route("**/v1/cluster", (route) => route.fulfill({ json: { ...status, servers, logs } }));
    await page.reload();
    await untilColumn(page, "Logs", "Health", ["takes no appends"]);
    await shown(page, "Needs attention: 2 marked below. Down: west. Log main: JetStream's storage is full.");

    const disks = [0, 2 ** 20].map((roomBytes) => {
      return {
        id: `d${roomBytes}`,
        name: "disk",
        role: "storage",
        state: roomBytes ? "up" : "full",
        roomBytes,
        lag: 0,
      };
    });
    const pairs = [2, 3, 0.5].map((seconds) => ({
      victim: `v${seconds}`,
      culprit: "disk-hog",
      resource: "cpu",
      seconds,
    }));
    await page.route("**/v1/cluster", (route) => route.fulfill({ json: { ...status, servers: disks } }));
    await page.route("**/v1/interference", (route) => route.fulfill({ json: { pairs } }));
    await follow(page, "Status");
    const unfold = page.getByRole("button", { name: "Show all" });
    await shown(page, /^Checked:/);
    if (await unfold.isVisible()) await unfold.click();
    await untilFindings(
      page,
      [/^fullStorage/, /^nearly full.*1 MiB/, /^slowedTenant v2 and 1 other, by disk-hog/],
      "disk",
    );
  });

  test("groups and processors show their lag", async () => {
    const tenant = await tenantWith("lag", ["orders"]);
    const orders = tenant.book("orders");
    await orders.append({ data: 0 });
    const readers = [consumerGroup(orders, "billing"), consumerGroup(tenant, "audit"), processor(orders, "totals")];
    await Promise.all(readers.map((each) => firstValueFrom("run" in each ? each.run(() => 0) : each.consume(() => 0))));
    const described = () => Promise.all(readers.map((each) => each.describe()));
    await until("the members to leave", async () => (await described()).every(({ members }) => members.length === 0));
    await orders.append(Array.from({ length: 1200 }, (_, data) => ({ data })));
    const [billing, audit, totals] = (await described()).map(({ lag }) => lag.toLocaleString("en-US"));
    expect(billing).toMatch(/^1,20[01]$/);
    const page = await visit(["tenants", "lag", "groups"]);
    await untilColumn(page, "Groups", "Lag, records", [audit, billing]);
    await untilColumn(page, "Processors", "Lag, records", [totals]);
    expect((await cellsOf(page, "Groups", "Reads")).map((text) => text.trim())).toEqual(["all books", "orders"]);
  });
}
