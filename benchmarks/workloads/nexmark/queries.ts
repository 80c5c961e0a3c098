/** NEXMark's queries 1, 2, 3, 5 and 8 on the public API. Each writes its answers to the book `out`, exactly once. */
import { merge, type Observable } from "rxjs";
import type { Tenant } from "weftlog";
import { joinTable, processor, sliding, tumbling, windows } from "weftlog/streams";
import { type Auction, type Bid, DISORDER_MS, type Person } from "./generator.ts";

export interface Plan {
  /** The length of a window. Query 5's slide by a fifth of it. */
  windowMs: number;
  /** The input's last seq, if it is all there already. */
  endsAt?: number;
}

export interface Leader {
  end: number;
  auction: number;
  bids: number;
}

export const EUROS_PER_DOLLAR: number = 0.908;
export const WATCHED_EVERY: number = 123;
export const LOCAL_STATES: string[] = ["OR", "ID", "CA"];
export const LOCAL_CATEGORY: number = 10;

function eventTime({ endsAt }: Plan) {
  const of = ({ data }: { data: { at: number } }) => data.at;
  return { of, latenessMs: DISORDER_MS, late: { book: "late" }, endsAt };
}

export function currencyConversion(tenant: Tenant): Observable<unknown> {
  return processor(tenant.book<Bid>("bids"), "q1").run(({ data: { n, auction, bidder, price } }, step) => {
    step.emit({ book: "out", data: { n, auction, bidder, euros: price * EUROS_PER_DOLLAR } });
  });
}

export function selection(tenant: Tenant): Observable<unknown> {
  return processor(tenant.book<Bid>("bids"), "q2").run(({ data: { n, auction, price } }, step) => {
    if (auction % WATCHED_EVERY === 0) step.emit({ book: "out", data: { n, auction, price } });
  });
}

export function localItems(tenant: Tenant): Observable<unknown> {
  return joinTable(tenant.book<Auction>("auctions"), tenant.book<Person>("people"), "q3").run((lot, seller, step) => {
    if (seller === undefined || lot.data.category !== LOCAL_CATEGORY) return;
    const { name, city, state } = seller.data;
    if (!LOCAL_STATES.includes(state)) return;
    step.emit({ book: "out", data: { n: lot.data.n, name, city, state, auction: lot.data.id } });
  });
}

/** Counts by auction, then re-keys by window and reports each change of its leader. A window's last report counts. */
export function hotItems(tenant: Tenant, plan: Plan): Observable<unknown> {
  const window = sliding(plan.windowMs, plan.windowMs / 5);
  const counts = windows(tenant.book<Bid>("bids"), "q5-counts", { window, eventTime: eventTime(plan) }).aggregate(
    { initial: () => 0, add: (bids) => bids + 1 },
    ({ key, end, value }, step) =>
      step.emit({ book: "counts", key: `${end}`, data: { end, auction: Number(key), bids: value } }),
  );
  const leaders = processor(tenant.book<Leader>("counts"), "q5-leaders").run(({ data }, step) => {
    if (!beats(data, step.state.get() as Leader | undefined)) return;
    step.state.set(data);
    step.emit({ book: "out", data });
  });
  return merge(counts, leaders);
}

export function beats(rival: Leader, leader: Leader | undefined): boolean {
  if (leader === undefined) return true;
  return rival.bids === leader.bids ? rival.auction < leader.auction : rival.bids > leader.bids;
}

/** The people who joined and opened an auction in the same window. */
export function newSellers(tenant: Tenant, plan: Plan): Observable<unknown> {
  const books = [tenant.book<Person | Auction>("people"), tenant.book<Person | Auction>("auctions")];
  return windows(books, "q8", { window: tumbling(plan.windowMs), eventTime: eventTime(plan) }).aggregate(
    {
      initial: (): { name?: string; sells?: true } => ({}),
      add: (seen, { data }) => ("name" in data ? { ...seen, name: data.name } : { ...seen, sells: true as const }),
    },
    ({ key, end, value: { name, sells } }, step) => {
      if (name !== undefined && sells) step.emit({ book: "out", data: { end, person: Number(key), name } });
    },
  );
}
