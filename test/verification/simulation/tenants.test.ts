import { expect, test } from "vitest";
import { TIMING } from "./plan.ts";
import { Scenario } from "./scenario.ts";

test("a tag that two frames in flight both bring counts once against the quota", async () => {
  const scenario = await Scenario.start({ gateways: 1 });
  const client = (await scenario.addTenant({ quota: { tags: 2 } })).clients[0]!;
  const tagged = (tag: string) => ({ records: [{ book: "pinned", tags: [tag] }] });
  await scenario.append({}, client);
  const first = client.append(tagged("red"));
  const stores = scenario.capture("store");
  while (stores.length === 0) await scenario.clock.runFor(0.01);
  // The second batch never reaches storage until the end.
  const lift = scenario.network.block(({ type }) => type === "store");
  const second = client.append(tagged("red"));
  await scenario.until("the first is answered", () => first.outcome);
  const third = client.append(tagged("blue"));
  await scenario.clock.runFor(5);
  expect(second.outcome).toBeUndefined();
  lift();
  await scenario.until("the third is answered", () => third.outcome);
  expect(third.outcome).toBeTypeOf("number");
  expect(await scenario.append(tagged("green"), client)).toBe("quota_exceeded");
  await scenario.verify();
});

test.each([
  ["a page", {}],
  ["the latest of a tag", { latest: true, tags: ["red"] }],
])(
  "a read of %s whose tenant is deleted and reclaimed meanwhile finds no tenant, and no damage",
  async (_, selection) => {
    const scenario = await Scenario.start({ gateways: 1, fileBytes: 300, timing: { ...TIMING, giveUpMs: 60_000 } });
    const tenant = await scenario.addTenant({});
    const client = tenant.clients[0]!;
    await scenario.append({ records: [{ book: "pinned", tags: ["red"], padding: 5000 }] }, client);
    const lift = scenario.network.block(({ type }) => type === "fetch");
    let answer;
    client.connection.send(client.readOf({ book: "pinned", position: 0, ...selection }), (given) => (answer = given));
    tenant.delete(() => {});
    const emptied = () => scenario.monitor.reclaimed.filter(({ slots }) => slots.length > 0);
    await scenario.until("both servers have reclaimed the record", () => emptied().length >= 2);
    expect(answer).toBeUndefined();
    lift();
    await scenario.until("the read is answered", () => answer);
    expect(answer).toMatchObject({ code: "not_found" });
  },
);

test("a gateway that still knows a deleted tenant makes a book in the new tenant of that name", async () => {
  const scenario = await Scenario.start({ gateways: 2 });
  const { admin } = scenario;
  const call = async (name, params) => {
    let result;
    admin.retry(name, { tenant: "acme", ...params }, (given) => (result = given));
    await scenario.until(`${name} is answered`, () => result);
    return result;
  };
  await call("tenant.create", {});
  await call("book.create", { book: "orders" });
  await scenario.clock.runFor(TIMING.detectMs);
  const behind = scenario.all("gateway")[1]!;
  const lift = scenario.withholdEntries(behind);
  await call("tenant.delete", {});
  await call("tenant.create", {});
  admin.gateways = [behind];
  scenario.clock.after(10, lift);
  expect(await call("book.create", { book: "orders" })).toMatchObject({ created: true });
});
