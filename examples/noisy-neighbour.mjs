// A shop's appends slow down. The log says behind whom they waited, and a quota on that tenant cures it.
import { mkdtemp, rm } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { open } from "weftlog/embedded";

const MIB = 1024 * 1024;
const ORDERS = 40;

const data = await mkdtemp(join(tmpdir(), "weftlog-neighbour-"));
const client = await open({ data });

async function bookOf(tenant) {
  await client.tenant(tenant).create();
  const book = client.tenant(tenant).book("events");
  await book.create();
  return book;
}

const [shop, sensors, videos] = await Promise.all(["shop", "sensors", "videos"].map(bookOf));

/** Takes some orders, one at a time, and prints how long they took. */
async function measureShop(label) {
  const times = [];
  for (let order = 0; order < ORDERS; order++) {
    const start = performance.now();
    await shop.append({ data: { order } });
    times.push(performance.now() - start);
    await sleep(2);
  }
  const median = times.toSorted((a, b) => a - b)[ORDERS / 2];
  console.log(`${label}: the shop's median append takes ${median.toFixed(1)} ms.`);
}

let isOver = false;

async function keepAppending(book, records, pauseMs) {
  for (;;) {
    await book.append(records);
    if (isOver) return;
    await sleep(pauseMs);
  }
}

await measureShop("Alone");

// The sensors send far more records. The videos are few, and large.
const readings = Array.from({ length: 20 }, (_, sensor) => ({ data: { sensor, celsius: 20 } }));
const clip = { data: new Uint8Array(MIB) };
const neighbours = [keepAppending(sensors, readings, 20), ...[1, 2, 3].map(() => keepAppending(videos, clip, 0))];
await measureShop("With neighbours");

const { pairs } = await client.interference();
const causes = pairs.filter(({ victim }) => victim === "shop");
for (const { culprit, resource, seconds } of causes)
  console.log(`  It waited ${seconds} s behind ${culprit} (${resource}).`);

if (causes.length > 0) {
  const { culprit } = causes[0];
  await client.tenant(culprit).update({ quota: { appendBytesPerSecond: 4 * MIB } });
  await measureShop(`With ${culprit} held to 4 MiB a second`);
}

isOver = true;
await Promise.all(neighbours);
await client.close();
await rm(data, { recursive: true });
