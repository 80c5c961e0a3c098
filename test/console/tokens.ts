import { expect, test } from "vitest";
import {
  answer,
  cellsOf,
  clientOf,
  follow,
  hurry,
  loseReply,
  openConsole,
  press,
  shown,
  signIn,
  site,
  tenantWith,
  untilColumn,
  visit,
} from "./pages.ts";

async function revokeWithDescendants(page, id) {
  await press(page, `Revoke ${id}`);
  await page.getByLabel("Also revoke the tokens that it made").check();
  await press(page, "Revoke token");
  await shown(page, `The token ${id} was revoked, with the tokens that it made.`);
}

export function revokingTokens() {
  test("revoking asks first and sends one request, and a lost reply is not called a failure", async () => {
    const tenant = await tenantWith("revoking", []);
    const [first, second] = [await tenant.tokens.create(), await tenant.tokens.create()];
    const page = await visit(["tenants", "revoking", "tokens"]);
    const sent = [];
    page.on("request", (request) => request.method() === "DELETE" && sent.push(request.url()));
    await press(page, `Revoke ${first.id}`);
    await page.getByRole("dialog", { name: `Revoke the token ${first.id}?` }).waitFor();
    // The focus starts on the button that backs out.
    await page.keyboard.press("Enter");
    await page.getByRole("dialog").waitFor({ state: "detached" });
    await press(page, `Revoke ${first.id}`);
    await page.getByRole("button", { name: "Revoke token" }).dblclick();
    await shown(page, `The token ${first.id} was revoked.`);
    await untilColumn(page, "Tokens", "Id", [second.id]);
    expect(sent).toHaveLength(1);

    await loseReply(page, "DELETE");
    await press(page, `Revoke ${second.id}`);
    await press(page, "Revoke token");
    await shown(page, "No tokens yet");
    await shown(page, "Outcome unknown:");
  });

  test("a token's descendants are revoked with it only if that is chosen", async () => {
    const tenant = await tenantWith("cascading", []);
    async function family() {
      const parent = await tenant.tokens.create();
      return [parent.id, (await (await clientOf(parent.token)).tenant("cascading").tokens.create()).id];
    }
    const [[replaced, kept], [leaked]] = await Promise.all([family(), family()]);
    const page = await visit(["tenants", "cascading", "tokens"]);
    await answer(page, `Revoke ${replaced}`, {}, "Revoke token");
    await shown(page, `The token ${replaced} was revoked.`);
    await revokeWithDescendants(page, leaked);
    await untilColumn(page, "Tokens", "Id", [kept]);
    expect(await cellsOf(page, "Tokens", "Created")).toEqual([expect.stringContaining(`by ${replaced}`)]);
  });

  test("a named admin token is made, signs in, and is revoked with what it made in tenants", async () => {
    await tenantWith("deployed", []);
    const page = await visit(["tokens"]);
    // An admin token takes no limits, so one that was typed before must not be sent.
    await page.getByLabel("Books").fill("left over");
    await page.getByLabel("Kind").selectOption("admin");
    await page.getByLabel("Name").fill("deploys");
    await press(page, "Create token");
    const secret = await page.getByLabel("shown only once").inputValue();
    const row = page.getByRole("row", { name: /^deploys \w+ Scopes admin Limits none never/ });
    const id = await row.locator("code").first().textContent();

    const other = await visit(["tenants", "deployed", "tokens"], secret);
    await press(other, "Create token");
    await untilColumn(other, "Tokens", "Created", [expect.stringContaining(`by deploys ${id}`)]);
    await revokeWithDescendants(page, id);
    await hurry(other);
    await shown(other, "Your token has expired or was revoked");
    await page.goto(`${site.url}/#/tenants/deployed/tokens`);
    await page.getByRole("heading", { name: "deployed" }).waitFor();
    await shown(page, "No tokens yet");
  });
}

export function creatingTokens() {
  test("a double click makes one token, as typed and by the server's clock, with its secret in view", async () => {
    const tenant = await tenantWith("minting", []);
    const options = { viewport: { width: 375, height: 600 }, permissions: ["clipboard-read"] };
    const page = await openConsole(["tenants", "minting", "tokens"], options);
    await page.clock.setSystemTime(Date.now() - 400 * 86_400_000);
    await page.reload();
    await signIn(page, site.token);
    await shown(page, "No tokens yet");
    await page.getByLabel("Expires in").fill("0");
    await press(page, "Create token");
    await shown(page, "must be more than 0");
    await page.getByLabel("Expires in").fill("2");
    await page.getByLabel("Book prefix").fill("orders ");
    await page.getByRole("button", { name: "Create token" }).dblclick();
    const secret = page.getByLabel("shown only once");
    await untilColumn(page, "Tokens", "Allows", ["ScopesreadBook prefixorders"]);
    const { y, height } = await secret.boundingBox();
    expect(y >= 0 && y + height <= 600).toBe(true);
    await shown(page.getByRole("status").filter({ has: secret }), "orders");
    await press(page, "Create token");
    await press(page, "Copy");
    expect(await page.evaluate(() => navigator.clipboard.readText())).toBe(await secret.inputValue());
    const tokens = [];
    for await (const token of tenant.tokens.list()) tokens.push(token);
    expect(tokens).toMatchObject([{ scopes: ["read"], bookPrefix: "orders" }]);
    expect((Date.parse(tokens[0].expiresAt) - Date.now()) / 86_400_000).toBeCloseTo(2, 1);

    await follow(page, "Access");
    await page.getByLabel("Tenant prefix").fill("shop-");
    await page.getByLabel("Name").fill("billing");
    await page.getByLabel("Books").fill("a, b\n\nc \n");
    await page.getByLabel("Tags").fill("<i>1</i>\n2\n3\n4\n5\n6\nthe last");
    await press(page, "Create token");
    const box = page.getByRole("status").filter({ has: secret });
    const row = page.getByRole("row", { name: /^billing/ });
    await row.getByText("and 1 more").click();
    await shown(row, "the last");
    const limits = "Tenant prefixshop-Booksa, bc Tags<i>1</i>23456and 1 morethe last";
    expect(await row.textContent()).toContain(limits);
    expect(await box.textContent()).toContain(`NamebillingScopesread${limits}ExpiresneverMade byadmin`);
    const id = await row.locator("code").textContent();
    expect(await site.client.tokens.get(id)).toMatchObject({ books: ["a, b", "c "], tags: { length: 7 } });
    await answer(page, `Revoke ${id}`, {}, "Revoke token");
    await shown(page, "was revoked");
    await expect(site.client.tokens.get(id)).rejects.toMatchObject({ code: "not_found" });
  });
}
