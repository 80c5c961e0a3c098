import { readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { parse } from "csv-parse/sync";
import { expect, test } from "vitest";
import { ROOT } from "../../testbed/checkout.ts";
import { succeed } from "../../testbed/child.ts";
import { scratchDir } from "../../testbed/scratch.ts";

const EXAMPLES = join(ROOT, "examples");

const outputOf = (example) => succeed(process.execPath, [join(EXAMPLES, example)], { cwd: scratchDir() });

test("the index lists every example", () => {
  const listed = [...readFileSync(join(EXAMPLES, "README.md"), "utf8").matchAll(/\]\(([^/()]*\.mjs)\)/g)];
  const present = readdirSync(EXAMPLES).filter((file) => file.endsWith(".mjs"));
  expect(listed.map(([, file]) => file).toSorted()).toEqual(present.toSorted());
});

test("billing gives each operator the invoice of a plain calculation", async () => {
  const expected = {};
  for (const row of parse(readFileSync(join(EXAMPLES, "data/birdstrikes.csv")), { columns: true })) {
    const invoice = (expected[row["Aircraft Airline Operator"]] ??= { reports: 0, cents: 0 });
    invoice.reports++;
    invoice.cents += 500 + 2 * Number(row["Cost Total $"]);
  }
  const output = await outputOf("billing.mjs");
  const invoices = [...output.matchAll(/^(.*?) +(\d+) +\$([\d,.]+)$/gm)].map(([, operator, reports, dollars]) => [
    operator,
    { reports: Number(reports), cents: Number(dollars.replaceAll(/\D/g, "")) },
  ]);
  expect(Object.fromEntries(invoices)).toEqual(expected);
  expect(output).toContain("46 operators owe $860,905.52\nfor 10,000 reports of $40,545,276.00 in damage.");
});

test("of 20 buyers who race for the last item, one gets it, and it is shipped", async () => {
  const output = await outputOf("orders.mjs");
  const [, winner] = /^Sold to (buyer \d+)\. 19 buyers were told/m.exec(output) ?? [];
  expect(output).toMatch(/stock: 1\n.*\n.*condition: [1-9]\d*\n.*stock: 0\n/);
  const shipped = [...output.matchAll(/a lamp for (.*)/g)].map(([, buyer]) => buyer);
  expect(shipped.toSorted()).toEqual(["an early buyer", winner]);
});

test("each trip takes a room and a seat or neither, and is charged once if it does", async () => {
  const output = await outputOf("travel.mjs");
  const trips = [...output.matchAll(/^(guest \d+): (\S+) and (\S+): (booked|sold out)$/gm)];
  const booked = trips.filter((trip) => trip[4] === "booked");
  const places = [...output.matchAll(/^(\S+): (\d+) of (\d+) free$/gm)];
  expect([trips.length, places.length]).toEqual([12, 4]);
  for (const [, place, free, all] of places) {
    expect(booked.filter((trip) => trip.includes(place)).length, place).toBe(all - free);
  }
  const full = places.filter(([, , free]) => free === "0").map(([, place]) => place);
  const refusedInVain = trips.filter((trip) => !booked.includes(trip) && !full.some((place) => trip.includes(place)));
  expect(refusedInVain).toEqual([]);
  const charged = /^Charged: (.*)$/m.exec(output)[1].split(", ");
  expect(charged.toSorted()).toEqual(booked.map(([, guest]) => guest).toSorted());
});

test("posts made at once each reach the timelines of their author's followers, and no other", async () => {
  const output = await outputOf("retwis.mjs");
  expect(output).toContain("ada logs in: true; with a wrong password: false\nThe name ada is free: false\n");
  expect(output).toContain(
    "ada sees 10 posts, by ada\nbob sees 20 posts, by ada, bob\ncy sees 30 posts, by ada, bob, cy",
  );
  expect(output).toContain("cy watched her timeline change 30 times");
});

test("the shop's neighbour with the largest records is named and held, and not the one with the most", async () => {
  const output = await outputOf("noisy-neighbour.mjs");
  expect(output).toMatch(/^With neighbours: .*\n {2}It waited [\d.]+ s behind videos \((window|cpu)\)\.$/m);
  expect(output).toMatch(/^With videos held to 4 MiB a second: .* [\d.]+ ms\.$/m);
});
