import type { Logger } from "../runtime/driver.ts";

export const DEFAULT_PREFIX: string = "weftlog";

export interface NatsOptions {
  /** Each is `HOST:PORT` or a `nats://` or `tls://` URL, which may hold a user and password, or a token. */
  servers: readonly string[];
  /** The prefix of every subject and stream name, so that several clusters can share one NATS. */
  prefix?: string | undefined;
  /** The path of a NATS credentials file. */
  creds?: string | undefined;
  user?: string | undefined;
  password?: string | undefined;
  token?: string | undefined;
  /** The paths of PEM files. If present, even empty, TLS is required. */
  tls?: { ca?: string | undefined; cert?: string | undefined; key?: string | undefined } | undefined;
  /** The servers' HTTP monitoring URLs, which show whether they always fsync. */
  monitors?: readonly string[] | undefined;
  /** How many replicas a metalog must have. By default three in a NATS cluster, and one on a lone server. */
  replicas?: number | undefined;
  /** Only warns of a server that is too old or not known to always fsync, and of a metalog with too few replicas. */
  allowUnsafe?: boolean | undefined;
  logger: Logger;
  /** Ends the wait for NATS to come up. */
  signal?: AbortSignal | undefined;
  /** Called on a fatal fault after connecting. It must stop the process. */
  fail(error: Error): void;
}

/** A fault that retrying cannot cure, such as bad credentials. */
export class NatsRefusal extends Error {}

export function checkNatsOptions({ servers, prefix = DEFAULT_PREFIX, replicas = 1, monitors = [] }: NatsOptions): void {
  if (servers.length === 0) throw new NatsRefusal("no NATS server was named");
  if (!/^[\w-]{1,32}$/.test(prefix)) {
    throw new NatsRefusal(`the NATS prefix ${JSON.stringify(prefix)} must be 1 to 32 letters, digits, "_" or "-"`);
  }
  if (![1, 2, 3, 4, 5].includes(replicas)) throw new NatsRefusal(`a metalog can have 1 to 5 replicas, not ${replicas}`);
  if (!monitors.every((url) => /^https?:\/\//.test(url) && URL.canParse(url))) {
    throw new NatsRefusal("a NATS monitoring URL must look like http://HOST:8222");
  }
}

/** Throws, unless the operator has accepted the risk. */
export function refuseUnsafe({ allowUnsafe, logger }: NatsOptions, problem: string): void {
  if (!allowUnsafe) throw new NatsRefusal(`${problem} To accept the risk of losing records, pass --nats-allow-unsafe.`);
  logger.warn({ problem }, "using NATS although it is unsafe");
}
