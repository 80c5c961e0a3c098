import { join } from "node:path";
import { Child } from "../../testbed/child.ts";
import { scratchDir } from "../../testbed/scratch.ts";
import { LISTENING, startServer } from "../../testbed/server.ts";
import { type Rate, race, ratioTarget, reportOf, type Way } from "../harness/contest.ts";
import type { Report, Settings } from "../harness/scenario.ts";
import { connectTo } from "../systems/weftlog.ts";
import { Connection, postOf } from "../workloads/appends/http-client.ts";
import { planOf, tried, wayOf } from "../workloads/appends/load.ts";
import { type Drain, Pool } from "../workloads/appends/pool.ts";
import { drainOf, newBook } from "../workloads/appends/weftlog.ts";

export const summary: string = "one 128 B record an HTTP request, against a bare Fastify route with the same commits";

const TARGET_RATIO = 0.6;
const CONNECTIONS = [128, 32, 64, 256, 512];

/** A record's data is a JSON string, so two of its bytes are quotes. */
const RECORD_BYTES = 128;
const pool = new Pool(RECORD_BYTES - 2);

interface Route {
  system: string;
  url: URL;
  drain: Drain;
}

export async function run({ quick, disk }: Settings): Promise<Report> {
  const server = await startServer({ data: scratchDir(disk) });
  const tenant = (await connectTo(server)).tenant("bench");
  await tenant.create();
  const book = await newBook(tenant);
  const drain = drainOf(book);
  const ours: Route = {
    system: "Weftlog",
    url: new URL(`/v1/tenants/bench/books/${book.name}/records`, server.url),
    drain: (take) => drain((json) => take(json.subarray(1, -1))),
  };
  const entrants = [ours, await startBareRoute(scratchDir(disk))].map((route) => ({
    system: route.system,
    ways: tried(CONNECTIONS, quick).map((count) => overConnections(route, server.token, count)),
  }));
  const standings = await race(
    entrants,
    quick ? planOf(quick) : { warmUpMs: 2500, trialMs: 600, runMs: 1800, repeats: 5 },
  );
  const ratio = standings[0]!.median / standings[1]!.median;
  const target = ratioTarget(`HTTP: ${TARGET_RATIO}x a bare Fastify route`, ratio, TARGET_RATIO);
  return reportOf("128 B, one a request", "requests a second", standings, [target]);
}

function overConnections({ url, drain }: Route, token: string, lanes: number): Way<Rate> {
  const requests = pool.payloads.map((data) => postOf(url, token, `{"records":[{"data":"${data.toString()}"}]}`));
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
      idle = await Promise.all(Array.from({ length: lanes }, () => Connection.open(url)));
      const rate = await way.run(ms);
      for (const connection of idle) connection.close();
      return rate;
    },
  };
}

async function startBareRoute(dir: string): Promise<Route> {
  const file = join(import.meta.dirname, "../workloads/appends/bare-route.ts");
  const child = new Child(process.execPath, [...process.execArgv, file, dir, `${RECORD_BYTES}`]);
  const [, url] = await child.printed(LISTENING);
  return {
    system: "bare Fastify",
    url: new URL("/records", url),
    async drain(take) {
      const response = await fetch(new URL("/drain", url), { method: "POST" });
      for (const text of (await response.json()) as string[]) take(Buffer.from(text));
    },
  };
}
