/**
 * Travel bookings. Each is a durable function with an id: a logged step that quotes a price; a transaction that takes
 * a room and a seat and records the trip, or does nothing if either is sold out; and a logged step that tells the guest.
 */
import { Random } from "../../testbed/random.ts";
import { expectEqual, type Workload } from "../harness/contest.ts";

export interface Trip {
  id: string;
  hotel: number;
  flight: number;
}

export interface Outcome {
  booked: boolean;
  price: number;
  notice: string;
}

/** Free rooms by hotel, and free seats by flight. */
export interface Stock {
  hotels: number[];
  flights: number[];
}

export interface TravelSystem {
  name: string;
  load(stock: Stock): Promise<void>;
  reserve(trip: Trip): Promise<Outcome>;
  /** For the checks. */
  stock(): Promise<Stock>;
  countRecorded(tripIds: string[]): Promise<number>;
}

/** Of hotels, and of flights. */
export const PLACES: number = 1000;

const priceOf = ({ hotel, flight }: Trip): number => 100 + hotel + flight;

export async function quote(trip: Trip): Promise<number> {
  return priceOf(trip);
}

export async function notify({ id }: Trip, booked: boolean): Promise<string> {
  return `${id} is ${booked ? "booked" : "sold out"}`;
}

/** One hotel in 20 and one flight in 20 are sold out, and the others never will be, so each outcome is known. */
export async function loadTravel(system: TravelSystem): Promise<Workload> {
  const places = (): number[] => Array.from({ length: PLACES }, (_, id) => (id % 20 === 0 ? 0 : 1_000_000));
  const free: Stock = { hotels: places(), flights: places() };
  await system.load(free);
  const random = new Random(1);
  const unchecked = { booked: [] as string[], refused: [] as string[] };
  let trips = 0;
  return {
    async operate() {
      const trip = {
        id: `trip-${++trips}`,
        hotel: random.integer(0, PLACES - 1),
        flight: random.integer(0, PLACES - 1),
      };
      const { booked, price } = await system.reserve(trip);
      expectEqual("a price", price, priceOf(trip));
      expectEqual("whether a trip is booked", booked, free.hotels[trip.hotel]! > 0 && free.flights[trip.flight]! > 0);
      unchecked[booked ? "booked" : "refused"].push(trip.id);
      if (!booked) return;
      free.hotels[trip.hotel]!--;
      free.flights[trip.flight]!--;
    },
    async verify() {
      const found = await system.stock();
      for (const kind of ["hotels", "flights"] as const) {
        for (const [id, left] of free[kind].entries()) expectEqual(`${kind}[${id}]`, found[kind][id], left);
      }
      const [booked, refused] = [unchecked.booked.splice(0), unchecked.refused.splice(0)];
      expectEqual("the number of booked trips on record", await system.countRecorded(booked), booked.length);
      expectEqual("the number of refused trips on record", await system.countRecorded(refused), 0);
    },
  };
}
