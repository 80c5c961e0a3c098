import { setImmediate as nextTurn } from "node:timers/promises";
import { firstValueFrom } from "rxjs";
import { afterEach, beforeAll, describe, expect, test } from "vitest";
import { connect, JsonText } from "../../packages/sdk/index.ts";
import { consumerGroup, processor } from "../../packages/sdk/libraries/streams/index.ts";
import { defer } from "../../testbed/cleanup.ts";
import { startServer } from "../../testbed/server.ts";
import { until } from "../../testbed/until.ts";
import { startBrowser } from "../support/browser.ts";
import { cellsOf, focusedText, hurry, openConsole, signIn, untilColumn } from "./pages.ts";

const MARKUP = `<img src=x onerror=alert(1)>"'&amp;`;
const AWKWARD = [MARKUP, "\u202eשלום 123 abc", "a/b?c#d%2F+", "w".repeat(255), "__proto__"];

let browser, server, client;
const faults = [];

beforeAll(async () => {
  [browser, server] = await Promise.all([startBrowser(), startServer()]);
  client = await connect({ url: server.url, token: server.token });
  defer(() => client.close());
});

afterEach(() => expect(faults.splice(0)).toEqual([]));

async function visit(place, token = server.token, options = {}) {
  const page = await openConsole(browser, server.url, place, faults, options);
  await signIn(page, token);
  return page;
}

async function tenantWith(name, books, settings = {}) {
  const tenant = client.tenant(name);
  await tenant.create(settings);
  await Promise.all(books.map((book) => tenant.book(book).create()));
  return tenant;
}

const shown = (page, text) => page.getByText(text).first().waitFor();
const press = (page, name) => page.getByRole("button", { name, exact: true }).click();

describe("signing in", () => {
  test("the page needs no token, and comes under a policy that allows nothing inline or from outside", async () => {
    const { headers, status } = await fetch(server.url);
    expect([status, headers.get("content-type")]).toEqual([200, "text/html; charset=utf-8"]);
    expect(headers.get("content-security-policy")).toMatch(/^default-src 'none'.*frame-ancestors 'none'/);
    expect(headers.get("content-security-policy")).not.toMatch(/unsafe|\*|https?:|data:/);
    expect((await fetch(`${server.url}/console/preact.js`)).status).toBe(404);
  });

  test("a wrong token is refused; a right one lasts for the tab, and is in no URL", async () => {
    const page = await openConsole(browser, server.url, [], faults);
    const urls = [];
    page.on("request", (request) => urls.push(request.url()));
    await signIn(page, "wrong");
    await shown(page, "Not allowed: the token is missing, unknown");
    await signIn(page, "töken");
    await shown(page, "must be ASCII text");
    await signIn(page, (await client.tokens.create()).token);
    await shown(page, "this is a service token");
    await signIn(page, ` ${server.token} `);
    await shown(page, "No tenants yet");
    await page.reload();
    await page.getByRole("link", { name: "Interference" }).click();
    await shown(page, "No tenant has slowed another");
    expect([...urls, page.url()].filter((url) => url.includes(server.token))).toEqual([]);
    expect(await page.context().storageState()).toEqual({ cookies: [], origins: [] });
    await press(page, "Sign out");
    await page.getByLabel("Token").waitFor();
    expect(await page.evaluate(() => sessionStorage.length)).toBe(0);
  });
});

describe("the admin", () => {
  test("creates a tenant, a book and a token with the keyboard alone", async () => {
    const page = await visit([]);
    const { keyboard } = page;
    const tabTo = (text) =>
      until(text, () => keyboard.press("Tab").then(async () => (await focusedText(page)) === text));
    async function type(label, text) {
      await tabTo(label);
      await keyboard.type(text);
    }
    async function enter(text) {
      await tabTo(text);
      await keyboard.press("Enter");
    }

    await type("Name", "keys");
    await type("Weight", "3");
    await type("Storage quota, MiB", "2\n");
    await shown(page, "keys was created");
    expect(await client.tenant("keys").get()).toMatchObject({ weight: 3, quota: { storedBytes: 2 * 1024 * 1024 } });
    await enter("keys");
    await shown(page, "No books yet");
    expect(await focusedText(page)).toBe("keys");
    await type("Name", "notes");
    await type("Keep for, hours", "2\n");
    await untilColumn(page, "Books", "Retention", ["2 h"]);
    await enter("Tokens");
    await enter("Create token");
    const secret = await page.getByLabel("shown only once").inputValue();
    const reader = await connect({ url: server.url, token: secret });
    defer(() => reader.close());
    expect(await reader.tenant("keys").access()).toEqual({ scopes: ["read"] });
    await untilColumn(page, "Tokens", "Scopes", ["read"]);
    await enter("Books");
    await shown(page, "New book");
    await enter("Tokens");
    await untilColumn(page, "Tokens", "Scopes", ["read"]);
    expect(await page.getByLabel("shown only once").count()).toBe(0);
  });

  test("is told of a name that is bad or taken, and keeps what was typed", async () => {
    await tenantWith("forms", ["taken"]);
    const page = await visit(["tenants", "forms"]);
    const name = page.getByLabel("Name", { exact: true });
    const attempts = { taken: "exists already", "..": "must not be empty, . or ..", $mine: /That failed.*\$/ };
    for (const [text, answer] of Object.entries(attempts)) {
      await name.fill(text);
      await name.press("Enter");
      await shown(page, answer);
    }
    expect(await name.inputValue()).toBe("$mine");
    await page.goto(`${server.url}/#/tenants/nobody`);
    await shown(page, /Not found:.*nobody/);
  });

  test("pages and searches tenants, and sees their rates, latency and quota", async () => {
    const names = Array.from({ length: 25 }, (_, index) => `page-${10 + index}`);
    await Promise.all(names.slice(0, -1).map((name) => tenantWith(name, [])));
    const last = await tenantWith("page-34", ["a", "b", "c"], { quota: { books: 4 } });
    const page = await visit([]);
    await page.getByLabel("Name starts with").fill("page-");
    await untilColumn(page, "Tenants", "Tenant", names.slice(0, 20));
    await press(page, "Next");
    await untilColumn(page, "Tenants", "Tenant", names.slice(20));
    expect(await focusedText(page)).toBe("Next");
    expect((await cellsOf(page, "Tenants", "Fullest quota")).at(-1)).toBe("Books: 75%");

    await last.book("a").append({ data: 0 });
    await page.getByLabel("Only active").check();
    await until("its latency", async () => {
      await last.book("a").append({ data: 1 });
      return /^[\d.]+ m?s$/.test((await cellsOf(page, "Tenants", "Append p99")).join());
    });
    expect(await cellsOf(page, "Tenants", "Tenant")).toEqual(["page-34"]);
    expect((await cellsOf(page, "Tenants", "Records in"))[0]).toMatch(/[1-9].*\/s$/);
    await page.getByLabel("Name starts with").fill("zebra");
    await shown(page, "No tenant here has a name that starts that way");
  });

  test("sees who slows whom", async () => {
    const [loud, quiet] = await Promise.all([tenantWith("loud", ["b"]), tenantWith("quiet", ["b"])]);
    const flood = Array.from({ length: 2000 }, (_, data) => ({ data, tags: [`${data}`] }));
    await until("a wait to be charged", async () => {
      const appends = Array.from({ length: 8 }, () => loud.book("b").append(flood));
      await nextTurn();
      for (let turn = 0; turn < 4; turn++) await quiet.book("b").append({ data: 1 });
      await Promise.all(appends);
      return (await client.interference()).pairs[0]?.culprit === "loud";
    });
    const page = await visit(["interference"]);
    const picture = page.getByRole("img", { name: "loud slows quiet the most" });
    expect((await picture.locator("path").first().boundingBox()).height).toBeGreaterThan(2);
    expect((await cellsOf(page, "Waits", "Culprit"))[0]).toBe("loud");
    expect((await cellsOf(page, "Waits", "Victim"))[0]).toBe("quiet");
  });

  test("keeps the focus on a row that a refresh moves", async () => {
    let victims = ["a", "b", "c"];
    const page = await openConsole(browser, server.url, ["interference"], faults);
    await page.route("**/v1/interference", (route) => {
      const pairs = victims.map((victim, rank) => ({ victim, culprit: "x", resource: "cpu", seconds: 3 - rank }));
      return route.fulfill({ json: { pairs } });
    });
    await signIn(page, server.token);
    await page.getByRole("link", { name: "a", exact: true }).focus();
    victims = ["b", "c", "a"];
    await hurry(page);
    await untilColumn(page, "Waits", "Victim", victims);
    expect(await focusedText(page)).toBe("a");
  });

  test("sees shards and servers, and which need attention", async () => {
    const page = await visit(["cluster"]);
    const status = await client.status();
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
  });
});

describe("a tenant's pages", () => {
  test("the tail follows, filters, pauses and is bounded, and shows data as it was written", async () => {
    const book = (await tenantWith("tail", ["b"])).book("b");
    const page = await visit(["tenants", "tail", "books", "b"]);
    await shown(page, "No records yet");
    const exact = '{"2":9007199254740993,"1":1e400,"s":"]}\\""}';
    await book.append([{ data: new JsonText(exact), tags: ["a b+c"] }, { data: new Uint8Array([0, 15, 255]) }]);
    await untilColumn(page, "Records", "Data", ["bytes, 3 B00 0f ff", exact]);

    await press(page, "Pause");
    await shown(page, "paused");
    const { last } = await book.append(Array.from({ length: 150 }, (_, data) => ({ data })));
    await hurry(page);
    await page.getByLabel("Tag").fill("a b+c");
    expect(await cellsOf(page, "Records", "Seq")).toHaveLength(2);
    await press(page, "Resume");
    await untilColumn(
      page,
      "Records",
      "Seq",
      Array.from({ length: 100 }, (_, index) => `${last - index}`),
    );
    expect(await focusedText(page)).toBe("Pause");

    await press(page, "Filter");
    await untilColumn(page, "Records", "Data", [exact]);
    await book.append([{ data: "other" }, { data: "€".repeat(300_000), tags: ["a b+c"] }]);
    await untilColumn(page, "Records", "Data", [`"${"€".repeat(5461)}only the start of 879 KiB`, exact]);
    await book.delete();
    await shown(page, "Not found:");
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

  test("awkward names stay text, and widen no page of a narrow, dark screen", async () => {
    const tenant = await tenantWith(MARKUP, AWKWARD);
    await Promise.all(AWKWARD.map((name) => tenant.book(name).append({ data: name, key: name, tags: [name] })));
    const page = await visit([], server.token, { viewport: { width: 360, height: 700 }, colorScheme: "dark" });
    const overflow = () => page.evaluate(() => document.documentElement.scrollWidth - innerWidth);
    await page.getByRole("link", { name: MARKUP }).click();
    for (const name of AWKWARD) {
      await page.getByRole("table", { name: "Books" }).getByText(name, { exact: true }).click();
      await untilColumn(page, "Records", "Data", [JSON.stringify(name)]);
      expect([await page.locator("h1").textContent(), ...(await cellsOf(page, "Records", "Key"))]).toEqual([
        name,
        name,
      ]);
      expect([await page.locator("main img").count(), await overflow()]).toEqual([0, 0]);
      await page.goBack();
    }
    await shown(page, "Last seq");
    expect(await overflow()).toBe(0);
    expect(await page.evaluate(() => getComputedStyle(document.body).backgroundColor)).toBe("rgb(15, 21, 23)");
  });

  test("a read-only token sees its own tenant alone, is refused changes, and is signed out when revoked", async () => {
    const [own] = await Promise.all([tenantWith("own", ["mine"]), tenantWith("stranger", ["theirs"])]);
    const { id, token } = await own.tokens.create({ scopes: ["read"] });
    const page = await visit([], token);
    await untilColumn(page, "Books", "Book", ["mine"]);
    await shown(page, "Subscriptions");
    expect(await page.getByRole("navigation", { name: "Views" }).count()).toBe(0);
    await page.getByLabel("Name", { exact: true }).fill("more");
    await press(page, "Create book");
    await shown(page, 'Not allowed: the token lacks the "manage" scope');
    for (const place of ["tenants", "cluster", "interference", "tenants/stranger", "%zz"]) {
      await page.goto(`${server.url}/#/${place}`);
      await shown(page, "this token may not see it");
      await page.goto(`${server.url}/#/tenants/own/tokens`);
      await shown(page, 'Not allowed: the token lacks the "manage" scope');
    }
    await own.tokens.delete(id);
    await hurry(page);
    await shown(page, "Your token has expired or was revoked");
    expect(await page.evaluate(() => sessionStorage.length)).toBe(0);
  });

  test("the tail says when the server is gone, keeps what it had, and goes on when it is back", async () => {
    const book = (await tenantWith("outage", ["b"])).book("b");
    await book.append({ data: 1 });
    const page = await visit(["tenants", "outage", "books", "b"]);
    await untilColumn(page, "Records", "Data", ["1"]);
    await server.kill();
    await shown(page, "The server does not answer");
    await shown(page, "interrupted");
    expect(await cellsOf(page, "Records", "Data")).toEqual(["1"]);
    // The new process ends with this test, which is why it comes last.
    await server.restart();
    await book.append({ data: 2 });
    await hurry(page);
    await untilColumn(page, "Records", "Data", ["2", "1"]);
    expect(await page.getByRole("alert").count()).toBe(0);
  });
});
