import { jetstreamManager, type JetStreamClient, type JetStreamManager } from "@nats-io/jetstream";
import { connect, type NatsConnection } from "@nats-io/transport-node";
import { defer } from "../../testbed/cleanup.ts";
import { startNats } from "../../testbed/nats.ts";
import { until } from "../../testbed/until.ts";
import { provideProgram } from "../harness/provide.ts";

/** The one stream, and its subject. It also takes the subjects one level below that. */
export const STREAM: string = "run";

/** Long, so that a backlog is measured and not refused. */
export const TIMEOUT_MS: number = 60_000;

export interface JetStreamSetup {
  disk: string;
  /** `lazy` is its default, which answers before it syncs. */
  sync: "lazy" | "always";
  replicas: 1 | 3;
}

export interface JetStream {
  system: string;
  /** To the stream's leader, which saves a hop. */
  connection: NatsConnection;
  client: JetStreamClient;
  /** Hands over every message of the stream, and empties it. */
  drain(take: (data: Uint8Array, subject: string) => void): Promise<void>;
}

export async function startJetStream({ disk, sync, replicas }: JetStreamSetup): Promise<JetStream> {
  await provideProgram("nats-server");
  // The tests' servers drop what a slow reader cannot take. By default they hold the sender back.
  const config = "no_fast_producer_stall: false";
  const { urls } = await startNats({ disk, servers: replicas, syncAlways: sync === "always", config });
  const connections = await Promise.all(urls.map((url) => connect({ servers: url, noAsyncTraces: true })));
  defer(() => Promise.all(connections.map((each) => each.close())));
  const leader = await createStream(connections[0]!, replicas);
  const connection = connections.find(({ info }) => info?.server_name === leader) ?? connections[0]!;
  const manager = await jetstreamManager(connection, { timeout: TIMEOUT_MS });
  return {
    system: `JetStream ${connection.info?.version} ${sync}`,
    connection,
    client: manager.jetstream(),
    drain: (take) => drain(manager, take),
  };
}

/** Gives the name of its leader. Servers refuse, or do not answer, until they have elected one of their own. */
async function createStream(connection: NatsConnection, replicas: number): Promise<string | undefined> {
  const { streams } = await jetstreamManager(connection, { checkAPI: false, timeout: 1000 });
  const subjects = [STREAM, `${STREAM}.*`];
  const config = { name: STREAM, subjects, num_replicas: replicas, allow_atomic: true, allow_batched: true };
  let refusal: unknown;
  const create = (): Promise<string | undefined> =>
    streams.add(config).then(
      ({ cluster }) => (replicas === 1 ? connection.info?.server_name : cluster?.leader),
      (error: unknown) => void (refusal = error),
    );
  return until("JetStream to make a stream", create, undefined, 50).catch((error: Error) => {
    throw new Error(`${error.message}: ${String(refusal)}`);
  });
}

async function drain(manager: JetStreamManager, take: (data: Uint8Array, subject: string) => void): Promise<void> {
  let left = (await manager.streams.info(STREAM)).state.messages;
  if (left === 0) return;
  const consumer = await manager.jetstream().consumers.get(STREAM);
  for await (const { data, subject } of await consumer.consume({ max_messages: 4000 })) {
    take(data, subject);
    if (--left === 0) break;
  }
  await consumer.delete();
  await manager.streams.purge(STREAM);
}
