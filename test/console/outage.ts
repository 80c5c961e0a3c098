import { expect, test } from "vitest";
import { cellsOf, hurry, shown, site, tenantWith, untilColumn, visit } from "./pages.ts";

export function outage() {
  test("the tail says when the server is gone, keeps what it had, and goes on when it is back", async () => {
    const book = (await tenantWith("outage", ["b"])).book("b");
    await book.append({ data: 1 });
    const page = await visit(["tenants", "outage", "books", "b"]);
    await untilColumn(page, "Records", "Data", ["1"]);
    await site.server.kill();
    await shown(page, "The server does not answer");
    await shown(page, "interrupted");
    expect(await cellsOf(page, "Records", "Data")).toEqual(["1"]);
    // The new process ends with this test, which is why it comes last.
    await site.server.restart();
    await book.append({ data: 2 });
    await hurry(page);
    await untilColumn(page, "Records", "Data", ["2", "1"]);
    expect(await page.getByRole("alert").count()).toBe(0);
  });
}
