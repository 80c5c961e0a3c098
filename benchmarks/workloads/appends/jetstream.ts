import { startFastIngest } from "@nats-io/jetstream/internal";
import type { Rate, Way } from "../../harness/contest.ts";
import { type JetStream, STREAM, TIMEOUT_MS } from "../../systems/jetstream.ts";
import { wayOf } from "./load.ts";
import type { Pool } from "./pool.ts";

/** Each message has an acknowledgement of its own. */
export function publishing(stream: JetStream, pool: Pool, lanes: number): Way<Rate> {
  return wayOf({
    name: `${lanes} publishes in flight`,
    lanes,
    size: 1,
    send: (step) => stream.client.publish(STREAM, pool.at(step)),
    verify: (count) => pool.verify(count, (take) => stream.drain(take)),
  });
}

export type Batching = [kind: "atomic" | "fast", lanes: number, size: number];

export function batching(stream: JetStream, pool: Pool, [kind, lanes, size]: Batching): Way<Rate> {
  const sendBatch = kind === "atomic" ? sendAtomic : sendFast;
  return wayOf({
    name: `${lanes} ${kind} batches of ${size}`,
    lanes,
    size,
    send: (step) => sendBatch(stream, pool, step * size, size),
    verify: (count) => pool.verify(count, (take) => stream.drain(take), "in any order"),
  });
}

async function sendAtomic({ client }: JetStream, pool: Pool, first: number, size: number): Promise<unknown> {
  const batch = await client.startBatch(STREAM, pool.at(first));
  for (let nth = 1; nth < size - 1; nth++) batch.add(STREAM, pool.at(first + nth));
  return batch.commit(STREAM, pool.at(first + size - 1), { timeout: TIMEOUT_MS });
}

/** The server paces a fast batch, and acknowledges all of it at its end. */
async function sendFast({ connection }: JetStream, pool: Pool, first: number, size: number): Promise<unknown> {
  const options = { allowGaps: false, ackInterval: Math.min(size, 1000), maxOutstandingAcks: 3 };
  const batch = await startFastIngest(connection, STREAM, pool.at(first), options, TIMEOUT_MS);
  for (let nth = 1; nth < size - 1; nth++) await batch.add(STREAM, pool.at(first + nth));
  return batch.last(STREAM, pool.at(first + size - 1));
}
