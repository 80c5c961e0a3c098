/** A cluster of real processes on a real NATS. It needs no test runner: `cleanUp` ends all that it started. */
import { rmSync } from "node:fs";
import { join } from "node:path";
import { type Client, type ConnectOptions, connect } from "../packages/sdk/index.ts";
import type { ClusterStatus, Policy } from "../packages/wire/status.ts";
import type { Child, Exit } from "./child.ts";
import { defer } from "./cleanup.ts";
import { startCli } from "./cli.ts";
import { type Nats, startNats } from "./nats.ts";
import { freePort } from "./ports.ts";
import { type Proxy, startProxy } from "./proxy.ts";
import { scratchDir } from "./scratch.ts";
import { LISTENING } from "./server.ts";
import { until } from "./until.ts";

export type RoleName = "gateway" | "storage" | "orderer";

export interface MemberOptions {
  /** By default the role and the next number, such as `storage-3`. */
  name?: string;
  args?: readonly string[];
  /** By default a new folder. */
  data?: string;
}

export interface ClusterOptions {
  /** How many of each to start with. By default one gateway, one orderer, and storage for the shards with no spare. */
  gateways?: number;
  orderers?: number;
  storage?: number;
  shards?: number;
  policy?: Policy;
  copies?: number;
  natsServers?: 1 | 3;
  /** True by default. Otherwise NATS does not sync the metalog, and the processes are told to accept that. */
  syncAlways?: boolean;
  detectMs?: number;
  absenceMs?: number;
  logLevel?: string;
  /** More flags for every process of a role. */
  args?: Partial<Record<RoleName, readonly string[]>>;
  /** More variables for every process. */
  env?: Record<string, string>;
  /** Each process reaches NATS through proxies of its own, so that it can be cut off. */
  proxied?: boolean;
  /** The folder under which the processes, and NATS, keep their data. */
  disk?: string | undefined;
}

const ADMIN_TOKEN = "admin-token-of-a-test-cluster";

/** Asking a gateway without a pause would take a good part of a core from the processes that are waited for. */
const ASK_EVERY_MS = 50;

interface Launch {
  role: RoleName;
  name: string;
  data: string;
  url: string;
  args: readonly string[];
  env: Record<string, string> | undefined;
  proxies: readonly Proxy[];
}

/** One process of a cluster, over all its runs. */
export class Member {
  readonly role: RoleName;
  readonly name: string;
  readonly data: string;
  /** Empty unless it is a gateway. It stays the same over restarts. */
  readonly url: string;
  /** One for each NATS server, if the cluster is `proxied`. */
  readonly proxies: readonly Proxy[];
  /** The present run. */
  child: Child;
  isFrozen: boolean = false;
  readonly #args: readonly string[];
  readonly #env: Launch["env"];
  #earlierOutput: string = "";

  constructor({ role, name, data, url, args, env, proxies }: Launch) {
    this.role = role;
    this.name = name;
    this.data = data;
    this.url = url;
    this.proxies = proxies;
    this.#args = [role, "--name", name, "--data", data, ...args];
    this.#env = env;
    this.child = this.#launch();
  }

  get pid(): number {
    return this.child.pid;
  }

  get isUp(): boolean {
    return this.child.running && !this.isFrozen;
  }

  output(): string {
    return this.#earlierOutput + this.child.output();
  }

  /** The lines of its log that have this message. */
  events(message: string): Record<string, unknown>[] {
    const lines = this.output().split("\n");
    const events = lines.filter((line) => line.startsWith("{") && line.endsWith("}"));
    return events.map((line) => JSON.parse(line) as Record<string, unknown>).filter(({ msg }) => msg === message);
  }

  /** Sends a signal, by default SIGKILL, and waits for the end. */
  kill(signal: NodeJS.Signals = "SIGKILL"): Promise<Exit> {
    this.child.process.kill(signal);
    this.thaw();
    return this.child.exited;
  }

  stop(): Promise<Exit> {
    return this.kill("SIGTERM");
  }

  freeze(): void {
    this.isFrozen = this.child.process.kill("SIGSTOP");
  }

  thaw(): void {
    if (this.isFrozen) this.child.process.kill("SIGCONT");
    this.isFrozen = false;
  }

  /** Holds back all that it says to NATS and hears from it, until `rejoin`. */
  isolate(): void {
    if (this.proxies.length === 0) throw new Error(`${this.name} can be isolated only in a cluster that is proxied`);
    for (const proxy of this.proxies) proxy.stall();
  }

  /** Ends an isolation. What was held back is lost. */
  rejoin(): void {
    for (const proxy of this.proxies) {
      proxy.cut();
      proxy.resume();
    }
  }

  /** Kills it and removes its data. */
  async wipe(): Promise<void> {
    await this.kill();
    rmSync(this.data, { recursive: true, force: true });
  }

  /** Kills it if it still runs, and starts it again. It does not wait for it to serve. */
  async restart(): Promise<void> {
    await this.kill();
    this.#earlierOutput += this.child.output();
    this.child = this.#launch();
  }

  /** A gateway's answer to `/readyz`; status 0 while it does not listen. */
  async readiness(): Promise<{ status: number; text: string }> {
    if (!this.child.running) throw new Error(`${this.name} has ended:\n${this.child.output()}`);
    if (!LISTENING.test(this.child.output())) return { status: 0, text: "" };
    const response = await fetch(`${this.url}/readyz`);
    return { status: response.status, text: await response.text() };
  }

  async ready(): Promise<void> {
    await until(
      `${this.name} to be ready`,
      async () => (await this.readiness()).status === 200,
      undefined,
      ASK_EVERY_MS,
    );
  }

  #launch(): Child {
    return startCli(this.#args, { env: { ...this.#env, WEFTLOG_ADMIN_TOKEN: ADMIN_TOKEN } });
  }
}

export class Cluster {
  readonly token: string = ADMIN_TOKEN;
  readonly nats: Nats;
  readonly members: Member[] = [];
  readonly #options: ClusterOptions;
  readonly #folder: string;

  constructor(nats: Nats, options: ClusterOptions) {
    this.nats = nats;
    this.#options = options;
    this.#folder = scratchDir(options.disk);
  }

  /** Of every gateway, whether it is up or not. */
  get urls(): string[] {
    return this.all("gateway").map(({ url }) => url);
  }

  all(role: RoleName): Member[] {
    return this.members.filter((member) => member.role === role);
  }

  member(name: string): Member {
    const member = this.members.find((each) => each.name === name);
    if (member === undefined) throw new Error(`the cluster has no process named ${name}`);
    return member;
  }

  /** Starts one more process. It does not wait for it to serve. */
  async add(role: RoleName, options: MemberOptions = {}): Promise<Member> {
    const { proxied, detectMs, absenceMs, logLevel, shards, policy, copies, env } = this.#options;
    const proxies = proxied ? await Promise.all(this.nats.urls.map((url) => startProxy(url))) : [];
    const servers = proxied ? proxies.map(({ port }) => `nats://127.0.0.1:${port}`) : this.nats.urls;
    const port = role === "gateway" ? await freePort() : undefined;
    const { name = `${role}-${this.all(role).length + 1}`, data = join(this.#folder, name) } = options;
    const args = [
      ...flags({
        nats: servers.join(","),
        "nats-monitor": this.nats.monitors.join(","),
        port,
        "detect-ms": detectMs,
        "absence-ms": absenceMs,
        "log-level": logLevel,
      }),
      ...(role === "orderer" ? flags({ shards, policy, copies }) : []),
      ...(this.#options.syncAlways === false ? ["--nats-allow-unsafe"] : []),
      ...(this.#options.args?.[role] ?? []),
      ...(options.args ?? []),
    ];
    const member = new Member({ role, name, data, args, env, proxies, url: port ? `http://127.0.0.1:${port}` : "" });
    this.members.push(member);
    return member;
  }

  /** An admin's client, by default of all gateways in order. It is closed at clean-up. */
  async connect(options: Partial<ConnectOptions> = {}): Promise<Client> {
    const client = await connect({ url: this.urls, token: this.token, ...options });
    defer(() => client.close());
    return client;
  }

  /** As the first gateway that is up and answers has it, or `undefined` if none does. */
  async status(): Promise<ClusterStatus | undefined> {
    const headers = { authorization: `Bearer ${this.token}` };
    for (const gateway of this.all("gateway")) {
      if (!gateway.isUp || !LISTENING.test(gateway.child.output())) continue;
      const response = await fetch(`${gateway.url}/v1/cluster`, { headers }).catch(() => undefined);
      const body: unknown = await response?.json();
      if (response?.ok) return body as ClusterStatus;
    }
    return undefined;
  }

  /** Waits until `probe` gives something for the status, and returns that. */
  async until<T>(what: string, probe: (status: ClusterStatus) => T): Promise<NonNullable<T>> {
    let status: ClusterStatus | undefined;
    try {
      return await until(what, async () => (status = await this.status()) && probe(status), undefined, ASK_EVERY_MS);
    } catch (cause) {
      throw new Error(`${(cause as Error).message}; the last status was ${JSON.stringify(status)}`, { cause });
    }
  }

  /** The leading orderer of a log, by default the first. */
  async leader(log: number = 0): Promise<Member> {
    return this.member(await this.until("a leader", ({ logs }) => logs[log]?.leader));
  }

  /** Waits until the starting shards are made, the leader hears the other roles, and the gateways are ready. */
  async ready(): Promise<void> {
    const up = this.members.filter((member) => member.isUp);
    await Promise.all(up.filter(({ role }) => role === "gateway").map((gateway) => gateway.ready()));
    await this.until("every process and shard", ({ servers, shards }) => {
      const heard = new Set(servers.filter(({ state }) => state !== "down").map(({ name }) => name));
      return (
        shards.length >= (this.#options.shards ?? 1) &&
        up.every(({ role, name }) => role === "gateway" || heard.has(name))
      );
    });
  }

  /** Waits until every shard has all its copies on live servers. */
  async repaired(): Promise<void> {
    await this.until("full copies", ({ shards }) => {
      return shards.length > 0 && shards.every((shard) => shard.liveCopies === shard.copies && shard.repairing === 0);
    });
  }

  /** What every process has printed, for a report of a failure. */
  output(): string {
    return this.members.map((member) => `--- ${member.name}\n${member.output()}`).join("\n");
  }
}

/** Starts NATS and the processes. If they are enough to serve, it waits until they do. */
export async function startCluster(options: ClusterOptions = {}): Promise<Cluster> {
  const { gateways = 1, orderers = 1, shards = 1, policy = "mask", copies = policy === "mask" ? 3 : 2 } = options;
  const { storage = shards * copies, natsServers = 1, syncAlways, disk } = options;
  const nats = await startNats({ servers: natsServers, syncAlways, disk, advertise: !options.proxied });
  const cluster = new Cluster(nats, options);
  for (let count = 0; count < orderers; count++) await cluster.add("orderer");
  for (let count = 0; count < storage; count++) await cluster.add("storage");
  for (let count = 0; count < gateways; count++) await cluster.add("gateway");
  if (gateways > 0 && orderers > 0 && storage >= shards * copies) await cluster.ready();
  return cluster;
}

function flags(values: Record<string, string | number | undefined>): string[] {
  return Object.entries(values).flatMap(([name, value]) => (value === undefined ? [] : [`--${name}`, `${value}`]));
}
