import { setTimeout as sleep } from "node:timers/promises";
import { type Client, type Tenant, WeftlogError } from "../../../packages/sdk/index.ts";
import { isRetryable } from "../../../packages/sdk/internal/retry.ts";
import { defer } from "../../../testbed/cleanup.ts";
import type { Cluster } from "../../../testbed/cluster.ts";
import type { Random } from "../../../testbed/random.ts";
import { until } from "../../../testbed/until.ts";
import { emptyHistory, type TenantHistory } from "../checkers/history.ts";
import { sdkAccess } from "./access.ts";
import { HttpAccess } from "./http-access.ts";
import { LibraryWorkload } from "./libraries.ts";
import { LOGS, PATIENCE_MS } from "./patience.ts";
import { type TenantPlan, Workload } from "./workload.ts";

/** One SDK client each. The impatient one gives up within an outage, and so meets every way for a call to end. */
const RETRY_MS = [30_000, 30_000, 1500];
/** These have every client, and one over HTTP. No quota excuses a failure. */
const FREE: TenantPlan[] = [
  { name: "shop", log: "main", settings: { weight: 4 }, turnMs: 20 },
  { name: "bank", log: "second", settings: {}, turnMs: 40 },
];
/** These have one client each. The heavy one always wants more than its rate, so its appends are held. */
const LIMITED: TenantPlan[] = [
  { name: "limited", log: "main", settings: { quota: { books: 4, producers: 6 } }, turnMs: 100 },
  {
    name: "heavy",
    log: "main",
    settings: { weight: 0.25, quota: { appendBytesPerSecond: 60_000 } },
    turnMs: 50,
    maxUnanswered: 2,
    padding: 35_000,
  },
];
/** Never reached, so that every append of the libraries is judged against them and none is refused. */
const ROOMY = { storedBytes: 1e9, tags: 1e6 };
const IDLE_AT_ONCE = 100;
const PASSING_PAUSE_MS = 500;

/** Every tenant of a run. They share three connections, and use the same names for books, tags and keys. */
export class Tenants {
  /** What no history can hold, such as an error that no fault excuses. */
  readonly incidents: string[] = [];
  readonly idle: TenantHistory[] = [];
  readonly libraries: LibraryWorkload[] = [];
  /** How often a tenant was made, used and deleted. */
  lives = 0;
  private readonly free: Workload[] = [];
  private readonly limited: Workload[] = [];
  private readonly random: Random;
  private isStopping = false;
  private passing: Promise<void> | undefined;

  constructor(random: Random) {
    this.random = random;
  }

  get active() {
    return [...this.free, ...this.limited];
  }

  async start(cluster: Cluster, idle: number) {
    const { random, incidents } = this;
    const clients = await Promise.all(
      RETRY_MS.map((retryMs, index) => {
        return cluster.connect({
          url: index % 2 === 0 ? cluster.urls : cluster.urls.toReversed(),
          retryMs,
          silenceMs: 2500,
        });
      }),
    );
    const admin = clients[0]!;
    const open = async (plan: TenantPlan, users: Client[], hasHttp: boolean) => {
      const tenant = admin.tenant(plan.name);
      const workload = new Workload(plan, tenant, random, incidents);
      await workload.create();
      const accesses = users.map((client, index) => sdkAccess(`sdk${index}`, client.tenant(plan.name)));
      if (hasHttp) accesses.push(new HttpAccess(cluster.urls, plan.name, (await tenant.tokens.create()).token));
      workload.start(accesses);
      return workload;
    };
    const openLibraries = async (log: string) => {
      const name = `apps-${log}`;
      await admin.tenant(name).create({ log, weight: 2, quota: ROOMY });
      const workload = new LibraryWorkload(
        clients.slice(1).map((client) => client.tenant(name)),
        random,
        incidents,
      );
      this.libraries.push(workload);
      await workload.start();
    };
    while (this.idle.length < idle) {
      const length = Math.min(IDLE_AT_ONCE, idle - this.idle.length);
      await Promise.all(Array.from({ length }, () => this.addIdle(admin)));
    }
    await Promise.all([
      ...FREE.map(async (plan) => this.free.push(await open(plan, clients, true))),
      ...LIMITED.map(async (plan, index) => this.limited.push(await open(plan, [clients[index]!], false))),
      ...LOGS.map(openLibraries),
    ]);
    defer(() => (this.isStopping = true));
    this.passing = this.comeAndGo(admin.tenant("passing"));
  }

  /** Waits until every client with no quota has had an append acknowledged that it began after this call. Gives the wait in ms. */
  async progress() {
    const nowMs = performance.now();
    const isServed = () => this.free.every((workload) => workload.isServedSince(nowMs));
    await until("every client to append again", isServed, PATIENCE_MS);
    return Math.round(performance.now() - nowMs);
  }

  async finish() {
    await this.progress();
    this.isStopping = true;
    await Promise.all([...[...this.active, ...this.libraries].map((workload) => workload.finish()), this.passing]);
  }

  private async addIdle(admin: Client) {
    const history = emptyHistory(`idle-${this.idle.length + 1}`);
    const tenant = admin.tenant(history.name);
    this.idle.push(history);
    await tenant.create({ weight: this.random.pick([0.5, 1, 3]) });
    await tenant.book("anywhere").create();
    history.creations.push({ book: "anywhere", outcome: "exists", startedMs: 0, endedMs: performance.now() });
  }

  /** Makes, uses and deletes a tenant over and over. No life may show what an earlier one wrote. */
  private async comeAndGo(tenant: Tenant) {
    const book = tenant.book<number>("anywhere");
    while (!this.isStopping) {
      try {
        await tenant.create({ log: this.random.pick(LOGS) });
        await book.create();
        await book.append({ data: this.lives });
        const { records } = await book.page({ linearizable: true });
        const old = records.find(({ data }) => data < this.lives);
        if (old) this.incidents.push(`isolation: life ${this.lives} of a tenant has a record of life ${old.data}`);
        await tenant.delete();
        this.lives++;
      } catch (error) {
        // A deletion that was repeated may land late, and take the next life.
        const isExcused = error instanceof WeftlogError && (isRetryable(error) || error.code === "not_found");
        if (!isExcused && !this.isStopping) this.incidents.push(`a passing tenant failed: ${String(error)}`);
      }
      await sleep(PASSING_PAUSE_MS);
    }
  }
}
