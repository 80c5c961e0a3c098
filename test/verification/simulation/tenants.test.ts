import { expect, test } from "vitest";
import * as front from "./front.ts";
import { TIMING } from "./plan.ts";
import { Stage } from "./stage.ts";

test("a tag that two frames in flight both bring counts once against the quota", () => {
  const stage = new Stage({ gateways: 1 });
  const client = stage.addTenant({ quota: { tags: 2 } }).clients[0]!;
  const tagged = (tag: string) => ({ records: [{ book: "pinned", tags: [tag] }] });
  stage.append({}, client);
  const first = client.append(tagged("red"));
  const stores = stage.overhear("store");
  while (stores.length === 0) stage.clock.runFor(0.01);
  // The second batch never reaches storage until the end.
  const lift = stage.network.block(({ type }) => type === "store");
  const second = client.append(tagged("red"));
  stage.until("the first is answered", () => first.outcome);
  const third = client.append(tagged("blue"));
  stage.clock.runFor(5);
  expect(second.outcome).toBeUndefined();
  lift();
  stage.until("the third is answered", () => third.outcome);
  expect(third.outcome).toBeTypeOf("number");
  expect(stage.append(tagged("green"), client)).toBe("quota_exceeded");
  stage.verify();
});

test.each([
  ["a page", {}],
  ["the latest of a tag", { latest: true, tags: ["red"] }],
])("a read of %s whose tenant is deleted and reclaimed meanwhile finds no tenant, and no damage", (_, selection) => {
  const stage = new Stage({ gateways: 1, fileBytes: 300, timing: { ...TIMING, giveUpMs: 60_000 } });
  const tenant = stage.addTenant({});
  const client = tenant.clients[0]!;
  stage.append({ records: [{ book: "pinned", tags: ["red"], padding: 5000 }] }, client);
  const lift = stage.network.block(({ type }) => type === "fetch");
  let answer;
  client.link.call(front.read(tenant.id, { book: "pinned", position: 0, ...selection }), (given) => (answer = given));
  tenant.delete(() => {});
  const emptied = () => stage.ledger.reclaimed.filter(({ slots }) => slots.length > 0);
  stage.until("both servers have reclaimed the record", () => emptied().length >= 2);
  expect(answer).toBeUndefined();
  lift();
  stage.until("the read is answered", () => answer);
  expect(answer).toMatchObject({ code: "not_found" });
});
