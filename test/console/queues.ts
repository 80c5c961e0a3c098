import { expect, test } from "vitest";
import { JsonText } from "../../packages/sdk/index.ts";
import { functions } from "../../packages/sdk/libraries/functions/index.ts";
import { queue } from "../../packages/sdk/libraries/queue/index.ts";
import { range } from "../client/records.ts";
import { answer, follow, hurry, press, shown, site, tenantWith, untilColumn, visit } from "./pages.ts";

export function queues() {
  test("dead letters are paged with their data and errors, and are redriven and discarded", async () => {
    const tenant = await tenantWith("queueing", []);
    const mail = queue(tenant, "mail/out", { partitions: 1, maxAttempts: 2 });
    const bodies = [new JsonText('{"n":9007199254740993}'), "x".repeat(2000) + "end", ...range(21)];
    const ids = (await Promise.all(bodies.map((data) => mail.push(data)))).map(({ id }) => id);
    for (const attempt of [1, 2]) {
      const error = new RangeError(`<b>failure ${attempt}</b>`, { cause: new Error("the root") });
      const messages = await Promise.all(ids.map(() => mail.pop({ waitMs: Infinity })));
      await Promise.all(messages.map((message) => message.nack({ error })));
    }
    await queue(tenant, "sms").push(1);

    const page = await visit(["tenants", "queueing", "queues"]);
    await untilColumn(page, "Queues", "State", ["dead letters", "waiting"]);
    await untilColumn(page, "Queues", "Dead", ["23", "0"]);
    await untilColumn(page, "Queues", "Oldest", ["–", expect.stringMatching(/^\d+ s$/)]);
    await follow(page, "mail/out");
    const letters = page.getByRole("list", { name: "Dead letters" }).getByRole("listitem");
    await shown(page, '{"n":9007199254740993}');
    expect(await letters.count()).toBe(20);
    await letters.first().getByText("Attempt 1,").click();
    expect(await letters.first().innerText()).toMatch(
      /<b>failure 1<\/b>\n +at [^]*Caused by Error: the root[^]*Attempt 2/,
    );
    await page.getByRole("button", { name: /^Show all/ }).click();
    await shown(page, 'xend"');

    await press(page, "Next");
    await answer(page, `Discard ${ids[22]}`, {}, "Discard message");
    await shown(page, `Message ${ids[22]} was discarded.`);
    await page.reload();
    await answer(page, `Redrive ${ids[21]}`, {}, "Redrive message");
    await page.getByRole("button", { name: `Redrive ${ids[21]}` }).waitFor({ state: "detached" });
    expect(await mail.depth()).toEqual({ ready: 1, delayed: 0, inFlight: 0, dead: 21 });

    const { token } = await tenant.tokens.create({ scopes: ["read"] });
    const reader = await visit(["tenants", "queueing", "queues", "mail/out"], token);
    await shown(reader, `Message ${ids[0]}`);
    expect(await reader.getByRole("button", { name: /Redrive|Discard/ }).count()).toBe(0);

    await press(page, "Redrive all");
    await page.getByRole("dialog", { name: "Redrive all 21 dead letters of mail/out?" }).waitFor();
    await press(page, "Redrive dead letters");
    await shown(page, "21 dead letters were redriven.");
    expect(await mail.depth()).toEqual({ ready: 22, delayed: 0, inFlight: 0, dead: 0 });
    await expect
      .poll(() => hurry(reader).then(() => reader.getByText("No dead letters.").count()), { timeout: 60_000 })
      .toBe(1);
  });

  test("the schedules of a queue and of an app are listed, and one is removed", async () => {
    const tenant = await tenantWith("scheduling", []);
    const mail = queue(tenant, "mail");
    await mail.schedule("<b>digest</b>", { cron: "0 8 * * MON", timeZone: "Europe/Paris" });
    await functions(tenant, "shop").schedule("nightly", { cron: "30 2 * * *", function: "report" });

    const page = await visit(["tenants", "scheduling", "queues", "mail"]);
    await untilColumn(page, "Schedules", "When", ["0 8 * * MON (Europe/Paris)"]);
    await answer(page, "Remove <b>digest</b>", {}, "Remove schedule");
    await shown(page, "No schedules.");
    expect(await mail.schedules()).toEqual([]);

    const app = await visit(["tenants", "scheduling", "functions", "shop"]);
    await untilColumn(app, "Schedules", "Function", ["report"]);
    await untilColumn(app, "Schedules", "Next", [expect.stringMatching(/ 02:30:00 UTC$/)]);
  });
}

/** It needs no browser, and is here to share the cluster. */
export function queuesOnTwoGateways() {
  test("an idempotency key and a receipt hold on both", async () => {
    await tenantWith("receipts", []);
    const headers = {
      authorization: `Bearer ${site.token}`,
      "content-type": "application/json",
      "idempotency-key": "k",
    };
    const post = async (gateway, route, body) => {
      const url = `${site.cluster.urls[gateway]}/v1/tenants/receipts/queues/mail/${route}`;
      return (await fetch(url, { method: "POST", headers, body: JSON.stringify(body) })).json();
    };
    const { id } = await post(0, "messages", { data: 1 });
    expect(await post(1, "messages", { data: 1 })).toEqual({ id });
    const { messages } = await post(1, "pops", { count: 2 });
    expect(messages).toMatchObject([{ id }]);
    const receipts = [messages[0].receipt];
    expect(await post(0, "acks", { receipts })).toEqual({ counted: [true] });
    expect(await post(1, "acks", { receipts })).toEqual({ counted: [false] });
  });
}
