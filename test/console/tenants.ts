import { expect, test } from "vitest";
import { connect } from "../../packages/sdk/index.ts";
import { defer } from "../../testbed/cleanup.ts";
import { until } from "../../testbed/until.ts";
import { cellsOf, focusedText, shown, site, tenantWith, untilColumn, visit } from "./pages.ts";

const MARKUP = `<img src=x onerror=alert(1)>"'&amp;`;
const AWKWARD = [MARKUP, "\u202eשלום 123 abc", "a/b?c#d%2F+", "w".repeat(255), "__proto__"];

export function tenants() {
  test("creates a tenant, a book and a token with the keyboard alone", async () => {
    const page = await visit(["tenants"]);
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

    await type("Name", "keys ");
    await type("Weight", "3");
    await type("Storage quota, MiB", "2\n");
    await shown(page, "keys was created");
    expect(await site.client.tenant("keys").get()).toMatchObject({
      weight: 3,
      quota: { storedBytes: 2 * 1024 * 1024 },
    });
    await enter("keys");
    await shown(page, "No books yet");
    expect(await focusedText(page)).toBe("keys");
    await type("Name", "notes");
    await type("Keep for, hours", "2\n");
    await untilColumn(page, "Books", "Retention", ["2 h"]);
    await enter("Tokens");
    await enter("Create token");
    const secret = await page.getByLabel("shown only once").inputValue();
    const reader = await connect({ url: site.url, token: secret });
    defer(() => reader.close());
    expect(await reader.tenant("keys").access()).toEqual({ scopes: ["read"] });
    await untilColumn(page, "Tokens", "Allows", ["ScopesreadLimitsnone"]);
    await enter("Books");
    await shown(page, "New book");
    await enter("Tokens");
    await untilColumn(page, "Tokens", "Allows", ["ScopesreadLimitsnone"]);
    expect(await page.getByLabel("shown only once").count()).toBe(0);
  });

  test("is told of a name that is bad or taken, and keeps what was typed", async () => {
    await tenantWith("forms", ["taken"]);
    const page = await visit(["tenants", "forms"]);
    const name = page.getByLabel("Name", { exact: true });
    const attempts = {
      "taken ": "exists already",
      " ": "must not be blank",
      "..": "must not be empty, . or ..",
      $mine: /That failed.*\$/,
    };
    for (const [text, answer] of Object.entries(attempts)) {
      await name.fill(text);
      await name.press("Enter");
      await shown(page, answer);
    }
    expect(await name.inputValue()).toBe("$mine");
    await page.getByLabel("Keep for, hours").fill("0");
    await name.press("Enter");
    await shown(page, "must be more than 0");
    await page.goto(`${site.url}/#/tenants/nobody`);
    await shown(page, /Not found:.*nobody/);
  });

  test("a list's search and page outlive a reload, and going back", async () => {
    const names = Array.from({ length: 22 }, (_, index) => `b${10 + index}`);
    await tenantWith("listing", ["a", ...names]);
    const page = await visit(["tenants", "listing", "books"]);
    await page.getByLabel("Name starts with").pressSequentially("b");
    await untilColumn(page, "Books", "Book", names.slice(0, 20));
    await page.getByRole("button", { name: "Next" }).click();
    await page.reload();
    await untilColumn(page, "Books", "Book", names.slice(20));
    await page.goBack();
    await untilColumn(page, "Books", "Book", names.slice(0, 20));
    expect(await page.getByLabel("Name starts with").inputValue()).toBe("b");
  });

  test("awkward names stay text, and widen no page of a narrow, dark screen", async () => {
    const tenant = await tenantWith(MARKUP, AWKWARD);
    await Promise.all(AWKWARD.map((name) => tenant.book(name).append({ data: name, key: name, tags: [name] })));
    const page = await visit(["tenants"], site.token, { viewport: { width: 360, height: 700 }, colorScheme: "dark" });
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
}
