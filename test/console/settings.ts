import { expect, test } from "vitest";
import { answer, follow, press, shown, site, tenantWith, untilColumn, visit } from "./pages.ts";

const closed = (page) => page.getByRole("dialog").waitFor({ state: "detached" });

export function changingSettings() {
  test("each limit of a tenant is edited alone, and what another changed meanwhile stands", async () => {
    const tenant = await tenantWith("limits", [], { quota: { books: 5, storedBytes: 3 * 2 ** 20 } });
    const page = await visit(["tenants", "limits"]);
    await press(page, "Edit Stored");
    const [amount, unit] = [page.getByRole("spinbutton", { name: "Stored" }), page.getByLabel("Unit")];
    expect([await amount.inputValue(), await unit.inputValue()]).toEqual(["3", "MiB"]);
    await tenant.update({ merge: { quota: { tags: 9 }, retention: { bytes: 7000 } } });
    await amount.fill("1.5");
    await unit.selectOption("GiB");
    await press(page, "Save");
    await shown(page, "of 1.5 GiB");
    await shown(page, "of 100,000");
    await answer(page, "Edit Books", { Books: "" }, "Save");
    await answer(page, "Edit Weight", { Weight: "0.5" }, "Save");
    await answer(page, "Edit Keep for", { "Keep for": "0" }, "Save");
    await shown(page, "must be more than 0");
    await page.keyboard.press("Escape");
    await answer(page, "Edit Keep for", { "Keep for": "30" }, "Save");
    await closed(page);
    const { quota, weight, retention } = await tenant.get();
    expect(quota).toEqual({ storedBytes: 1.5 * 2 ** 30, tags: 9 });
    expect([weight, retention]).toEqual([0.5, { seconds: 30 * 86_400, bytes: 7000 }]);
  });

  test("a book shows the retention in force, and it is edited, trimmed and deleted, and so is its tenant", async () => {
    const tenant = await tenantWith("doomed", ["a", "b"], { retention: { seconds: 86_400 } });
    const book = tenant.book("a");
    const { first } = await book.append([1, 2, 3].map((data) => ({ data, tags: [`t${data}`] })));
    const page = await visit(["tenants", "doomed", "books"]);
    await untilColumn(page, "Books", "Retention", ["1 d (the tenant's)", "1 d (the tenant's)"]);
    await follow(page, "a");
    await answer(page, "Edit Keep at most", { "Keep at most": "2" }, "Save");
    await closed(page);
    expect((await book.get()).retention).toEqual({ seconds: 86_400, bytes: 2 * 2 ** 30 });
    await answer(page, "Use the tenant's retention", {}, "Use it");
    await shown(page, "the tenant's default");

    await answer(page, "Trim", { "Through seq": `${first}` }, "Trim book");
    await untilColumn(page, "Records", "Data", ["3", "2"]);
    await answer(page, "Trim", { "Through seq": `${first + 2}`, "Only this tag": "t3" }, "Trim book");
    await untilColumn(page, "Records", "Data", ["2"]);
    await press(page, "Delete");
    await shown(page, "Delete the book a?");
    await press(page, "Delete book");
    await untilColumn(page, "Books", "Book", ["b"]);

    await follow(page, "Overview");
    await answer(page, "Delete tenant", { "Type doomed to confirm": "doom" }, "Delete for good");
    await shown(page, "does not match");
    await shown(page, "This deletes all its books (1)");
    await page.getByLabel("Type doomed").fill("doomed");
    await page.keyboard.press("Enter");
    await shown(page, "The tenant doomed was deleted.");
    await expect(tenant.get()).rejects.toMatchObject({ code: "not_found" });
    expect(page.url()).toBe(`${site.url}/#/tenants`);
  });
}
