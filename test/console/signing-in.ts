import { expect, test } from "vitest";
import { hurry, openConsole, press, shown, signIn, site, tenantWith, untilColumn, visit } from "./pages.ts";

export function signingIn() {
  test("the page needs no token, and comes under a policy that allows nothing inline or from outside", async () => {
    const { headers, status } = await fetch(site.url);
    expect([status, headers.get("content-type")]).toEqual([200, "text/html; charset=utf-8"]);
    expect(headers.get("content-security-policy")).toMatch(/^default-src 'none'.*frame-ancestors 'none'/);
    expect(headers.get("content-security-policy")).not.toMatch(/unsafe|\*|https?:|data:/);
    expect((await fetch(`${site.url}/console/preact.js`)).status).toBe(404);
  });

  test("a wrong token is refused; a right one lasts for the tab, and is in no URL", async () => {
    const page = await openConsole([]);
    const urls = [];
    page.on("request", (request) => urls.push(request.url()));
    await signIn(page, "wrong");
    await shown(page, "Not allowed: the token is missing, unknown");
    await signIn(page, "töken");
    await shown(page, "must be ASCII text");
    await signIn(page, (await site.client.tokens.create()).token);
    await shown(page, "this is a service token");
    await signIn(page, ` ${site.token} `);
    await shown(page, "No tenants yet");
    await page.reload();
    await page.getByRole("link", { name: "Interference" }).click();
    await shown(page, "No tenant has slowed another");
    expect([...urls, page.url()].filter((url) => url.includes(site.token))).toEqual([]);
    expect(await page.context().storageState()).toEqual({ cookies: [], origins: [] });
    await press(page, "Sign out");
    await page.getByLabel("Token").waitFor();
    expect(await page.evaluate(() => sessionStorage.length)).toBe(0);
  });

  test("a read-only token sees its own tenant alone, is offered no change, and is signed out when revoked", async () => {
    const [own] = await Promise.all([tenantWith("own", ["mine"]), tenantWith("stranger", ["theirs"])]);
    const { id, token } = await own.tokens.create({ scopes: ["read"] });
    const page = await visit([], token);
    await untilColumn(page, "Books", "Book", ["mine"]);
    await shown(page, "Subscriptions");
    expect(await page.getByRole("navigation", { name: "Views" }).count()).toBe(0);
    expect(await page.getByRole("button").allTextContents()).toEqual(["Sign out"]);
    for (const place of ["tenants", "cluster", "interference", "tenants/stranger", "tenants/own/tokens", "%zz"]) {
      await page.goto(`${site.url}/#/${place}`);
      await shown(page, "this token may not see it");
      await page.goto(`${site.url}/#/tenants/own/books`);
      await shown(page, "Last seq");
    }
    await own.tokens.delete(id);
    await hurry(page);
    await shown(page, "Your token has expired or was revoked");
    expect(await page.evaluate(() => sessionStorage.length)).toBe(0);
  });

  test("each token starts on its own page, whoever was there before, with only what it can do", async () => {
    const tenant = await tenantWith("narrow", ["in-1", "out"]);
    const secretOf = async (settings) => (await tenant.tokens.create(settings)).token;
    const page = await visit(["tenants", "stranger", "books", "theirs"], await secretOf({ scopes: ["append"] }));
    await shown(page, "Your token");
    const tabs = page.getByRole("navigation", { name: "Parts of the tenant" }).getByRole("link");
    expect([await tabs.allTextContents(), await page.getByRole("alert").count()]).toEqual([["Overview"], 0]);
    await press(page, "Sign out");

    const { id, token } = await tenant.tokens.create({ scopes: ["manage"], bookPrefix: "in-" });
    await signIn(page, token);
    await untilColumn(page, "Books", "Book", ["in-1"]);
    await page.getByRole("link", { name: "in-1" }).click();
    await shown(page, "Keep at most");
    expect([await page.getByRole("alert").count(), await page.getByText("Live tail").count()]).toEqual([0, 0]);
    await tenant.tokens.delete(id);
    await hurry(page);
    await signIn(page, await secretOf({}));
    await shown(page, "Subscriptions");
    const edits = page.getByRole("button", { name: /^Edit|^Delete/ });
    expect(await edits.evaluateAll((all) => all.map((each) => each.ariaLabel))).toEqual([
      "Edit Keep for",
      "Edit Keep at most",
    ]);
  });
}
