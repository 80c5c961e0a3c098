import type { Tenant } from "weftlog";
import { functions } from "weftlog/functions";
import { store } from "weftlog/store";
import { scratchDir } from "../../testbed/scratch.ts";
import { compare, IN_FLIGHT, sideOf } from "../harness/contest.ts";
import { startPeer } from "../harness/peer.ts";
import type { Report, Settings } from "../harness/scenario.ts";
import { startTenant } from "../systems/weftlog.ts";
import { loadTravel, notify, type Outcome, PLACES, quote, type TravelSystem, type Trip } from "../workloads/travel.ts";

export const summary: string = "travel bookings as durable functions, against DBOS on PostgreSQL";

export async function run({ quick, disk }: Settings): Promise<Report> {
  const theirs = await startPeer("dbos", scratchDir(disk), quick);
  const system = await travelOn(await startTenant(scratchDir(disk)));
  const ours = sideOf(system.name, await loadTravel(system), quick);
  return compare({ unit: "Bookings", ours, theirs, least: 2, quick });
}

const keysOf = (kind: string): string[] => Array.from({ length: PLACES }, (_, id) => `${kind}:${id}`);

async function travelOn(tenant: Tenant): Promise<TravelSystem> {
  const objects = store<number | object>(tenant, "bookings");
  const app = functions(tenant, "travel");
  await app.serve(
    {
      async reserve(trip: Trip, call): Promise<Outcome> {
        const price = await call.step("quote", () => quote(trip));
        const booked = await call.transaction(objects, async (tx) => {
          const [hotel, flight] = [`hotels:${trip.hotel}`, `flights:${trip.flight}`];
          const [rooms, seats] = (await tx.getMany([hotel, flight])) as [number, number];
          if (rooms === 0 || seats === 0) return false;
          tx.set(hotel, rooms - 1);
          tx.set(flight, seats - 1);
          tx.set(trip.id, { hotel: trip.hotel, flight: trip.flight, price });
          return true;
        });
        return { booked, price, notice: await call.step("notify", () => notify(trip, booked)) };
      },
    },
    { concurrency: Math.max(...IN_FLIGHT) },
  );
  const free = (kind: string): Promise<number[]> => objects.getMany(keysOf(kind)) as Promise<number[]>;
  return {
    name: "Weftlog",
    async load(stock) {
      for (const kind of ["hotels", "flights"] as const) {
        await Promise.all(keysOf(kind).map((key, id) => objects.set(key, stock[kind][id]!)));
      }
    },
    reserve: (trip) => app.invoke<Outcome>("reserve", trip, { id: trip.id }),
    stock: async () => ({ hotels: await free("hotels"), flights: await free("flights") }),
    countRecorded: async (ids) => (await objects.getMany(ids)).filter((trip) => trip !== undefined).length,
  };
}
