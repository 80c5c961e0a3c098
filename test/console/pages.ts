import { afterEach, beforeAll, expect } from "vitest";
import { connect } from "../../packages/sdk/index.ts";
import { defer } from "../../testbed/cleanup.ts";
import { openPage, startBrowser } from "../support/browser.ts";

/** What the running file's tests share: `browser`, `url`, the admin's `token` and `client`, and `server` or `cluster`. */
export let site;

/** Whatever must never happen: an exception, a breach of the policy, a request to another host. */
const faults = [];

/** Starts a browser and what `start` starts, once for the file that calls it. */
export function useSite(start) {
  beforeAll(async () => {
    const [browser, started] = await Promise.all([startBrowser(), start()]);
    site = { browser, ...started };
    site.client = await clientOf(site.token);
  });
  afterEach(() => expect(faults.splice(0)).toEqual([]));
}

export async function clientOf(token) {
  const client = await connect({ url: site.url, token });
  defer(() => client.close());
  return client;
}

/** `place` is the steps of an address, or the text after its "#/". `options` are those of a browser context. */
export async function openConsole(place, options = {}) {
  const { browser, url } = site;
  const page = await openPage(browser, options);
  await page.clock.install();
  page.on("pageerror", (error) => faults.push(error.message));
  page.on("request", (request) => request.url().startsWith(`${url}/`) || faults.push(request.url()));
  page.on("console", (line) => isFault(line) && faults.push(line.text()));
  await page.goto(`${url}/#/${typeof place === "string" ? place : place.map(encodeURIComponent).join("/")}`);
  return page;
}

/** Opens a new tab, and signs in. */
export async function visit(place, token = site.token, options = {}) {
  const page = await openConsole(place, options);
  await signIn(page, token);
  return page;
}

export async function tenantWith(name, books, settings = {}) {
  const tenant = site.client.tenant(name);
  await tenant.create(settings);
  await Promise.all(books.map((book) => tenant.book(book).create()));
  return tenant;
}

export const shown = (page, text) => page.getByText(text).first().waitFor();
export const press = (page, name) => page.getByRole("button", { name, exact: true }).click();

export const follow = (page, name) => page.getByRole("link", { name, exact: true }).first().click();

/** Presses a button that asks first, fills in the dialog's fields by their labels, and submits it. */
export async function answer(page, button, fields, confirm) {
  await press(page, button);
  const dialog = page.getByRole("dialog");
  for (const [label, value] of Object.entries(fields)) await dialog.getByLabel(label).fill(value);
  await dialog.getByRole("button", { name: confirm, exact: true }).click();
}

/** Requests with this method reach the server, but their replies do not reach the page. */
export function loseReply(page, method) {
  return page.route("**/v1/**", async (route) => {
    if (route.request().method() !== method) return route.fallback();
    await route.fetch();
    return route.abort();
  });
}

/** Chromium also prints hints, which change with its version, and an error for each refusal that a test provokes. */
function isFault(line) {
  return ["warning", "error"].includes(line.type()) && !line.text().startsWith("Failed to load resource");
}

export async function signIn(page, token) {
  await page.getByLabel("Token", { exact: true }).fill(token);
  await page.keyboard.press("Enter");
}

/** The texts of one column, or none if the table is not there. */
export function cellsOf(page, table, column) {
  return page.evaluate(
    ([label, title]) => {
      const [head, ...rows] = document.querySelectorAll(`table[aria-label="${label}"] tr`);
      const index = [...(head?.children ?? [])].findIndex((cell) => cell.textContent === title);
      return rows.map((row) => row.children[index].textContent);
    },
    [table, column],
  );
}

export function untilColumn(page, table, column, texts) {
  return expect.poll(() => cellsOf(page, table, column), { timeout: 60_000, interval: 20 }).toEqual(texts);
}

/** The label of the field that has the focus, or the text of anything else that does. */
export function focusedText(page) {
  return page.evaluate(() => (document.activeElement.labels?.[0] ?? document.activeElement).textContent);
}

/** Saves waiting for the next refresh. */
export function hurry(page) {
  return page.clock.fastForward(2000);
}
