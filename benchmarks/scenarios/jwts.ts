import { randomUUID } from "node:crypto";
import type { Book, Client } from "weftlog";
import { newIssuer, newSigningKey, type SigningKey } from "../../testbed/issuer.ts";
import { scratchDir } from "../../testbed/scratch.ts";
import { startServer } from "../../testbed/server.ts";
import { type Entrant, race, type Rate, ratioTarget, reportOf } from "../harness/contest.ts";
import { median } from "../harness/measure.ts";
import { chosenCases, joinReports, type Report, type Settings } from "../harness/scenario.ts";
import { formatCell } from "../harness/table.ts";
import { connectTo } from "../systems/weftlog.ts";
import {
  doorsOf,
  drainOfAll,
  duringFlood,
  onceEach,
  overConnections,
  type Route,
} from "../workloads/appends/http-load.ts";
import { planOf } from "../workloads/appends/load.ts";
import { createTenants, forEachTenant, weftlogTenancy, withCallers } from "../workloads/appends/tenants.ts";

export const summary: string = "appends of 1,000 tenants under JWTs, against the same under stored tokens";

const TARGET_RATIO = 0.9;
const CONNECTIONS = 128;
const CALLERS = 256;
/** JWTs are signed before the timing, so a run with new ones has a number of requests, and not a length. */
const UNSEEN_PER_MS = 4;
const STORED = "stored tokens";
const JWTS = "JWTs";

export async function run(settings: Settings): Promise<Report> {
  const { disk, quick } = settings;
  const count = quick ? 20 : 1000;
  const plan = planOf(quick, { warmUpMs: 1500 });
  const shortPlan = planOf(quick, { repeats: 3 });
  const many = `${formatCell(count)} tenants`;
  const issuer = await newIssuer();
  const server = await startServer({ data: scratchDir(disk), args: issuer.args });
  const admin = await connectTo(server);
  const books = await createTenants<Uint8Array>(admin, count);

  /** For the tenants in rotation. No two are the same. */
  function signJwts(length: number, key?: SigningKey): Promise<string[]> {
    const sign = (_: unknown, nth: number): Promise<string> =>
      issuer.sign({ tenant: books[nth % count]!.tenant.name, scopes: ["append"] }, { sub: randomUUID() }, key);
    return Promise.all(Array.from({ length }, sign));
  }

  const stored = await Promise.all(
    books.map(async ({ tenant }) => (await tenant.tokens.create({ scopes: ["append"] })).token),
  );
  const jwts = await signJwts(count);
  const drain = drainOfAll(books);
  const routeOf = (tokens: string[]): Route => ({ doors: doorsOf(server.url, books, tokens), drain });
  const overHttp = (system: string, tokens: string[]): Entrant => ({
    system,
    ways: [overConnections(routeOf(tokens), CONNECTIONS)],
  });

  async function compared(title: string, unit: string, entrants: Entrant[]): Promise<Report> {
    const standings = await race(entrants, plan);
    const ratio = standings[0]!.median / standings[1]!.median;
    const target = ratioTarget(`${title}: ${JWTS} at ${TARGET_RATIO}x ${STORED}`, ratio, TARGET_RATIO);
    return reportOf(title, unit, standings, [target]);
  }

  function http(): Promise<Report> {
    return compared(`${many} over HTTP`, "requests a second", [overHttp(JWTS, jwts), overHttp(STORED, stored)]);
  }

  /** A socket has one token, so each side has a socket for each tenant. Both append to the same books. */
  async function socket(): Promise<Report> {
    const shared = await createTenants(admin, count);
    const reading = weftlogTenancy(shared);
    const clients: Client[] = [];
    async function overSockets(system: string, tokens: string[]): Promise<Entrant> {
      const own: Book<unknown>[] = [];
      await forEachTenant(count, async (at) => {
        const client = await connectTo({ url: server.url, token: tokens[at]! });
        clients.push(client);
        own[at] = client.tenant(shared[at]!.tenant.name).book(shared[at]!.name);
      });
      return withCallers(system, CALLERS, { ...reading, name: `${CALLERS} callers`, send: weftlogTenancy(own).send });
    }
    const entrants = [await overSockets(JWTS, jwts), await overSockets(STORED, stored)];
    const report = await compared(`${many} with a socket each`, "records a second", entrants);
    await Promise.all(clients.map((client) => client.close()));
    return report;
  }

  /** The flood's JWTs name the right key and are signed by another, so only a whole check of the signature refuses one. */
  async function flood(): Promise<Report> {
    const { doors } = routeOf(await signJwts(count, { ...(await newSigningKey()), jwk: issuer.key.jwk }));
    const calm = overHttp(`${JWTS}, no flood`, jwts);
    const way = calm.ways[0]!;
    const refusals: number[] = [];
    async function flooded(ms: number): Promise<Rate> {
      const rate = await duringFlood(doors, () => way.run(ms));
      refusals.push(rate.refusedPerSecond);
      return rate;
    }
    const beside = { system: `${JWTS}, beside the flood`, ways: [{ name: way.name, run: flooded }] };
    const standings = await race([beside, calm], shortPlan);
    const report = reportOf(`${many} over HTTP, and a flood of badly signed JWTs`, "appends a second", standings, []);
    report.tables["The flood"] = [{ connections: doors.length, "refusals a second": median(refusals) }];
    return report;
  }

  async function unseen(): Promise<Report> {
    const withNewJwts = async (ms: number): Promise<Rate> =>
      onceEach(routeOf(await signJwts(ms * UNSEEN_PER_MS)), CONNECTIONS);
    const ways = [{ name: `${CONNECTIONS} connections`, run: withNewJwts }];
    const standings = await race([{ system: "a new JWT in each request", ways }], shortPlan);
    return reportOf(`${many} over HTTP, with JWTs that the gateway has not seen`, "requests a second", standings, []);
  }

  const reports: Report[] = [];
  // `unseen` is last, since its JWTs could push the others out of the gateway's cache.
  for (const measure of chosenCases({ http, socket, flood, unseen }, settings)) reports.push(await measure());
  return joinReports(reports);
}
