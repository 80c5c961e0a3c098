import { join } from "node:path";
import { expect, test } from "vitest";
import { ROOT } from "../../testbed/checkout.ts";
import { Child } from "../../testbed/child.ts";
import { startServer } from "../../testbed/server.ts";
import { until } from "../../testbed/until.ts";
import { openPage, startBrowser } from "../support/browser.ts";

test("the example's three readers miss and repeat nothing, through reloads, a crash and a restart", async () => {
  const [server, browser] = await Promise.all([startServer(), startBrowser()]);
  const env = { WEFTLOG_URL: server.url, WEFTLOG_TOKEN: server.token, PORT: "0" };
  const app = new Child(process.execPath, [join(ROOT, "examples/browser/app.mjs")], { env });
  const [, appUrl] = await app.printed(/Open (\S+) /);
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
});
