/** What each query must answer, by a plain calculation over the events. */
import type { Auction, Bid, Event, Person } from "./generator.ts";
import { beats, EUROS_PER_DOLLAR, type Leader, LOCAL_CATEGORY, LOCAL_STATES, WATCHED_EVERY } from "./queries.ts";

/** An answer names the event that causes it, or the end of its window. */
export type Answer = { n: number } | { end: number };

function dataOf<Data>(events: Event[], book: Event["book"]): Data[] {
  return events.filter((event) => event.book === book).map((event) => event.data as Data);
}

export function convertedBids(events: Event[]): Answer[] {
  const bids = dataOf<Bid>(events, "bids");
  return bids.map(({ n, auction, bidder, price }) => ({ n, auction, bidder, euros: price * EUROS_PER_DOLLAR }));
}

export function selectedBids(events: Event[]): Answer[] {
  const bids = dataOf<Bid>(events, "bids").filter((bid) => bid.auction % WATCHED_EVERY === 0);
  return bids.map(({ n, auction, price }) => ({ n, auction, price }));
}

export function localAuctions(events: Event[]): Answer[] {
  const people = dataOf<Person>(events, "people");
  return dataOf<Auction>(events, "auctions").flatMap(({ n, id, seller, category }) => {
    const { name, city, state } = people[seller]!;
    return category === LOCAL_CATEGORY && LOCAL_STATES.includes(state) ? [{ n, name, city, state, auction: id }] : [];
  });
}

export function windowLeaders(events: Event[], windowMs: number): Answer[] {
  const slideMs = windowMs / 5;
  const counts = new Map<string, Leader>();
  for (const { at, auction } of dataOf<Bid>(events, "bids")) {
    for (let end = endOf(at, slideMs); end <= at + windowMs; end += slideMs) {
      const id = `${end} ${auction}`;
      counts.set(id, { end, auction, bids: (counts.get(id)?.bids ?? 0) + 1 });
    }
  }
  const leaders = new Map<number, Leader>();
  for (const count of counts.values()) if (beats(count, leaders.get(count.end))) leaders.set(count.end, count);
  return [...leaders.values()];
}

export function sellersOfTheirFirstWindow(events: Event[], windowMs: number): Answer[] {
  const sold = new Set(dataOf<Auction>(events, "auctions").map(({ at, seller }) => `${endOf(at, windowMs)} ${seller}`));
  const people = dataOf<Person>(events, "people");
  const joined = people.map(({ at, id, name }) => ({ end: endOf(at, windowMs), person: id, name }));
  return joined.filter(({ end, person }) => sold.has(`${end} ${person}`));
}

function endOf(at: number, sizeMs: number): number {
  return at - (at % sizeMs) + sizeMs;
}
