import { join } from "node:path";
import { Child } from "../../testbed/child.ts";
import { scratchDir } from "../../testbed/scratch.ts";
import { LISTENING, startServer } from "../../testbed/server.ts";
import { type Rate, race, ratioTarget, reportOf, type Way } from "../harness/contest.ts";
import type { Report, Settings } from "../harness/scenario.ts";
import { formatCell } from "../harness/table.ts";
import { connectTo } from "../systems/weftlog.ts";
import { Connection, postOf } from "../workloads/appends/http-client.ts";
import { planOf, tried, wayOf } from "../workloads/appends/load.ts";
import { type Drain, Pool, POOL_SIZE } from "../workloads/appends/pool.ts";
import { createTenants, forEachTenant } from "../workloads/appends/tenants.ts";
import { drainOf } from "../workloads/appends/weftlog.ts";

export const summary: string = "one 128 B record an HTTP request, against a bare Fastify route with the same commits";

const TARGET_RATIO = 0.6;
const CONNECTIONS = [128, 32, 64, 256, 512];

/** A record's data is a JSON string, so two of its bytes are quotes. */
const RECORD_BYTES = 128;
const pool = new Pool(RECORD_BYTES - 2);

interface Route {
  system: string;
  /** Where the requests go in rotation, all on one server. */
  doors: { url: URL; token: string }[];
  drain: Drain;
}

export async function run({ quick, disk }: Settings): Promise<Report> {
  const ours = await Promise.all([quick ? 20 : 1000, 1].map((tenants) => startWeftlog(scratchDir(disk), tenants)));
  const entrants = [...ours, await startBareRoute(scratchDir(disk), ours[0]!.doors[0]!.token)].map((route) => ({
    system: route.system,
    ways: tried(CONNECTIONS, quick).map((count) => overConnections(route, count)),
  }));
  const standings = await race(entrants, planOf(quick, { warmUpMs: 2500, trialMs: 600, runMs: 1800 }));
  const targets = standings.slice(0, -1).map(({ system, median }) => {
    return ratioTarget(
      `${system}: ${TARGET_RATIO}x a bare Fastify route`,
      median / standings.at(-1)!.median,
      TARGET_RATIO,
    );
  });
  return reportOf("128 B, one a request", "requests a second", standings, targets);
}

async function startWeftlog(data: string, tenants: number): Promise<Route> {
  const server = await startServer({ data });
  const books = await createTenants<Uint8Array>(await connectTo(server), tenants);
  const doors = books.map(async ({ tenant, name }) => ({
    url: new URL(`/v1/tenants/${tenant.name}/books/${name}/records`, server.url),
    token: (await tenant.tokens.create()).token,
  }));
  const drains = books.map(drainOf);
  return {
    system: `Weftlog, ${tenants === 1 ? "one tenant" : `${formatCell(tenants)} tenants`}`,
    doors: await Promise.all(doors),
    async drain(take) {
      await forEachTenant(tenants, (at) => drains[at]!((json) => take(json.subarray(1, -1))));
    },
  };
}

function overConnections({ doors, drain }: Route, lanes: number): Way<Rate> {
  const requests = Array.from({ length: POOL_SIZE * Math.ceil(doors.length / POOL_SIZE) }, (_, nth) => {
    const { url, token } = doors[nth % doors.length]!;
    return postOf(url, token, `{"records":[{"data":"${pool.at(nth).toString()}"}]}`);
  });
  let idle: Connection[] = [];
  const way = wayOf({
    name: `${lanes} connections`,
    lanes,
    size: 1,
    async send(step) {
      const connection = idle.pop()!;
      await connection.send(requests[step % requests.length]!);
      idle.push(connection);
    },
    verify: (count) => pool.verify(count, drain, "in any order"),
  });
  return {
    name: way.name,
    async run(ms) {
      idle = await Promise.all(Array.from({ length: lanes }, () => Connection.open(doors[0]!.url)));
      const rate = await way.run(ms);
      for (const connection of idle) connection.close();
      return rate;
    },
  };
}

/** It ignores the token, which only makes its requests as long as ours. */
async function startBareRoute(dir: string, token: string): Promise<Route> {
  const file = join(import.meta.dirname, "../workloads/appends/bare-route.ts");
  const child = new Child(process.execPath, [...process.execArgv, file, dir, `${RECORD_BYTES}`]);
  const [, url] = await child.printed(LISTENING);
  return {
    system: "bare Fastify",
    doors: [{ url: new URL("/records", url), token }],
    async drain(take) {
      const response = await fetch(new URL("/drain", url), { method: "POST" });
      for (const text of (await response.json()) as string[]) take(Buffer.from(text));
    },
  };
}
