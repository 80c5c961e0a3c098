/*
 * A cluster of real processes on this machine, in one directory:
 *
 *   admin-token  server.json     how a local CLI finds and signs in to it
 *   cluster.json                 the processes, while it runs
 *   nats.env                     how to reach its NATS, for roles started by hand
 *   nats/  storage-N/  orderer-N/  gateway-N/      the data directory of each process
 *   logs/NAME.log
 */
import { readdirSync, rmSync } from "node:fs";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { openDataDirectory, writeDurably } from "../../../packages/log/disk/data-directory.ts";
import { closeAll } from "../../../packages/log/runtime/lifetime.ts";
import { connect } from "../../../packages/sdk/index.ts";
import type { ClusterStatus } from "../../../packages/wire/status.ts";
import { keptAdminToken } from "../../gateway/auth/admin-token.ts";
import { publishAddress, withdrawAddress } from "../options/server-address.ts";
import { CommandFailure } from "../terminal/failure.ts";
import { orAborted } from "../terminal/interrupt.ts";
import { note } from "../terminal/output.ts";
import { type ChildRole, type ClusterChild, ClusterChildren, nodeCommand } from "./children.ts";
import { findNatsServer, type NatsVariables, startNats } from "./local-nats.ts";

const ORDERERS = 2;
const START_MS = 120_000;
const POLL_MS = 25;
/** Variables that would point a child at another cluster, or give several children the same identity. */
const NOT_INHERITED = /^WEFTLOG_(NATS|NATS_.*|TLS_.*|NAME|ZONE|LOGS)$/;

export interface ClusterPlan {
  data: string;
  adminToken: string | undefined;
  shards: number;
  copies: number;
  storageServers: number;
  /** Each gateway's flags. */
  gateways: string[][];
  ordererFlags: string[];
  commonFlags: string[];
}

export interface ClusterProcess {
  role: ChildRole;
  name: string;
  pid: number | undefined;
  url: string | undefined;
  metrics: string | undefined;
  shard: string | undefined;
}

/** Runs until `stop` aborts. A process that exits after start-up is reported, and not restarted. */
export async function runCluster(
  plan: ClusterPlan,
  stop: AbortSignal,
  announce: (processes: ClusterProcess[]) => void,
): Promise<void> {
  const natsServer = findNatsServer();
  const directory = openDataDirectory(plan.data, "cluster");
  const cluster = new LocalCluster({ ...plan, data: directory.path }, stop);
  try {
    directory.raiseFormat();
    await cluster.removeRunFiles();
    announce(await cluster.start(natsServer));
    await orAborted(new Promise(() => {}), stop);
  } catch (error) {
    if (!stop.aborted) throw error;
  } finally {
    await closeAll([() => cluster.children.stop(), () => cluster.removeRunFiles(), () => directory.unlock()]);
  }
}

class LocalCluster {
  readonly children: ClusterChildren;
  private readonly plan: ClusterPlan;
  private readonly stop: AbortSignal;
  private readonly token: string;
  private readonly deadlineMs: number = performance.now() + START_MS;

  constructor(plan: ClusterPlan, stop: AbortSignal) {
    this.plan = plan;
    this.stop = stop;
    this.token = plan.adminToken ?? keptAdminToken(plan.data);
    this.children = new ClusterChildren(join(plan.data, "logs"));
  }

  async start(natsServer: string): Promise<ClusterProcess[]> {
    const { plan, children } = this;
    const nats = await this.until("NATS", startNats(children, natsServer, join(plan.data, "nats")));
    const exported = Object.entries(nats).map(([name, value]) => `export ${name}=${value}\n`);
    writeDurably(join(plan.data, "nats.env"), exported.join(""));

    const gateways = plan.gateways.map((flags, index) => this.startRole("gateway", index, flags, nats));
    const storage = Array.from({ length: this.storageCount() }, (_, index) =>
      this.startRole("storage", index, [], nats),
    );
    await this.until("the storage servers and gateways", () =>
      [...gateways, ...storage].every((each) => each.readyLine),
    );
    // Orderers start last, so that the first leader does not treat a server that is still starting as failed.
    for (let index = 0; index < ORDERERS; index++) this.startRole("orderer", index, plan.ordererFlags, nats);
    const urls = gateways.map((gateway) => urlOf(gateway)!);
    for (const url of urls) await this.until(url, () => this.isReady(url));
    const status = await this.until("the shards", () => this.statusIfComplete(urls));
    await this.until("the orderers", () => children.all.every(({ role, readyLine }) => role === "nats" || readyLine));

    const processes = children.all.map((child) => describeProcess(child, status));
    await publishAddress(plan.data, urls.join(","));
    writeDurably(join(plan.data, "cluster.json"), `${JSON.stringify({ processes }, null, 2)}\n`);
    for (const child of children.all) void this.reportEnd(child);
    return processes;
  }

  /** Removes the files that name process ids and ports, since other programs may reuse those. */
  async removeRunFiles(): Promise<void> {
    for (const file of ["cluster.json", "nats.env"]) rmSync(join(this.plan.data, file), { force: true });
    await withdrawAddress(this.plan.data);
  }

  /** Includes every storage server of an earlier run, since it may hold data even if the flags ask for fewer. */
  private storageCount(): number {
    const numbers = readdirSync(this.plan.data).map((name) => Number(/^storage-(\d{1,3})$/.exec(name)?.[1] ?? 0));
    return Math.max(this.plan.storageServers, ...numbers);
  }

  private startRole(role: ChildRole, index: number, flags: string[], nats: NatsVariables): ClusterChild {
    const name = `${role}-${index + 1}`;
    const own = ["--name", name, "--data", join(this.plan.data, name)];
    if (role !== "gateway") own.push("--metrics-port=0");
    const inherited = Object.entries(process.env).filter(([variable]) => !NOT_INHERITED.test(variable));
    const env = { ...Object.fromEntries(inherited), ...nats, WEFTLOG_ADMIN_TOKEN: this.token };
    const command = [...nodeCommand("main"), role, ...own, ...this.plan.commonFlags, ...flags];
    return this.children.start({ role, name, command, env });
  }

  private async isReady(url: string): Promise<boolean> {
    const reply = await fetch(`${url}/readyz`, { signal: this.stop }).catch(() => undefined);
    await reply?.arrayBuffer();
    return reply?.ok === true;
  }

  private async statusIfComplete(urls: string[]): Promise<ClusterStatus | undefined> {
    const client = await connect({ url: urls, token: this.token, signal: this.stop });
    const status = await client.status({ signal: this.stop }).finally(() => client.close());
    const live = new Set(status.servers.filter(({ state }) => state !== "down").map(({ name }) => name));
    const allLive = this.children.all.every(({ role, name }) => role === "nats" || live.has(name));
    const shards = status.shards.filter(({ log }) => log === status.logs[0]?.name);
    // Shards from an earlier run with other flags may leave too few spares for all the shards that were asked for.
    const spares = status.servers.filter(({ state }) => state === "spare");
    return allLive && (shards.length >= this.plan.shards || spares.length < this.plan.copies) ? status : undefined;
  }

  /** Polls `probe` until it returns a truthy value. Throws if a child exits, or if start-up takes too long. */
  private async until<Value>(what: string, probe: () => Value | Promise<Value>): Promise<NonNullable<Value>> {
    for (;;) {
      const ended = this.children.all.find((child) => child.exitReason !== undefined);
      if (ended) throw new CommandFailure(`${ended.name} did not start (${ended.exitReason}):\n${ended.logTail()}`);
      const value = await probe();
      if (value) return value;
      if (performance.now() > this.deadlineMs) {
        throw new CommandFailure(`gave up waiting for ${what}. The logs are in ${join(this.plan.data, "logs")}.`);
      }
      await sleep(POLL_MS, undefined, { signal: this.stop });
    }
  }

  private async reportEnd(child: ClusterChild): Promise<void> {
    const reason = await child.ended;
    if (!this.stop.aborted) note(`${child.name} ended (${reason}), and is not restarted. Its log is ${child.logFile}.`);
  }
}

function urlOf(child: ClusterChild): string | undefined {
  return /listening on (\S+)/.exec(child.readyLine ?? "")?.[1];
}

function describeProcess(child: ClusterChild, { shards }: ClusterStatus): ClusterProcess {
  const { role, name, pid } = child;
  const shard = shards.find(({ state, servers }) => state === "active" && servers.includes(name));
  const url = urlOf(child);
  const metrics = url === undefined ? /metrics at (\S+)/.exec(child.readyLine ?? "")?.[1] : `${url}/metrics`;
  return { role, name, pid, url, metrics, shard: shard?.name };
}
