import { expect, test } from "vitest";
import { functions } from "../../packages/sdk/libraries/functions/index.ts";
import { queue } from "../../packages/sdk/libraries/queue/index.ts";
import { until } from "../../testbed/until.ts";
import { untilFindings } from "./attention.ts";
import { cellsOf, hurry, press, shown, tenantWith, untilColumn, visit } from "./pages.ts";

export function invocations() {
  test("an invocation is found, read call by call, retried, signalled and cancelled", async () => {
    const tenant = await tenantWith("workflows", []);
    const app = functions(tenant, "orders");
    let isBroken = true;
    const charge = () => (isBroken ? Promise.reject(new Error("<b>declined</b>")) : "paid");
    const order = async (_, call) => {
      await call.step("reserve", () => ({ left: 2 }));
      await call.step("charge", charge, { retry: { attempts: 2, backoffMs: 0 } });
      await call.waitFor("approval");
      await call.sleep(3_600_000).finally(() => call.waitFor("never"));
    };
    const worker = await app.serve({ order });
    await app.invoke("order", { item: "tea" }, { id: "a/1" }).catch(() => {});
    await app.start("ordre", null, { id: "misspelt" });

    const page = await visit(["tenants", "workflows", "functions"]);
    await page.getByRole("link", { name: "orders" }).click();
    await untilColumn(page, "Invocations", "Detail", [
      "Waiting for a worker that serves ordre",
      "Error: <b>declined</b>",
    ]);
    await page.getByLabel("State").selectOption("failed");
    await page.reload();
    await untilColumn(page, "Invocations", "Id", ["a/1"]);
    await page.getByRole("link", { name: "a/1" }).click();
    await untilColumn(page, "Calls", "State", ["succeeded", "failed"]);
    await untilColumn(page, "Calls", "Tries", ["1", "2"]);

    const waitsFor = async (kind, name) => {
      const isSo = (wait) => wait.kind === kind && wait.name === name;
      await until(kind, async () => (await app.status("a/1")).waitingFor?.some(isSo));
      await hurry(page);
    };
    isBroken = false;
    await press(page, "Retry");
    await press(page, "Retry invocation");
    await waitsFor("signal", "approval");
    await shown(page, "Waiting for the signal approval");
    await press(page, "Send a signal");
    await page.getByLabel("Value, as JSON").fill("yes");
    await press(page, "Send signal");
    await shown(page, "the value must be JSON");
    await page.getByLabel("Value, as JSON").fill('"yes"');
    await press(page, "Send signal");
    await waitsFor("sleep");
    await press(page, "Cancel");
    await press(page, "Cancel invocation");
    await waitsFor("signal", "never");
    await press(page, "End now");
    await press(page, "End invocation");
    await untilColumn(page, "Calls", "State", ["succeeded", "succeeded", "succeeded", "cancelled", "abandoned"]);
    expect(await app.describe("a/1")).toMatchObject({ state: "cancelled", calls: [{}, {}, { result: "yes" }, {}, {}] });

    const { token } = await tenant.tokens.create({ scopes: ["read"] });
    const reader = await visit(["tenants", "workflows", "functions", "orders", "misspelt"], token);
    await shown(reader, "Waiting for a worker that serves");
    expect(await reader.getByRole("button", { name: "Cancel" }).count()).toBe(0);

    await Promise.all(Array.from({ length: 20 }, () => app.start("ordre")));
    await reader.getByRole("link", { name: "workflows", exact: true }).first().click();
    await shown(reader, "Invocations of ordre are waiting for a worker.");
    await worker.close();
    await tenant.delete();
  });
}

export function stuckWork() {
  test("stuck and unserved invocations are listed, however many newer ones are sound, and so is a slow queue", async () => {
    const tenant = await tenantWith("stuck", []);
    const app = functions(tenant, "orders");
    const old = await app.serve({ ship: (_, call) => call.waitFor("packed") });
    await app.start("ship", null, { id: "unfit" });
    await until("its wait", async () => (await app.status("unfit")).waitingFor[0]?.kind === "signal");
    await old.close();
    const retry = { attempts: Infinity, backoffMs: 1, maxBackoffMs: 100 };
    const worker = await app.serve({
      ship: (_, call) => call.step("label", () => {}),
      pay: (_, call) => call.step("charge", () => Promise.reject(new Error("the bank is down")), { retry }),
    });
    await app.signal("unfit", "packed");
    await app.start("pay", null, { id: "retrying" });
    await Promise.all(Array.from({ length: 20 }, () => app.start("shpi")));
    await Promise.all(Array.from({ length: 30 }, () => app.invoke("ship")));
    const mail = queue(tenant, "mail", { visibilityMs: 3_600_000 });
    await mail.push(1);
    await mail.pop();

    const page = await visit(["tenants", "stuck"]);
    // The message is said to be older, since the server's clock cannot be moved.
    await page.route("**/queues?*", async (route) => {
      const { queues } = await (await route.fetch()).json();
      await route.fulfill({ json: { queues: queues.map((each) => ({ ...each, oldestAgeMs: 600_000 })) } });
    });
    await untilFindings(page, [
      /^stuckApp orders.*does not fit an invocation of ship/,
      /^slowQueue mail.*10 min old/,
      /^retryingApp orders.*charge is at try \d+: the bank is down/,
      /^not servedApp orders.*Invocations of shpi/,
    ]);
    await page.unrouteAll({ behavior: "wait" });
    await page.getByRole("listitem").filter({ hasText: "does not fit" }).getByRole("link").click();
    await expect
      .poll(async () => (await cellsOf(page, "Invocations", "Id")).sort(), { timeout: 60_000 })
      .toEqual(["retrying", "unfit"]);
    await Promise.all([worker.close(), mail.close()]);
    await tenant.delete();
  });
}
