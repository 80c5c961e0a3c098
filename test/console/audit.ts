import { expect, test } from "vitest";
import { range } from "../client/records.ts";
import { cellsOf, clientOf, follow, press, shown, signIn, tenantWith, untilColumn, visit } from "./pages.ts";

const TRAIL = "Audit trail";

export function auditTrail() {
  test("the admin pages through the trail, and narrows it to a deleted tenant; a new one sees only its own", async () => {
    const name = "audited/ä?";
    const tenant = await tenantWith(name, [], { quota: { books: 50 } });
    await Promise.all(range(20).map((at) => tenant.book(`b${at}`).create({ retention: { bytes: 9000 } })));
    const { id, token } = await tenant.tokens.create({ name: "<b>admin</b>", books: ["<i>x</i>", "y"] });
    await (
      await clientOf(token)
    )
      .tenant(name)
      .book("<i>x</i>")
      .create({ retention: { seconds: 60 } });
    await tenant.update({ quota: null });
    await tenant.delete();
    await tenantWith("bystander", []);

    const page = await visit(["audit"]);
    await page.getByRole("row", { name: /tenant.create bystander/ }).waitFor();
    await follow(page, name);
    await untilColumn(page, TRAIL, "Tenant", Array(20).fill(name));
    const newest = async (column) => (await cellsOf(page, TRAIL, column)).slice(0, 4);
    expect(await newest("Action")).toEqual(["tenant.delete", "tenant.update", "book.create", "token.create"]);
    expect(await newest("Actor")).toEqual(["admin", "admin", `<b>admin</b> ${id}`, "admin"]);
    expect(await newest("Target")).toEqual([name, name, "<i>x</i>", id]);
    expect(await newest("Details")).toEqual([
      "",
      "quotaremoved",
      "retention.seconds60",
      "name<b>admin</b>scopesreadappendconsumemanagebooks<i>x</i>y",
    ]);
    await press(page, "Next");
    await page.reload();
    await untilColumn(page, TRAIL, "Action", [...Array(4).fill("book.create"), "tenant.create"]);
    await page.getByLabel("Tenant").fill("bystander");
    await untilColumn(page, TRAIL, "Target", ["bystander"]);
    await page.getByLabel("Tenant").fill("bystand");
    await shown(page, "No events of a tenant with this name");

    await press(page, "Sign out");
    await signIn(page, (await (await tenantWith(name, [])).tokens.create({ scopes: ["manage"] })).token);
    await follow(page, TRAIL);
    await untilColumn(page, TRAIL, "Action", ["token.create", "tenant.create"]);
  });
}
