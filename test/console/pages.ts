import { expect } from "vitest";
import { openPage } from "../support/browser.ts";

/** Adds to `faults` whatever must never happen: an exception, a breach of the policy, a request to another host. */
export async function openConsole(browser, url, place, faults, options = {}) {
  const page = await openPage(browser, options);
  await page.clock.install();
  page.on("pageerror", (error) => faults.push(error.message));
  page.on("request", (request) => request.url().startsWith(`${url}/`) || faults.push(request.url()));
  page.on("console", (line) => isFault(line) && faults.push(line.text()));
  await page.goto(`${url}/#/${place.map(encodeURIComponent).join("/")}`);
  return page;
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
