// Travel reservations: a trip needs a room and a seat, and gets both or neither.
import { mkdtemp, rm } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { open } from "weftlog/embedded";
import { functions } from "weftlog/functions";
import { store } from "weftlog/store";

const data = await mkdtemp(join(tmpdir(), "weftlog-travel-"));
const client = await open({ data });
const agency = client.tenant("agency");
await agency.create();

const free = store(agency, "free");
const STOCK = { "hotel:Ritz": 3, "hotel:Savoy": 5, "flight:morning": 5, "flight:evening": 2 };
for (const [place, count] of Object.entries(STOCK)) await free.set(place, count);

// Stands for a payment service. A step may run twice, so the service must know a repeat by its key.
const payments = new Map();
const charge = (key, guest) => void payments.set(key, guest);

const travel = {
  // After a crash this runs again from the top, and each call that has a logged result just returns it.
  async reserve({ guest, hotel, flight }, call) {
    const booked = await call.transaction(free, async (tx) => {
      const [rooms, seats] = await tx.getMany([hotel, flight]);
      if (rooms === 0 || seats === 0) return false;
      tx.set(hotel, rooms - 1);
      tx.set(flight, seats - 1);
      return true;
    });
    if (booked) await call.invoke("pay", { guest });
    return booked;
  },
  pay: ({ guest }, call) => call.step("charge", ({ key }) => charge(key, guest)),
};

const trips = Array.from({ length: 12 }, (_, index) => ({
  guest: `guest ${index + 1}`,
  hotel: index % 2 === 0 ? "hotel:Ritz" : "hotel:Savoy",
  flight: index % 3 === 0 ? "flight:morning" : "flight:evening",
}));

try {
  const app = functions(agency, "travel");
  const reserve = (trip) => app.invoke("reserve", trip, { id: `trip of ${trip.guest}` });

  // This worker goes away as soon as one trip is settled, and the next one carries on with the rest.
  const worker = await app.serve(travel, { concurrency: 4 });
  const requests = trips.map(reserve);
  await Promise.race(requests);
  await worker.close();
  await app.serve(travel);
  await Promise.all(requests);

  // Everyone asks again. The id is the same, so they get the first answer and nothing runs.
  for (const trip of trips) {
    console.log(`${trip.guest}: ${trip.hotel} and ${trip.flight}: ${(await reserve(trip)) ? "booked" : "sold out"}`);
  }
  for (const [place, count] of Object.entries(STOCK)) {
    console.log("%s: %d of %d free", place, await free.get(place), count);
  }
  console.log(`Charged: ${[...payments.values()].join(", ")}`);
} finally {
  await client.close();
  await rm(data, { recursive: true });
}
