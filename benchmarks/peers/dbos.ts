import { DBOS } from "@dbos-inc/dbos-sdk";
import { Pool } from "pg";
import { defer } from "../../testbed/cleanup.ts";
import { type Side, sideOf } from "../harness/contest.ts";
import { loadTravel, notify, type Outcome, quote, type TravelSystem, type Trip } from "../workloads/travel.ts";
import { transactionsOn } from "./dbos-transactions.ts";
import { startPostgres } from "./postgres.ts";
import { packageVersion } from "./version.ts";

const CONNECTIONS = 32;

const TABLES = `
  CREATE TABLE hotels (id int PRIMARY KEY, free int NOT NULL);
  CREATE TABLE flights (id int PRIMARY KEY, free int NOT NULL);
  CREATE TABLE trips (id text PRIMARY KEY, hotel int, flight int, price int)`;

/** One prepared statement. Its row locks make it right under READ COMMITTED, where nothing is ever retried. */
const BOOK = {
  name: "book",
  text: `
    WITH found AS (
      SELECT FROM hotels, flights
      WHERE hotels.id = $2 AND flights.id = $3 AND hotels.free > 0 AND flights.free > 0 FOR UPDATE),
    room AS (UPDATE hotels SET free = free - 1 FROM found WHERE id = $2),
    seat AS (UPDATE flights SET free = free - 1 FROM found WHERE id = $3)
    INSERT INTO trips SELECT $1, $2, $3, $4 FROM found`,
};

export async function start(dir: string, quick: boolean): Promise<Side> {
  const system = await startTravel(dir);
  return sideOf(system.name, await loadTravel(system), quick);
}

async function startTravel(dir: string): Promise<TravelSystem> {
  const { url, version } = await startPostgres(dir);
  const pool = new Pool({ connectionString: url, max: CONNECTIONS, idleTimeoutMillis: 0 });
  // The pool ends before its sockets have closed, and the server's shutdown may reach them first.
  defer(() => pool.on("error", () => {}).end());
  await pool.query(TABLES);
  const reserve = registerReserve(pool);
  await launch(url);
  const free = async (table: string): Promise<number[]> =>
    (await pool.query(`SELECT free FROM ${table} ORDER BY id`)).rows.map((row) => row.free);
  return {
    name: `DBOS ${packageVersion("@dbos-inc/dbos-sdk")} on PostgreSQL ${version}`,
    async load(stock) {
      const rows = "SELECT nth - 1, free FROM unnest($1::int[]) WITH ORDINALITY AS given (free, nth)";
      for (const [table, places] of Object.entries(stock)) await pool.query(`INSERT INTO ${table} ${rows}`, [places]);
      await pool.query("ANALYZE hotels, flights");
    },
    // A direct call runs in this process at once, which is faster than through one of DBOS's queues.
    reserve: (trip) => DBOS.withNextWorkflowID(trip.id, () => reserve(trip)),
    stock: async () => ({ hotels: await free("hotels"), flights: await free("flights") }),
    countRecorded: async (ids) => (await pool.query("SELECT FROM trips WHERE id = ANY($1)", [ids])).rowCount!,
  };
}

function registerReserve(pool: Pool): (trip: Trip) => Promise<Outcome> {
  const transact = transactionsOn(pool);
  async function reserve(trip: Trip): Promise<Outcome> {
    const price = await DBOS.runStep(() => quote(trip), { name: "quote" });
    const booked = await transact("book", async (client) => {
      return (await client.query(BOOK, [trip.id, trip.hotel, trip.flight, price])).rowCount === 1;
    });
    return { booked, price, notice: await DBOS.runStep(() => notify(trip, booked), { name: "notify" }) };
  }
  return DBOS.registerWorkflow(reserve);
}

async function launch(systemDatabaseUrl: string): Promise<void> {
  const quiet = { enableOTLP: false, tracingEnabled: false, logLevel: "error" };
  DBOS.setConfig({ name: "travel", systemDatabaseUrl, systemDatabasePoolSize: CONNECTIONS, ...quiet });
  defer(() => DBOS.shutdown());
  await DBOS.launch();
}
