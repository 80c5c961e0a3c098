/** The JetStream stream that holds one log's metalog. An entry's position is its message's sequence. */
import { JetStreamApiError, type JetStreamManager, type StreamConfig } from "@nats-io/jetstream";
import type { NatsConnection } from "@nats-io/transport-node";
import { DEFAULT_PREFIX, type NatsOptions, NatsRefusal, refuseUnsafe } from "./options.ts";

export const STREAM_NOT_FOUND: number = 10059;
/** JetStream's codes for: not enabled, subject in use, replicas on a lone server, and a size limit is required. */
const INCURABLE = [10039, 10065, 10074, 10113];

export interface StreamNames {
  name: string;
  subject: string;
  /** Where JetStream republishes each entry, once it has stored it. */
  feed: string;
}

export function streamNames(log: number, prefix: string = DEFAULT_PREFIX): StreamNames {
  return { name: `${prefix}_metalog_${log}`, subject: `${prefix}.metalog.${log}`, feed: `${prefix}.entries.${log}` };
}

export function apiCode(error: unknown): number | undefined {
  return error instanceof JetStreamApiError ? error.code : undefined;
}

/** Makes the stream if it is missing, and checks its settings. Processes may race here, since all ask for the same. */
export async function ensureStream(
  connection: NatsConnection,
  { streams }: JetStreamManager,
  { name, subject, feed }: StreamNames,
  options: NatsOptions,
): Promise<void> {
  const { info } = connection;
  if (info === undefined) throw new Error("not connected");
  // A server names its cluster before it has met a peer, so a cluster that is forming is not taken for one server.
  const isClustered = Boolean(info.cluster);
  if (!isClustered && !info.jetstream) throw new NatsRefusal(`NATS server ${info.server_name} runs without JetStream`);
  const replicas = options.replicas ?? (isClustered ? 3 : 1);
  const wanted = { name, subjects: [subject], storage: "file", num_replicas: replicas, deny_delete: true } as const;
  const republish = { src: subject, dest: feed };
  const { config } = await streams
    .info(name)
    .catch((error: unknown) => {
      if (apiCode(error) !== STREAM_NOT_FOUND) throw error;
      return streams.add({ ...wanted, subjects: [subject], discard: "new", republish });
    })
    .catch((error: Error) => {
      const problem = `the stream ${name}, replicated ${replicas} times, cannot be opened: ${error.message}`;
      throw INCURABLE.includes(apiCode(error) ?? 0) ? new NatsRefusal(problem) : new Error(problem);
    });
  const faults = unsafeSettings(config, subject);
  if (faults.length > 0) {
    throw new NatsRefusal(`the stream ${name} cannot hold a metalog: ${faults.join("; ")}. Change it, or the prefix.`);
  }
  if (config.num_replicas < replicas) {
    refuseUnsafe(options, `The stream ${name} has ${config.num_replicas} of ${replicas} replicas. Give it more.`);
  }
  // A stream of an earlier release does not republish.
  const { src, dest, headers_only } = config.republish ?? {};
  if (src !== subject || dest !== feed || headers_only) await streams.update(name, { republish });
}

function unsafeSettings(config: StreamConfig, subject: string): string[] {
  const limits = ["max_msgs", "max_bytes", "max_age", "max_msgs_per_subject", "max_msg_size"] as const;
  const switches = ["sealed", "no_ack", "mirror", "subject_transform", "allow_rollup_hdrs", "allow_msg_ttl"] as const;
  return [
    config.storage !== "file" && "it is not stored in files",
    config.persist_mode === "async" && "it is written asynchronously",
    config.retention !== "limits" && `its retention is ${config.retention}`,
    config.subjects?.join() !== subject && `its subject is not ${subject} alone`,
    (config.sources?.length ?? 0) > 0 && "it has sources",
    ...limits.map((limit) => config[limit] > 0 && `it has a ${limit} limit`),
    ...switches.map((setting) => Boolean(config[setting]) && `it has ${setting} set`),
  ].filter((fault) => fault !== false);
}
