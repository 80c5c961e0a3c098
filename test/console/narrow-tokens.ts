/** Tokens and JWTs that are limited to books or tags are offered only what the server allows them. */
import { expect, test } from "vitest";
import { functions } from "../../packages/sdk/libraries/functions/index.ts";
import { queue } from "../../packages/sdk/libraries/queue/index.ts";
import { consumerGroup } from "../../packages/sdk/libraries/streams/index.ts";
import { SCOPES } from "../../packages/wire/calls.ts";
import { answer, follow, openConsole, press, shown, signIn, site, tenantWith, untilColumn } from "./pages.ts";

/** Also gives the routes that have failed so far, but for the one by which the console tells an admin from a tenant. */
async function visitWatched(token) {
  const page = await openConsole([]);
  const failed = [];
  page.on("response", (reply) => reply.ok() || reply.url().endsWith("/v1/logs") || failed.push(reply.url()));
  await signIn(page, token);
  await shown(page, "Your token");
  return { page, failed };
}

const tabsOf = (page) =>
  page.getByRole("navigation", { name: "Parts of the tenant" }).getByRole("link").allTextContents();
const buttonsOf = (page) => page.getByRole("main").getByRole("button").allTextContents();

export function narrowTokens() {
  test("a JWT with tags reads and trims only by those, changes no book, and passes its limits on", async () => {
    const tenant = await tenantWith("tagged", ["inbox"]);
    await tenant.book("inbox").append([
      { tags: ["ann", "bob"], key: "k", data: 1 },
      { tags: ["bob"], key: "k", data: 2 },
      { tags: ["all"], data: 3 },
    ]);
    const jwt = await site.issuer.sign({ tenant: "tagged", scopes: SCOPES, tags: ["ann", "all"] });
    const { page, failed } = await visitWatched(jwt);
    await untilColumn(page, "Books", "Book", ["inbox"]);
    expect([await tabsOf(page), await buttonsOf(page)]).toEqual([["Overview", "Books", "Tokens"], []]);
    await shown(page.getByRole("region", { name: "Your token" }), "ann");

    await follow(page, "Tokens");
    await page.getByLabel("Tags").fill("ann");
    await press(page, "Create token");
    await untilColumn(page, "Tokens", "Allows", ["ScopesreadTagsann"]);
    await untilColumn(page, "Tokens", "Created", [expect.stringContaining("by ann jwt:ann")]);

    await follow(page, "Books");
    await follow(page, "inbox");
    await untilColumn(page, "Records", "Tags", ["all", "annbob"]);
    expect(await buttonsOf(page)).toEqual(["Trim", "Pause", "Filter", "Newer", "Older"]);
    expect(await page.getByRole("link", { name: /^(ann|bob)$/ }).allTextContents()).toEqual(["ann"]);
    await follow(page, "k");
    await untilColumn(page, "Records", "Data", ["1"]);
    await page.getByLabel("Key").fill("");
    await page.getByRole("combobox", { name: "Tag" }).selectOption("all");
    await press(page, "Filter");
    await untilColumn(page, "Records", "Data", ["3"]);
    const { last } = await tenant.book("inbox").tail();
    await answer(page, "Trim", { "Through seq": `${last}` }, "Trim book");
    await shown(page, "The tag ann of inbox is trimmed");

    for (const place of ["queues", "functions/inbox", "audit"]) {
      await page.goto(`${site.url}/#/tenants/tagged/${place}`);
      await shown(page, "this token may not see it");
      await follow(page, "Go to the start");
      await shown(page, "Your token");
    }
    expect(failed).toEqual([]);
  });

  test("a token with books sees their groups, queues and apps, and can make only those books", async () => {
    const tenant = await tenantWith("listed", ["u-1", "u-12"]);
    for (const name of ["u-1", "u-12"]) {
      await Promise.all([
        consumerGroup(tenant.book(name), `of ${name}`).create(),
        queue(tenant, name).push(1),
        functions(tenant, name).start("f", null, { id: "i" }),
      ]);
    }
    const { page, failed } = await visitWatched((await tenant.tokens.create({ books: ["u-1", "a, b "] })).token);
    await shown(page, "1 group, 0 processors, 1 queue, 1 app");
    expect(await tabsOf(page)).toEqual(["Overview", "Books", "Groups and processors", "Queues", "Functions", "Tokens"]);
    await page.getByRole("combobox", { name: "Name" }).selectOption({ index: 1 });
    await press(page, "Create book");
    await untilColumn(page, "Books", "Book", ["a, b ", "u-1"]);

    for (const [tab, name, text] of [
      ["Groups and processors", "of u-1", "No member is running"],
      ["Queues", "u-1", "No dead letters"],
      ["Functions", "u-1", "Waiting for a worker"],
    ]) {
      await follow(page, tab);
      await page.getByRole("link", { name: tab, exact: true }).and(page.locator("[aria-current]")).waitFor();
      await follow(page, name);
      await shown(page, text);
      await follow(page, "listed");
    }
    expect(failed).toEqual([]);
  });
}
