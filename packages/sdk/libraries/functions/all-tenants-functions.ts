import { linkedAbort } from "../../../primitives/abort.ts";
import { type AllTenants, type Tenant, WeftlogError } from "../../index.ts";
import { checkFields, checkInteger, checkName, invalid } from "../../internal.ts";
import { appBookName, functionQueueName } from "../bookkeeping/book-names.ts";
import { worstOf } from "../membership/health.ts";
import { checkMemberOptions } from "../membership/member.ts";
import type { Visit, VisitWork } from "../pool/visit.ts";
import { queueLag, queueService } from "../queue/all-tenants-queue.ts";
import {
  byTrouble,
  checkDescribeOptions,
  DEFAULT_LISTED,
  describeService,
  type DescribeServiceOptions,
  type ServiceDescription,
} from "../service/describe.ts";
import { servicesUnder } from "../service/listing.ts";
import { isAllTenants, poolOf } from "../service/options.ts";
import { type Reach, reachOf, ServiceBook, type ServiceDefinition } from "../service/service-book.ts";
import { runService } from "../service/worker.ts";
import { App } from "./core/app.ts";
import { Functions } from "./functions.ts";
import type { Handlers } from "./worker/call.ts";
import { ReplayMismatches } from "./worker/replay-mismatches.ts";
import type { ServedFunctions } from "./worker/served.ts";
import { sweepIfDue } from "./worker/sweep.ts";
import {
  checkServe,
  DEFAULT_SERVE_CONCURRENCY,
  FunctionWorker,
  type ServeOptions,
  type Worker,
} from "./worker/worker.ts";

export interface FunctionsOptions {
  /** How long this handle's workers keep a finished invocation, and so its id. 86,400 by default. */
  keepSeconds?: number | undefined;
}

/** A handle on an app: one tenant's, or the app of that name in all tenants. Making the handle sends no request. */
export function functions<Served extends ServedFunctions<Served> = Handlers>(
  all: AllTenants,
  name: string,
  options?: FunctionsOptions,
): AllTenantsFunctions<Served>;
export function functions<Served extends ServedFunctions<Served> = Handlers>(
  tenant: Tenant,
  name: string,
  options?: FunctionsOptions,
): Functions<Served>;
export function functions(
  source: Tenant | AllTenants,
  name: string,
  options: FunctionsOptions = {},
): Functions | AllTenantsFunctions {
  if (typeof source?.book !== "function") throw invalid("tenant", "must be a tenant, as `client.tenant` gives");
  checkName("name", "name", name);
  checkFields("options", options, ["keepSeconds"]);
  checkInteger("keepSeconds", options.keepSeconds, 1);
  const keepMs = (options.keepSeconds ?? 86_400) * 1000;
  return isAllTenants(source) ? new AllTenantsFunctions(source, name, keepMs) : new Functions(source, name, keepMs);
}

/**
 * The apps of one name in all tenants. Invocations are started and looked up through a tenant's handle. Each function is
 * a service of its own, since workers may serve different functions. A worker's functions share one pool.
 */
export class AllTenantsFunctions<Served extends ServedFunctions<Served> = Handlers> {
  readonly name: string;
  private readonly all: AllTenants;
  private readonly keepMs: number;

  constructor(all: AllTenants, name: string, keepMs: number) {
    this.name = name;
    this.all = all;
    this.keepMs = keepMs;
  }

  /** Runs these functions for every tenant, in fair turns, until the worker or the client is closed. */
  async serve(served: Partial<Served>, options: ServeOptions = {}): Promise<Worker> {
    const handlers = served as Handlers;
    checkServe(handlers, options, true);
    checkMemberOptions(options);
    const { concurrency = DEFAULT_SERVE_CONCURRENCY, leaseMs, member, signal } = options;
    const reach = await reachOf(this.all, signal);
    await Promise.all(
      Object.keys(handlers).map((name) => new ServiceBook(reach, definitionOf(this.name, name)).open(signal)),
    );
    const pool = poolOf(concurrency, options);
    const mismatches = new ReplayMismatches();
    const { controller, release } = linkedAbort(signal);
    const services = Object.entries(handlers).map(([name, handler]) => {
      const work: VisitWork = (visit) => this.visit(visit, { [name]: handler }, options, mismatches);
      const plan = {
        all: this.all,
        definitionOf: () => definitionOf(this.name, name),
        workOf: () => work,
        leaseMs,
        member,
      };
      return runService({ ...plan, pool, signal: controller.signal }).finally(() => controller.abort());
    });
    const closed = Promise.allSettled(services).then(async () => {
      release();
      await Promise.all(services);
    });
    return { closed, close: () => (controller.abort(), closed.catch(() => {})) };
  }

  /** The workers, the tenants with the most invocations ready to run, and those that are set aside. */
  async describe(options: DescribeServiceOptions = {}): Promise<ServiceDescription> {
    checkDescribeOptions(options);
    const { limit = DEFAULT_LISTED, signal } = options;
    const reach = await reachOf(this.all, signal);
    const whole: ServiceDescription = {
      name: this.name,
      health: "caught_up",
      members: [],
      behind: [],
      setAside: [],
      behindCount: 0,
      setAsideCount: 0,
      lag: 0,
      lagCapped: false,
    };
    let isServed = false;
    for await (const service of servicesUnder(this.all, `${appBookName(this.name)}/`, { signal })) {
      const { function: name, tenantPrefix, log } = service;
      if (name === undefined || tenantPrefix !== reach.tenantPrefix || log !== this.all.log) continue;
      const part = await describeFunction(reach, this.name, name, options);
      isServed = true;
      whole.health = worstOf([whole.health, part.health]);
      whole.members.push(...part.members.map((each) => ({ ...each, function: name })));
      whole.behind.push(...part.behind.map((each) => ({ ...each, function: name })));
      whole.setAside.push(...part.setAside.map((each) => ({ ...each, function: name })));
      for (const field of ["behindCount", "setAsideCount", "lag"] as const) whole[field] += part[field];
      whole.lagCapped ||= part.lagCapped;
      if (part.since !== undefined && part.since <= (whole.since ?? part.since)) whole.since = part.since;
    }
    if (!isServed)
      throw new WeftlogError(
        "not_found",
        `app ${JSON.stringify(this.name)} has never been served across these tenants`,
      );
    const behind = whole.behind.sort(byTrouble).slice(0, limit);
    return { ...whole, behind, setAside: whole.setAside.slice(0, limit) };
  }

  private async visit(
    visit: Visit,
    handlers: Handlers,
    options: ServeOptions,
    mismatches: ReplayMismatches,
  ): Promise<void> {
    const app = new App(visit.tenant, this.name, visit);
    const { controller, release } = linkedAbort(visit.ending);
    await new FunctionWorker(app, handlers, options, controller, mismatches).work(this.keepMs).finally(release);
    const { outcome, lease, stop } = visit;
    if (outcome === undefined) return;
    // If the service stops waiting for this, it must visit the tenant again.
    visit.outcome = undefined;
    const sweepAtMs = await sweepIfDue(app, this.keepMs, lease.logTimeMs, stop);
    visit.outcome = { through: outcome.through, dueAtMs: Math.min(outcome.dueAtMs, sweepAtMs) };
  }
}

/** Describes the service of one function of an app. */
export function describeFunction(
  reach: Reach,
  app: string,
  name: string,
  options: DescribeServiceOptions,
): Promise<ServiceDescription> {
  return describeService(
    new ServiceBook(reach, definitionOf(app, name)),
    queueLag(functionQueueName(app, name)),
    options,
  );
}

function definitionOf(app: string, name: string): ServiceDefinition {
  return { kind: "function", name: app, function: name, ...queueService(functionQueueName(app, name)) };
}
