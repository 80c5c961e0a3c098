// Event-sourced orders: 20 buyers race for the last lamp, with no lock, and exactly one gets it.
import { mkdtemp, rm } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { lastValueFrom, take, tap } from "rxjs";
import { open } from "weftlog/embedded";
import { consumerGroup } from "weftlog/streams";

const data = await mkdtemp(join(tmpdir(), "weftlog-orders-"));
const client = await open({ data });
const shop = client.tenant("shop");
const events = shop.book("events");
let conflicts = 0;

/** The stock is stored nowhere: it is the sum of the item's events. The last one's seq is its version. */
async function load(item) {
  const state = { stock: 0, version: 0 };
  for await (const { seq, data: event } of events.read({ tag: `item:${item}` })) {
    state.stock += event.type === "stocked" ? event.count : -1;
    state.version = seq;
  }
  return state;
}

/** Decides on what it read, and appends unless the item has had another event since. */
async function buy(buyer, item) {
  const tag = `item:${item}`;
  for (;;) {
    const { stock, version } = await load(item);
    if (stock === 0) return false;
    try {
      const order = { key: buyer, tags: [tag, "ordered"], data: { type: "ordered", buyer, item } };
      await events.append(order, { unless: [{ tag, after: version }] });
      return true;
    } catch (error) {
      if (error.code !== "condition_failed") throw error;
      conflicts++;
    }
  }
}

try {
  await shop.create();
  await events.create();
  await events.append({ tags: ["item:lamp"], data: { type: "stocked", count: 2 } });
  await buy("an early buyer", "lamp");
  console.log(`Lamps in stock: ${(await load("lamp")).stock}`);

  const buyers = Array.from({ length: 20 }, (_, index) => `buyer ${index + 1}`);
  const bought = await Promise.all(buyers.map((buyer) => buy(buyer, "lamp")));
  const winners = buyers.filter((_, index) => bought[index]);
  console.log(`Sold to ${winners.join(" and ")}. ${buyers.length - winners.length} buyers were told it is sold out.`);
  console.log(`Appends refused by their condition: ${conflicts}`);
  console.log(`Lamps in stock: ${(await load("lamp")).stock}`);

  // Shipping acts outside the log, so it is a group. A crash can repeat an order: give the carrier its seq as an id.
  const shipping = consumerGroup(events, "shipping", { tag: "ordered" });
  const parcels = shipping.consume(async ({ seq, data: order }) => `Parcel ${seq}: a ${order.item} for ${order.buyer}`);
  await lastValueFrom(parcels.pipe(take(1 + winners.length), tap(console.log)));
} finally {
  await client.close();
  await rm(data, { recursive: true });
}
