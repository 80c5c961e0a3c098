/** One record an HTTP request, over kept connections. */
import type { Book } from "weftlog";
import type { Rate, Way } from "../../harness/contest.ts";
import { elapsedSeconds, inLanes } from "../../harness/measure.ts";
import { Connection, postOf } from "./http-client.ts";
import { wayOf } from "./load.ts";
import { type Drain, Pool, POOL_SIZE } from "./pool.ts";
import { forEachTenant } from "./tenants.ts";
import { drainOf } from "./weftlog.ts";

/** A record's data is a JSON string, so two of its bytes are quotes. */
export const RECORD_BYTES: number = 128;
const pool = new Pool(RECORD_BYTES - 2);

export interface Door {
  url: URL;
  token: string;
}

export interface Route {
  /** Where the requests go in rotation, all on one server. */
  doors: Door[];
  drain: Drain;
}

/** A door for each token. The books are taken in rotation. */
export function doorsOf(url: string, books: Book<Uint8Array>[], tokens: string[]): Door[] {
  return tokens.map((token, nth) => {
    const { tenant, name } = books[nth % books.length]!;
    return { url: new URL(`/v1/tenants/${tenant.name}/books/${name}/records`, url), token };
  });
}

export function drainOfAll(books: Book<Uint8Array>[]): Drain {
  const drains = books.map(drainOf);
  return async (take) => {
    await forEachTenant(books.length, (at) => drains[at]!((json) => take(json.subarray(1, -1))));
  };
}

export function overConnections({ doors, drain }: Route, lanes: number): Way<Rate> {
  const length = POOL_SIZE * Math.ceil(doors.length / POOL_SIZE);
  const requests = Array.from({ length }, (_, nth) => requestOf(doors[nth % doors.length]!, nth));
  const name = `${lanes} connections`;
  const verify = (count: number): Promise<void> => pool.verify(count, drain, "in any order");
  return {
    name,
    run: (ms) =>
      withConnections(doors[0]!.url, lanes, (post) => {
        const send = (step: number): Promise<void> => post(requests[step % length]!);
        return wayOf({ name, lanes, size: 1, send, verify }).run(ms);
      }),
  };
}

/** Uses each door once, however long that takes. */
export async function onceEach({ doors, drain }: Route, lanes: number): Promise<Rate> {
  const requests = doors.map(requestOf);
  const more = (step: number): boolean => step < requests.length;
  const seconds = await withConnections(doors[0]!.url, lanes, (post) =>
    elapsedSeconds(() => inLanes(lanes, more, (step) => post(requests[step]!))),
  );
  await pool.verify(requests.length, drain, "in any order");
  return { perSecond: requests.length / seconds };
}

/** While `work` runs, a connection for each door sends one request after another. Each must be refused with 401. */
export async function duringFlood(
  doors: Door[],
  work: () => Promise<Rate>,
): Promise<Rate & { refusedPerSecond: number }> {
  const connections: Connection[] = [];
  await forEachTenant(doors.length, async (at) => connections.push(await Connection.open(doors[at]!.url)));
  let [isOver, refused] = [false, 0];
  const flooding = doors.map(requestOf).map(async (request, at) => {
    do {
      await connections[at]!.send(request, "401");
      refused++;
    } while (!isOver);
  });
  const startMs = performance.now();
  const [rate] = await Promise.all([work().finally(() => (isOver = true)), ...flooding]);
  const refusedPerSecond = (1000 * refused) / (performance.now() - startMs);
  for (const connection of connections) connection.close();
  return { ...rate, refusedPerSecond };
}

function requestOf({ url, token }: Door, nth: number): Buffer {
  return postOf(url, token, `{"records":[{"data":"${pool.at(nth).toString()}"}]}`);
}

/** `work` may have up to `count` requests unanswered. */
async function withConnections<T>(
  url: URL,
  count: number,
  work: (post: (request: Buffer) => Promise<void>) => Promise<T>,
): Promise<T> {
  const idle = await Promise.all(Array.from({ length: count }, () => Connection.open(url)));
  const result = await work(async (request) => {
    const connection = idle.pop()!;
    await connection.send(request);
    idle.push(connection);
  });
  for (const connection of idle) connection.close();
  return result;
}
