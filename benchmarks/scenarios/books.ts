import type { Tenant } from "weftlog";
import { cleanUp, cleanupMark } from "../../testbed/cleanup.ts";
import { startCluster } from "../../testbed/cluster.ts";
import { scratchDir } from "../../testbed/scratch.ts";
import { expectEqual } from "../harness/contest.ts";
import { inLanes } from "../harness/measure.ts";
import { chosenCases, progress, type Report, type Row, type Settings, type Target } from "../harness/scenario.ts";
import { formatCell } from "../harness/table.ts";
import { connectTo, readBook, startTenant } from "../systems/weftlog.ts";
import { bookName, createBooks, scatter } from "../workloads/many-books.ts";
import { payload } from "../workloads/payload.ts";

export const summary: string = "appends to 100,000 books against 100, and to skewed books against even ones";

const FEW_BOOKS = 100;
const RECORDS_IN_FLIGHT = 32_768;
const SAMPLE_BOOKS = 3;
const ZIPF = { books: 128, exponent: 5, clients: 6 };
/** The picks repeat after this many calls. */
const PICKS = 2 ** 20;
const FULL = { books: 100_000, shards: 3, warmUpMs: 2000, runMs: 4000, runs: { single: 6, hundred: 3, zipf: 3 } };
const QUICK = { books: 1000, shards: 2, warmUpMs: 50, runMs: 100, runs: { single: 1, hundred: 1, zipf: 1 } };
type Plan = typeof FULL;

interface Outcome {
  rows: Row[];
  targets: Target[];
}

const CASES: Record<string, (plan: Plan, disk: string) => Promise<Outcome>> = {
  single: (plan, disk) => manyAgainstFew(plan, disk, 1),
  hundred: (plan, disk) => manyAgainstFew(plan, disk, 100),
  zipf: skewedAgainstEven,
};

export async function run(settings: Settings): Promise<Report> {
  const outcomes: Outcome[] = [];
  for (const runCase of chosenCases(CASES, settings)) {
    const mark = cleanupMark();
    outcomes.push(await runCase(settings.quick ? QUICK : FULL, settings.disk));
    await cleanUp(mark);
  }
  return {
    tables: { "Records a second, by books": outcomes.flatMap(({ rows }) => rows) },
    targets: outcomes.flatMap(({ targets }) => targets),
  };
}

/** Each side has a server of its own, so that the few books do not pay for the index of the many. */
async function manyAgainstFew(plan: Plan, disk: string, perCall: number): Promise<Outcome> {
  const loads: Load[] = [];
  for (const books of [FEW_BOOKS, plan.books]) {
    const tenant = await startTenant(scratchDir(disk));
    await createBooks(tenant, books);
    loads.push(new Load(`${formatCell(books)} books`, [tenant], books, (at) => Math.floor(at * books), perCall));
  }
  const ratio = await alternate(loads, plan, perCall === 1 ? plan.runs.single : plan.runs.hundred);
  const goal = `${loads[1]!.name} take at least 80% of the rate of ${FEW_BOOKS}, at one record a call`;
  return { rows: loads.map((load) => load.row()), targets: perCall === 1 ? [shareTarget(goal, ratio, 0.8)] : [] };
}

/** A busy client stays on one shard, so it takes several to use them all. */
async function skewedAgainstEven(plan: Plan, disk: string): Promise<Outcome> {
  const cluster = await startCluster({ shards: plan.shards, policy: "replace", disk });
  const gateway = { url: cluster.urls[0]!, token: cluster.token };
  const clients = await Promise.all(Array.from({ length: ZIPF.clients }, () => connectTo(gateway)));
  const loads: Load[] = [];
  for (const [name, exponent] of Object.entries({ uniform: 0, Zipf: ZIPF.exponent })) {
    const tenants = clients.map((client) => client.tenant(name));
    await createBooks(tenants[0]!, ZIPF.books);
    loads.push(new Load(`${plan.shards} shards, ${name}`, tenants, ZIPF.books, zipf(ZIPF.books, exponent), 1));
  }
  const ratio = await alternate(loads, plan, plan.runs.zipf);
  const { shards } = await cluster.until("the shards", (status) => status);
  progress(`records by shard: ${shards.map(({ records }) => formatCell(records)).join("; ")}`);
  const goal = `Zipf (s = ${ZIPF.exponent}) books take at least 90% of the rate of uniform ones`;
  return { rows: loads.map((load) => load.row()), targets: [shareTarget(goal, ratio, 0.9)] };
}

/** Gives the book that lies at a fraction of the distribution. */
function zipf(books: number, exponent: number): (fraction: number) => number {
  let total = 0;
  const sums = Array.from({ length: books }, (_, rank) => (total += (rank + 1) ** -exponent));
  return (fraction) => sums.findIndex((sum) => sum >= fraction * total);
}

/** Gives the second load's rate as a share of the first's. */
async function alternate(loads: Load[], { warmUpMs, runMs }: Plan, runs: number): Promise<number> {
  for (const load of loads) await load.drive(warmUpMs);
  for (let nth = 0; nth < runs; nth++) {
    for (const load of nth % 2 === 0 ? loads : loads.toReversed()) await load.measure(runMs);
  }
  for (const load of loads) await load.verify();
  return loads[1]!.mean / loads[0]!.mean;
}

function shareTarget(goal: string, share: number, least: number): Target {
  return { goal, measured: `${Math.floor(100 * share)}%`, met: share >= least };
}

/** Appends to books that are picked from a distribution. Each call goes to one book, and the clients take turns. */
class Load {
  readonly name: string;
  private readonly perCall: number;
  private readonly tenants: Tenant[];
  private readonly books: string[];
  private readonly picks: Uint32Array;
  private readonly rates: number[] = [];
  private calls: number = 0;

  constructor(name: string, tenants: Tenant[], books: number, bookAt: (fraction: number) => number, perCall: number) {
    this.name = name;
    this.perCall = perCall;
    this.tenants = tenants;
    this.books = Array.from({ length: books }, (_, index) => bookName(index));
    this.picks = Uint32Array.from({ length: PICKS }, (_, call) => bookAt(scatter(call)));
  }

  /** Not the median, which would leave out the runs in which the index is merged. */
  get mean(): number {
    return this.rates.reduce((sum, rate) => sum + rate) / this.rates.length;
  }

  /** Gives the records a second. */
  async drive(ms: number): Promise<number> {
    const startMs = performance.now();
    const more = (): boolean => performance.now() - startMs < ms;
    const calls = await inLanes(Math.ceil(RECORDS_IN_FLIGHT / this.perCall), more, () => this.append(this.calls++));
    return (1000 * calls * this.perCall) / (performance.now() - startMs);
  }

  async measure(ms: number): Promise<void> {
    this.rates.push(await this.drive(ms));
    progress(`${this.name}, ${this.perCall} a call: ${formatCell(this.rates.at(-1)!)}/s`);
  }

  /** Reads back the books of the first calls. Records of different clients may come in any order. */
  async verify(): Promise<void> {
    for (const book of new Set(this.picks.subarray(0, SAMPLE_BOOKS))) {
      const unread = new Uint8Array(this.calls * this.perCall);
      for (let call = 0; call < this.calls; call++) {
        if (this.picks[call % PICKS] === book) unread.fill(1, call * this.perCall, (call + 1) * this.perCall);
      }
      for await (const bytes of readBook(this.tenants[0]!.book(bookName(book)))) {
        const index = new DataView(bytes.buffer, bytes.byteOffset).getUint32(0);
        if (unread[index] !== 1 || !payload(index).equals(bytes)) throw new Error(`record ${index} is not as written`);
        unread[index] = 0;
      }
      expectEqual(`whether ${bookName(book)} lacks a record`, unread.includes(1), false);
    }
  }

  row(): Row {
    const { name, perCall, mean, rates } = this;
    return { load: name, "records a call": perCall, mean, lowest: Math.min(...rates), highest: Math.max(...rates) };
  }

  private append(call: number): Promise<unknown> {
    const { tenants, books, picks, perCall } = this;
    const tenant = tenants[call % tenants.length]!;
    const book = books[picks[call % PICKS]!]!;
    if (perCall === 1) return tenant.append({ book, data: payload(call) });
    return tenant.append(Array.from({ length: perCall }, (_, nth) => ({ book, data: payload(call * perCall + nth) })));
  }
}
