import { setTimeout as sleep } from "node:timers/promises";
import { defer } from "../../../testbed/cleanup.ts";
import type { Cluster } from "../../../testbed/cluster.ts";
import type { Random } from "../../../testbed/random.ts";
import type { CustomerKind, ServicesHistory } from "../checkers/services.ts";
import type { Customer } from "./customer.ts";
import { LOGS } from "./patience.ts";
import { LEASE_MS } from "./service-workers.ts";
import { Services } from "./services.ts";

const WORKERS = 3;
const CREATED_AT_ONCE = 50;
/** Long enough for a worker to close the tenant before the time is up. */
const DELAY_MS = [5000, 12_000] as const;
/** A deletion that took longer may have been sent twice, and the second could take the next tenant of that name. */
const PROMPT_MS = 500;

export interface ServicesRun extends ServicesHistory {
  counts: Record<"kills" | "freezes" | "delayed" | "deleted" | "alternations", number>;
}

/**
 * Gives the services' tenants work, and kills and freezes the workers. Most tenants that get work get it only once, since
 * a later record would make up for a wake-up that was lost.
 */
export class ServiceWorkload {
  readonly services: Services;
  private readonly counts = { kills: 0, freezes: 0, delayed: 0, deleted: 0, alternations: 0 };
  private readonly random: Random;
  private readonly incidents: string[];
  private readonly idle: Customer[] = [];
  private readonly loops: Promise<void>[] = [];
  private busy!: Customer;
  private isStopping = false;

  private constructor(services: Services, random: Random, incidents: string[]) {
    this.services = services;
    this.random = random;
    this.incidents = incidents;
  }

  static async create(cluster: Cluster, idle: number, random: Random, incidents: string[]) {
    const admin = await cluster.connect({ silenceMs: 2500 });
    const workload = new ServiceWorkload(await Services.start(admin, cluster.urls, WORKERS), random, incidents);
    while (workload.idle.length < idle) {
      const length = Math.min(CREATED_AT_ONCE, idle - workload.idle.length);
      workload.idle.push(...(await Promise.all(Array.from({ length }, () => workload.add()))));
    }
    return workload;
  }

  /** `faults` draws the workers' faults, and nothing else. */
  async start(faults: Random, print: (line: string) => void) {
    const { random, services } = this;
    const [busy, failing, ahead] = [await this.add("busy"), await this.add("failing"), await this.add("ahead")];
    const regulars = await Promise.all(LOGS.map((log) => services.add(log)));
    this.busy = busy;
    await Promise.all([failing.order(1), failing.push(1)]);
    defer(() => (this.isStopping = true));
    // Side by side, since an outage holds up each for long.
    for (const log of LOGS) {
      this.repeat(2000, async () => this.giveOnce(await services.add(log)));
      this.repeat(1000, async () => this.giveOnce(this.idle.pop() ?? (await this.add())));
    }
    this.repeat(1500, () => this.giveOnce(random.pick([ahead, ...regulars])));
    this.repeat(8000, () => Promise.all([busy.order(250), busy.push(250), failing.order(1)]));
    this.repeat(3000, () => this.comeAndGo());
    this.repeat(0, () => this.strike(faults, print));
  }

  async finish(): Promise<ServicesRun> {
    this.isStopping = true;
    await Promise.all(this.loops);
    const history = await this.services.finish();
    const orders = this.busy.handlings.filter(({ what }) => what === "order").sort((a, b) => a.atMs - b.atMs);
    // A takeover changes the worker once. Only workers that run side by side go back and forth.
    const isBack = ({ worker }: (typeof orders)[number], at: number) =>
      worker === orders[at - 2]?.worker && worker !== orders[at - 1]!.worker;
    return { ...history, counts: { ...this.counts, alternations: orders.filter(isBack).length } };
  }

  private add(kind?: CustomerKind) {
    return this.services.add(this.random.pick(LOGS), kind);
  }

  private async giveOnce(customer: Customer) {
    const { random } = this;
    const isDelayed = random.chance(0.6);
    this.counts.delayed += Number(isDelayed);
    await Promise.all([
      customer.order(random.integer(1, 3)),
      customer.push(1, isDelayed ? random.integer(...DELAY_MS) : undefined),
      random.chance(0.3) && customer.invoke(random.chance(0.5) ? 50 : random.integer(...DELAY_MS)),
    ]);
  }

  /** A tenant is deleted with work under way or due later. Its name may then go to a new one, on either log. */
  private async comeAndGo() {
    const { random, services } = this;
    const customer = await this.add();
    await this.giveOnce(customer);
    await sleep(random.between(0, 3000));
    const startMs = performance.now();
    await services.delete(customer);
    this.counts.deleted++;
    if (performance.now() - startMs > PROMPT_MS) return;
    await this.giveOnce(await services.add(random.pick(LOGS), "usual", customer.tenant.name));
  }

  private async strike(random: Random, print: (line: string) => void) {
    const kind = (this.counts.kills + this.counts.freezes) % 2 === 0 ? "kill" : "freeze";
    const index = random.integer(0, WORKERS - 1);
    const forMs = Math.round(LEASE_MS * (kind === "kill" ? random.between(0, 2) : random.between(1.2, 3)));
    await sleep(random.between(1000, 5000));
    print(`${kind} worker-${index} for ${forMs} ms`);
    await this.services.workers[kind](index, () => sleep(forMs));
    this.counts[`${kind}s`]++;
  }

  private repeat(meanPauseMs: number, act: () => Promise<unknown>) {
    const loop = async () => {
      while (!this.isStopping) {
        await act();
        await sleep(this.random.between(0.5, 1.5) * meanPauseMs);
      }
    };
    this.loops.push(loop().catch((error: unknown) => void this.incidents.push(`services: ${String(error)}`)));
  }
}
