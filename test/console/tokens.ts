import { expect, test } from "vitest";
import {
  answer,
  follow,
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
    await untilColumn(page, "Tokens", "Book prefix", ["orders"]);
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

    const { id } = await site.client.tokens.create({ name: "billing" });
    await follow(page, "Access");
    await answer(page, `Revoke ${id}`, {}, "Revoke token");
    await shown(page, "was revoked");
    await expect(site.client.tokens.get(id)).rejects.toMatchObject({ code: "not_found" });
  });
}
