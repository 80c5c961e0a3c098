import { linkedAbort, unlessAborted } from "../../../primitives/abort.ts";
import type { AllTenants, Tenant } from "../../index.ts";
import { checkName, invalid } from "../../internal.ts";
import { queueBookName } from "../bookkeeping/book-names.ts";
import { checkMemberOptions } from "../membership/member.ts";
import type { VisitWork } from "../pool/visit.ts";
import {
  checkDescribeOptions,
  describeService,
  type DescribeServiceOptions,
  type LagCounter,
  type ServiceDescription,
} from "../service/describe.ts";
import { isAllTenants, poolOf } from "../service/options.ts";
import { reachOf, ServiceBook, type ServiceDefinition } from "../service/service-book.ts";
import { runService } from "../service/worker.ts";
import { checkQueueOptions, type QueueOptions } from "./core/options.ts";
import { QueueBook } from "./core/queue-book.ts";
import { QueueEngine } from "./engine/engine.ts";
import { lagOf } from "./inspect.ts";
import { Queue } from "./queue.ts";
import { checkWork, DEFAULT_WORK_CONCURRENCY, type Worker, type WorkHandler, type WorkOptions } from "./worker.ts";

/** A handle on a queue: one tenant's, or the queue of that name in all tenants. Making the handle sends no request. */
export function queue<Data = unknown>(
  all: AllTenants,
  name: string,
  options?: QueueOptions<Data>,
): AllTenantsQueue<Data>;
export function queue<Data = unknown>(tenant: Tenant, name: string, options?: QueueOptions<Data>): Queue<Data>;
export function queue<Data>(
  source: Tenant | AllTenants,
  name: string,
  options: QueueOptions<Data> = {},
): Queue<Data> | AllTenantsQueue<Data> {
  if (typeof (source as Partial<Tenant> | null)?.book !== "function") throw invalid("tenant", "must be a tenant");
  checkName("book", "name", name);
  checkQueueOptions(options);
  return isAllTenants(source) ? new AllTenantsQueue(source, name, options) : new Queue(source, name, options);
}

/** The queues of one name in all tenants. Messages are pushed, and dead letters handled, through a tenant's handle. */
export class AllTenantsQueue<Data = unknown> {
  readonly name: string;
  private readonly all: AllTenants;
  private readonly options: QueueOptions<Data>;
  private readonly workers: Set<Worker> = new Set();

  constructor(all: AllTenants, name: string, options: QueueOptions<Data>) {
    this.name = name;
    this.all = all;
    this.options = { ...options };
  }

  /** Runs the handler on every tenant's messages, in fair turns, until the worker, this handle or the client is closed. */
  work(handler: WorkHandler<Data>, options: WorkOptions = {}): Worker {
    checkWork(handler, options, true);
    checkMemberOptions(options);
    const { concurrency = DEFAULT_WORK_CONCURRENCY, tenantConcurrency = Infinity, leaseMs, member } = options;
    const ofTenant = { ...options, concurrency: Math.min(concurrency, tenantConcurrency) };
    const work: VisitWork = async (visit) => {
      const jobs = new Queue(visit.tenant, this.name, this.options, { visit });
      try {
        await jobs.work(handler, { ...ofTenant, signal: visit.ending }).closed;
      } finally {
        visit.end();
        await jobs.close();
      }
    };
    const { controller, release } = linkedAbort(options.signal);
    const plan = { all: this.all, definitionOf: () => this.definition, workOf: () => work, leaseMs, member };
    const closed = runService({ ...plan, pool: poolOf(concurrency, options), signal: controller.signal }).finally(
      () => {
        release();
        this.workers.delete(worker);
      },
    );
    const worker: Worker = { closed, close: () => (controller.abort(), closed.catch(() => {})) };
    this.workers.add(worker);
    return worker;
  }

  /** The workers, the tenants with the most messages waiting, and those that are set aside. */
  async describe(options: DescribeServiceOptions = {}): Promise<ServiceDescription> {
    checkDescribeOptions(options);
    const book = new ServiceBook(await reachOf(this.all, options.signal), this.definition);
    return describeService(book, queueLag(this.name), options);
  }

  /** Closes this handle's workers. */
  async close(): Promise<void> {
    await Promise.all(Array.from(this.workers, (worker) => worker.close()));
  }

  private get definition(): ServiceDefinition {
    return { kind: "queue", name: this.name, ...queueService(this.name) };
  }
}

/** Any record of the queue's book wakes its tenant, since another consumer's entry can make a message ready too. */
export function queueService(name: string): Pick<ServiceDefinition, "tenantBook" | "streams"> {
  const tenantBook = queueBookName(name);
  return { tenantBook, streams: [{ book: tenantBook }] };
}

export function queueLag(name: string): LagCounter {
  return async (tenant, _settings, signal, stallMs) => {
    signal?.throwIfAborted();
    const engine = await QueueEngine.start(new QueueBook(tenant, name, {}, { mayCreate: false }));
    return unlessAborted(signal, () => lagOf(engine, stallMs)).finally(() => engine.halt(undefined));
  };
}
