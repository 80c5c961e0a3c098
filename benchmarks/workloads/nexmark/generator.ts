/**
 * An online auction's events, in NEXMark's proportions: of every 50, one is a person, three are auctions and 46 are
 * bids. Event `n` follows from the seed and those before it, and half of the bids go to a hot auction that changes.
 */
import { Random } from "../../../testbed/random.ts";

interface Common {
  /** The event's number, which outputs carry so that their latency can be told. */
  n: number;
  /** Event time, in milliseconds. */
  at: number;
}

export interface Person extends Common {
  id: number;
  name: string;
  city: string;
  state: string;
}

export interface Auction extends Common {
  id: number;
  seller: number;
  category: number;
  item: string;
  reserve: number;
}

export interface Bid extends Common {
  auction: number;
  bidder: number;
  price: number;
  channel: string;
}

/** Keyed as the queries need: a person and their auctions by the person, a bid by its auction. */
export type Event = { key: string } & (
  | { book: "people"; data: Person }
  | { book: "auctions"; data: Auction }
  | { book: "bids"; data: Bid }
);

/** The most by which an event's time lies behind an earlier event's. */
export const DISORDER_MS: number = 20;

const START = Date.UTC(2020, 0, 1);
const STATES = ["OR", "ID", "CA", "WA", "AZ", "WY"];
const CITIES = ["Portland", "Boise", "Redding", "Tacoma", "Tucson", "Casper"];
const CHANNELS = ["web", "phone", "agent", "floor"];
const RECENT_PEOPLE = 100;
const OPEN_AUCTIONS = 100;

/** `perSecond` is the rate in event time. */
export function generate(seed: number, count: number, perSecond: number): Event[] {
  const random = new Random(seed);
  let [people, auctions] = [0, 0];
  const recent = (made: number, span: number): number => random.integer(Math.max(0, made - span), made - 1);

  function eventOf(n: number): Event {
    const at = START + Math.floor((n * 1000) / perSecond) - random.integer(0, DISORDER_MS);
    if (n % 50 === 0) {
      const [id, home] = [people++, random.integer(0, STATES.length - 1)];
      const data = { n, at, id, name: `Person ${id}`, city: CITIES[home]!, state: STATES[home]! };
      return { book: "people", key: `${id}`, data };
    }
    if (n % 50 <= 3) {
      const [id, seller, category] = [auctions++, recent(people, RECENT_PEOPLE), random.integer(10, 14)];
      const data = { n, at, id, seller, category, item: `Lot ${id}`, reserve: random.integer(100, 100_000) };
      return { book: "auctions", key: `${seller}`, data };
    }
    const auction = random.chance(0.5) ? auctions - 1 - ((auctions - 1) % 100) : recent(auctions, OPEN_AUCTIONS);
    const [bidder, price] = [recent(people, RECENT_PEOPLE), random.integer(100, 1_000_000)];
    return { book: "bids", key: `${auction}`, data: { n, at, auction, bidder, price, channel: random.pick(CHANNELS) } };
  }

  return Array.from({ length: count }, (_, n) => eventOf(n));
}
