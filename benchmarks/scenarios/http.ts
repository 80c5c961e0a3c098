import { join } from "node:path";
import { Child } from "../../testbed/child.ts";
import { scratchDir } from "../../testbed/scratch.ts";
import { LISTENING, startServer } from "../../testbed/server.ts";
import { race, ratioTarget, reportOf } from "../harness/contest.ts";
import type { Report, Settings } from "../harness/scenario.ts";
import { formatCell } from "../harness/table.ts";
import { connectTo } from "../systems/weftlog.ts";
import { doorsOf, drainOfAll, overConnections, RECORD_BYTES, type Route } from "../workloads/appends/http-load.ts";
import { planOf, tried } from "../workloads/appends/load.ts";
import { createTenants } from "../workloads/appends/tenants.ts";

export const summary: string = "one 128 B record an HTTP request, against a bare Fastify route with the same commits";

const TARGET_RATIO = 0.6;
const CONNECTIONS = [128, 32, 64, 256, 512];

interface System extends Route {
  system: string;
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

async function startWeftlog(data: string, tenants: number): Promise<System> {
  const server = await startServer({ data });
  const books = await createTenants<Uint8Array>(await connectTo(server), tenants);
  const tokens = await Promise.all(books.map(async ({ tenant }) => (await tenant.tokens.create()).token));
  return {
    system: `Weftlog, ${tenants === 1 ? "one tenant" : `${formatCell(tenants)} tenants`}`,
    doors: doorsOf(server.url, books, tokens),
    drain: drainOfAll(books),
  };
}

/** It ignores the token, which only makes its requests as long as ours. */
async function startBareRoute(dir: string, token: string): Promise<System> {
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
