import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { streamNames } from "../packages/log/nats/stream.ts";
import { Child } from "./child.ts";
import { freePort } from "./ports.ts";
import { programPath } from "./programs.ts";
import { scratchDir } from "./scratch.ts";
import { until } from "./until.ts";

export interface NatsSetup {
  servers?: 1 | 3 | undefined;
  /** True by default. */
  syncAlways?: boolean | undefined;
  /** True by default. */
  jetstream?: boolean | undefined;
  /** True by default: servers tell clients each other's addresses, by which a client can get around a proxy. */
  advertise?: boolean | undefined;
  /** More lines for each server's configuration. */
  config?: string | undefined;
  /** JetStream's `max_file_store`, such as "1MB". */
  storeLimit?: string | undefined;
  /** The folder under which the servers keep their data. */
  disk?: string | undefined;
  /** Servers that wait for `restart`. */
  down?: readonly number[] | undefined;
}

export interface Nats {
  urls: string[];
  monitors: string[];
  /** Each server's latest process. */
  children: (Child | undefined)[];
  kill(index: number): Promise<void>;
  /** Starts it on the same ports and data, first killing it if it runs. */
  restart(index: number): Promise<void>;
  /** Rewrites the servers' configuration, for their next restart or SIGHUP. */
  configure(changes: Pick<NatsSetup, "syncAlways" | "config" | "storeLimit">): void;
  /** Waits until a running server leads that log's metalog, and gives its index. */
  leaderOf(log: number, prefix?: string): Promise<number>;
}

/** The monitoring URLs of a server and its peers. */
export const monitorsByUrl: Map<string, string[]> = new Map();

/** How a command reaches it, and verifies its sync. */
export function natsFlags({ urls, monitors }: Nats): string[] {
  return ["--nats", urls.join(","), "--nats-monitor", monitors.join(",")];
}

/** Kept, since finding the program runs it to ask for its version. */
let natsServerPath: string | undefined;

interface Jsz {
  account_details?: { stream_detail?: { name: string; cluster?: { leader?: string } }[] }[];
}

/** Real nats-servers on loopback, which end with the test. They listen on return, but may have elected nobody yet. */
export async function startNats(setup: NatsSetup = {}): Promise<Nats> {
  const { servers = 1, jetstream = true, advertise = true, down = [] } = setup;
  const program = (natsServerPath ??= programPath("nats-server"));
  const folder = scratchDir(setup.disk);
  const ports = await Promise.all(Array.from({ length: 3 * servers }, freePort));
  const addresses = ports.map((port) => `127.0.0.1:${port}`);
  const indexes = Array.from({ length: servers }, (_, index) => index);
  const address = (kind: number, index: number): string => addresses[kind * servers + index]!;
  const monitors = indexes.map((index) => `http://${address(1, index)}`);
  const routes = indexes.map((index) => `"nats://${address(2, index)}"`).join(", ");
  const children: (Child | undefined)[] = [];

  function writeConfiguration(index: number, { syncAlways = true, config = "", storeLimit }: NatsSetup): void {
    const limit = storeLimit === undefined ? "" : `, max_file_store: ${storeLimit}`;
    const store = `store_dir: ${JSON.stringify(join(folder, `n${index}`))}${limit}`;
    const lines = [
      `server_name: n${index}`,
      `listen: ${address(0, index)}`,
      `http: ${address(1, index)}`,
      // Otherwise one frozen process slows everyone who publishes to it.
      "no_fast_producer_stall: true",
      jetstream ? `jetstream { ${store}${syncAlways ? ", sync_interval: always" : ""} }` : "",
      servers > 1
        ? `cluster { name: test, listen: ${address(2, index)}, routes: [${routes}], no_advertise: ${!advertise} }`
        : "",
      config,
    ];
    writeFileSync(join(folder, `n${index}.conf`), `${lines.join("\n")}\n`);
  }

  function configure(changes: NatsSetup): void {
    for (const index of indexes) writeConfiguration(index, { ...setup, ...changes });
  }

  async function kill(index: number): Promise<void> {
    children[index]?.destroy();
    await children[index]?.exited;
  }

  async function restart(index: number): Promise<void> {
    await kill(index);
    children[index] = new Child(program, ["--config", join(folder, `n${index}.conf`)]);
    await children[index].printed(/Server is ready/);
  }

  async function leads(index: number, stream: string): Promise<boolean> {
    const report = await fetch(`${monitors[index]}/jsz?streams=true`, { signal: AbortSignal.timeout(1000) })
      .then((response) => response.json() as Promise<Jsz>)
      .catch((): Jsz => ({}));
    const streams = report.account_details?.flatMap((account) => account.stream_detail ?? []) ?? [];
    return streams.some(({ name, cluster }) => name === stream && (servers === 1 || cluster?.leader === `n${index}`));
  }

  async function leaderOf(log: number, prefix?: string): Promise<number> {
    const { name } = streamNames(log, prefix);
    const found = await until(`a leader of ${name}`, async () => {
      for (const index of indexes) if (children[index]?.running && (await leads(index, name))) return { index };
      return undefined;
    });
    return found.index;
  }

  const urls = indexes.map((index) => `nats://${address(0, index)}`);
  for (const url of urls) monitorsByUrl.set(url, monitors);
  configure({});
  await Promise.all(indexes.filter((index) => !down.includes(index)).map(restart));
  return { urls, monitors, children, kill, restart, configure, leaderOf };
}
