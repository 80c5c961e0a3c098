import { expect, test } from "vitest";
import { connect } from "../../../packages/sdk/index.ts";
import { functions } from "../../../packages/sdk/libraries/functions/index.ts";
import { store } from "../../../packages/sdk/libraries/store/index.ts";
import { defer } from "../../../testbed/cleanup.ts";
import { startServer } from "../../../testbed/server.ts";
import { underTurmoil } from "../../support/turmoil.ts";

/**
 * The room and the seat are taken by separate child calls, and a trip with no seat gives its room back, so a fault can
 * strike while a trip is half booked. Neither effect is idempotent: a repeat would list the trip twice, or free a room
 * that it does not hold, which fails.
 */
const WORKER = `
  import { connect } from "weftlog";
  import { functions } from "weftlog/functions";
  import { store } from "weftlog/store";
  const client = await connect({ url: process.env.WEFTLOG_URL, token: process.env.WEFTLOG_TOKEN });
  const agency = client.tenant("agency");
  const places = store(agency, "places");
  const change = (call, place, edit) =>
    call.transaction(places, async (tx) => {
      const { size, trips } = await tx.get(place);
      const edited = edit(trips);
      if (edited.length <= size) tx.set(place, { size, trips: edited });
      return edited.length <= size;
    });
  const think = () => new Promise((resolve) => setTimeout(resolve, 100 * Math.random()));
  await functions(agency, "travel").serve({
    take: ({ place, trip }, call) => change(call, place, (trips) => [...trips, trip]),
    async reserve({ hotel, flight }, call) {
      if (!(await call.invoke("take", { place: hotel, trip: call.id }))) return "no room";
      await call.step("think", think);
      if (await call.invoke("take", { place: flight, trip: call.id })) return "booked";
      await change(call, hotel, (trips) => {
        if (!trips.includes(call.id)) throw new Error("the room was given back twice");
        return trips.toSpliced(trips.indexOf(call.id), 1);
      });
      return "no seat";
    },
  }, { leaseMs: 500, concurrency: 4, maxCrashes: 1000 });
`;

const ROUNDS = 3;
const TRIPS_A_ROUND = 24;

test("with workers killed and frozen at random, no trip is half booked or booked twice", async () => {
  const server = await startServer();
  const client = await connect({ url: server.url, token: server.token });
  defer(() => client.close());
  const agency = client.tenant("agency");
  await agency.create();
  const app = functions(agency, "travel");
  const places = store<{ size: number; trips: string[] }>(agency, "places");
  const sizes = new Map<string, number>();
  const trips: { id: string; hotel: string; flight: string }[] = [];
  const unfinished = new Set<string>();

  async function progress() {
    const statuses = await Promise.all([...unfinished].map((id) => app.status(id)));
    for (const status of statuses) if (status!.state !== "pending") unfinished.delete(status!.id);
    return trips.length - unfinished.size;
  }

  /** Each round has its own places, and a small hotel and a small flight among them. */
  async function beforeRound(round: number) {
    for (const [name, size] of Object.entries({ "hotel-0": 2, "hotel-1": 99, "flight-0": 3, "flight-1": 99 })) {
      sizes.set(`${round}/${name}`, size);
      await places.set(`${round}/${name}`, { size, trips: [] });
    }
    const added = Array.from({ length: TRIPS_A_ROUND }, (_, nth) => ({
      id: `trip-${round}-${nth}`,
      hotel: `${round}/hotel-${Math.min(1, nth % 3)}`,
      flight: `${round}/flight-${nth % 2}`,
    }));
    await Promise.all([...added, ...added].map((trip) => app.start("reserve", trip, { id: trip.id })));
    trips.push(...added);
    for (const { id } of added) unfinished.add(id);
  }

  const isDone = async () => (await progress()) === trips.length;
  await underTurmoil({ server, script: WORKER, workers: 2, rounds: ROUNDS, beforeRound, progress, isDone });

  const outcomes = await Promise.all(trips.map(({ id }) => app.result(id)));
  expect(new Set(outcomes)).toEqual(new Set(["booked", "no room", "no seat"]));
  const booked = trips.filter((_, index) => outcomes[index] === "booked");
  for (const [place, size] of sizes) {
    const expected = booked.filter(({ hotel, flight }) => place === hotel || place === flight).map(({ id }) => id);
    expect((await places.get(place))!.trips.toSorted(), place).toEqual(expected.toSorted());
    expect(expected.length).toBeLessThanOrEqual(size);
  }
});
