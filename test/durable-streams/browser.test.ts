import { readFileSync } from "node:fs";
import { join } from "node:path";
import { beforeAll, expect, test } from "vitest";
import { connect } from "weftlog";
import { ROOT } from "../../testbed/checkout.ts";
import { Child } from "../../testbed/child.ts";
import { defer } from "../../testbed/cleanup.ts";
import { freePort } from "../../testbed/ports.ts";
import { startServer } from "../../testbed/server.ts";
import { until } from "../../testbed/until.ts";
import { openPage, startBrowser } from "../support/browser.ts";

let browser;
beforeAll(async () => void (browser = await startBrowser()));

/** Gives the app's URL. */
async function startApp(server, settings) {
  const env = { WEFTLOG_URL: server.url, WEFTLOG_TOKEN: server.token, ...settings };
  const app = new Child(process.execPath, [join(ROOT, "examples/browser/app.mjs")], { env });
  return (await app.printed(/Open (\S+) /))[1];
}

/** The flags that the README gives the server, for an app at this URL. */
function readmeFlags(appUrl) {
  const [, flags] = /^npx weftlog serve (.+?) +#/m.exec(readFileSync(join(ROOT, "examples/README.md"), "utf8"));
  return flags.replaceAll("http://127.0.0.1:4700", appUrl);
}

async function signIn(page, name) {
  await page.getByLabel("Name").fill(name);
  await page.getByRole("button", { name: "Sign in" }).click();
}

test("the example's three readers miss and repeat nothing, through reloads, a crash and a restart", async () => {
  const server = await startServer();
  const appUrl = await startApp(server, { PORT: "0" });
  const page = await openPage(browser);
  const [errors, offsets] = [[], []];
  page.on("pageerror", (error) => errors.push(error));
  page.on("request", (request) => offsets.push(...new URL(request.url()).searchParams.getAll("offset")));
  const texts = () => page.locator("pre").allTextContents();

  // More than the one word that may have been on its way.
  async function allGrow() {
    const least = Math.max(...(await texts()).map(({ length }) => length)) + 20;
    await until("more text", async () => (await texts()).every(({ length }) => length > least), undefined, 100);
  }

  await page.goto(appUrl);
  await allGrow();
  offsets.length = 0;
  for (const upset of [
    () => page.reload(),
    () => server.kill().then(() => server.restart()),
    () => server.restart(),
    () => server.kill().then(() => page.reload().then(() => server.restart())),
  ]) {
    await upset();
    await allGrow();
  }
  await page.click("#finish");
  for (const reader of ["client", "events"]) await page.locator(`#${reader} output`, { hasText: "complete" }).waitFor();

  const [whole] = await texts();
  const lines = Array.from(whole.matchAll(/\n/g), (_, at) => `${at + 1} × ${at + 1} = ${(at + 1) ** 2}\n`);
  expect(whole).toBe(lines.join(""));
  await expect.poll(texts, { timeout: 60_000 }).toEqual([whole, whole, whole]);
  expect(offsets.length).toBeGreaterThan(0);
  expect(offsets, "each reader resumes, and none starts again").not.toContain("-1");
  expect(errors).toEqual([]);

  const { path, token } = JSON.parse(await page.evaluate("sessionStorage.answer"));
  const request = (method) =>
    fetch(`${server.url}/v1/tenants/chat/streams/${path}`, { method, headers: { authorization: `Bearer ${token}` } });
  expect(await (await request("GET")).text()).toBe(whole);
  expect((await request("DELETE")).status).toBe(403);

  await page.getByRole("link", { name: "sign in" }).click();
  await signIn(page, "ann");
  const help = await page.getByRole("alert").innerText();
  expect(help, "this server takes no JWTs, so the inbox says what to do").toContain(readmeFlags(appUrl));
});

test("each user of the example follows only their own records, straight from the gateway, across renewals", async () => {
  const port = await freePort();
  const server = await startServer({ args: readmeFlags(`http://127.0.0.1:${port}`).split(" ") });
  const appUrl = await startApp(server, { PORT: `${port}`, JWT_SECONDS: "3" });
  const admin = await connect({ url: server.url, token: server.token });
  defer(() => admin.close());
  const errors = [];

  async function openInbox(name) {
    const page = await openPage(browser);
    const sockets = [];
    page.on("pageerror", (error) => errors.push(error));
    page.on("websocket", (socket) => sockets.push(new URL(socket.url()).host));
    await page.goto(`${appUrl}/inbox`);
    await signIn(page, name);
    await page.getByText("following").waitFor();
    return { name, page, sockets, expected: [] };
  }
  const users = await Promise.all(["ann", "bob"].map(openInbox));
  const [ann, bob] = users;
  const jwtOf = async ({ page }) => (await (await page.request.post(`${appUrl}/jwt`)).json()).jwt;
  const read = (jwt, tag) =>
    fetch(`${server.url}/v1/tenants/chat/books/inbox/records?tag=${tag}`, {
      headers: { authorization: `Bearer ${jwt}` },
    });

  // This JWT is newer than those that the pages began with, so once it has expired, they have too.
  const newer = await jwtOf(ann);
  await until("the first JWTs to expire", async () => {
    for (const { name, expected } of users) {
      const data = { from: "test", text: `${name} ${expected.length}` };
      await admin
        .tenant("chat")
        .book("inbox")
        .append({ tags: [`user:${name}`], data });
      expected.push(`test: ${data.text}`);
    }
    return (await read(newer, "user:ann")).status === 401;
  });
  for (const [from, to] of [users, users.toReversed()]) {
    await from.page.getByLabel("To").fill(to.name);
    await from.page.getByLabel("Message").fill("<b>hello</b>");
    await from.page.getByRole("button", { name: "Send" }).click();
    to.expected.push(`${from.name}: <b>hello</b>`);
  }
  for (const { page, sockets, expected } of users) {
    await page.getByText(expected.at(-1)).waitFor();
    expect(await page.getByRole("listitem").allTextContents()).toEqual(expected);
    expect(sockets.length).toBeGreaterThan(1);
    expect(new Set(sockets)).toEqual(new Set([new URL(server.url).host]));
  }

  // A starved machine may let a JWT expire before it is used.
  const statusOf = async (user, tag) => (await read(await jwtOf(user), tag)).status;
  await expect.poll(() => statusOf(bob, "user:bob"), { timeout: 60_000 }).toBe(200);
  await expect.poll(() => statusOf(bob, "user:ann"), { timeout: 60_000 }).toBe(403);

  const [{ name, value }] = await bob.page.context().cookies();
  await bob.page.getByRole("button", { name: "Sign out" }).click();
  await bob.page.getByRole("button", { name: "Sign in" }).waitFor();
  expect((await fetch(`${appUrl}/jwt`, { method: "POST", headers: { cookie: `${name}=${value}` } })).status).toBe(401);
  expect(errors).toEqual([]);
});
