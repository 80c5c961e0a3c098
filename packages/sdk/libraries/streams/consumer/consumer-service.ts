import type { AllTenants, Count, Tenant } from "../../../index.ts";
import { hasCode, invalid, REWIND_TAG, servicesTenant, type WatchedStream } from "../../../internal.ts";
import { consumerBookName } from "../../bookkeeping/book-names.ts";
import type { ConsumerKind, Control, ControlOptions, FixedOptions } from "../../membership/control.ts";
import { visitAsMember } from "../../membership/member.ts";
import type { VisitWork } from "../../pool/visit.ts";
import {
  checkDescribeOptions,
  describeService,
  type DescribeServiceOptions,
  type LagCounter,
  type ServiceDescription,
} from "../../service/describe.ts";
import { forEachTenant } from "../../service/listing.ts";
import { poolOf } from "../../service/options.ts";
import { reachOf, ServiceBook, type ServiceDefinition, type ServiceSettings } from "../../service/service-book.ts";
import { runService } from "../../service/worker.ts";
import type { ConsumerOptions, MemberPlan } from "./consumer.ts";
import { describeConsumer } from "./describe.ts";
import { type AllTenantsInput, controlOf, countIfThere, inTenant, namesOf } from "./input.ts";

type Options = FixedOptions & { deadLetter?: string | undefined };

/** A group or a processor across tenants. In each tenant it is that tenant's own, of the same name. */
export class ConsumerService<Data> {
  /** The tenant that holds the service's own books. */
  readonly tenant: Tenant;
  /** The names of the books that are read. None if all are. */
  readonly books: string[];
  private readonly all: AllTenants;
  private readonly input: AllTenantsInput<Data>;
  private readonly options: Options;
  /** The control as it is in any tenant. Making it checks the options, and it is never used for a request. */
  private readonly model: Control<Data>;

  constructor(all: AllTenants, input: AllTenantsInput<Data>, kind: ConsumerKind, name: string, options: Options) {
    this.tenant = servicesTenant(all);
    this.all = all;
    this.input = input;
    this.options = options;
    this.model = controlOf(inTenant(input, this.tenant), kind, name, options, true);
    this.books = namesOf(inTenant(input, this.tenant));
  }

  run(plan: MemberPlan<Data>, options: ConsumerOptions): Promise<void> {
    const { leaseMs, member, signal } = options;
    const pool = poolOf(plan.concurrency, options, plan.mayInterlock);
    const workOf =
      (settings: ServiceSettings): VisitWork =>
      async (visit) => {
        const control = this.controlIn(visit.tenant, settings);
        await visitAsMember(control, visit, plan.workOf(control, visit.stop));
      };
    const definitionOf = (bookPrefix: string): ServiceDefinition => this.definitionOf(bookPrefix);
    return runService({ all: this.all, definitionOf, workOf, pool, leaseMs, member, signal });
  }

  async open(signal: AbortSignal | undefined): Promise<void> {
    await (await this.book(signal)).open(signal);
  }

  async describe(options: DescribeServiceOptions): Promise<ServiceDescription> {
    checkDescribeOptions(options);
    return describeService(
      await this.book(options.signal),
      (tenant, settings, signal) => this.lagOf(tenant, settings, signal),
      options,
    );
  }

  async requireOneLog(field: string, signal: AbortSignal | undefined): Promise<void> {
    const { logs } = await reachOf(this.all, signal);
    if (logs.length > 1) throw invalid(field, `is a seq of one log, and the cluster has ${logs.join(", ")}; use since`);
  }

  /** Calls `use` for each tenant that has records to read, and gives how many there were. */
  async inEachTenant(
    use: (control: Control<Data>) => Promise<unknown>,
    signal: AbortSignal | undefined,
  ): Promise<number> {
    const book = await this.book(signal);
    const settings = await book.get(signal);
    return forEachTenant(
      book.reach,
      settings.service.streams,
      (tenant) => use(this.controlIn(tenant, settings)),
      signal,
    );
  }

  /** The service's own book goes first, which stops its workers. If the rest fails, a second call finishes it. */
  async delete(signal: AbortSignal | undefined): Promise<void> {
    const book = await this.book(signal);
    const existed = await (await book.book()).delete({ signal }).then(
      () => true,
      (error: unknown) => (hasCode(error, "not_found") ? false : Promise.reject(error)),
    );
    const remove = (tenant: Tenant): Promise<void> => tenant.book(book.tenantBook).delete({ signal });
    const tenants = await forEachTenant(book.reach, [{ book: book.tenantBook }], remove, signal);
    if (!existed && tenants === 0) throw book.deletedError();
  }

  private async book(signal: AbortSignal | undefined): Promise<ServiceBook> {
    const reach = await reachOf(this.all, signal);
    return new ServiceBook(reach, this.definitionOf(reach.bookPrefix));
  }

  private definitionOf(tokenPrefix: string): ServiceDefinition {
    const { model, books } = this;
    const { kind, name, asked: fixed } = model;
    const [book] = books;
    const bookPrefix = book === undefined ? (this.options.bookPrefix ?? tokenPrefix) : undefined;
    const tenantBook = consumerBookName(book ?? bookPrefix!, kind, name);
    const tags = fixed.tag as string[] | undefined;
    const read = book === undefined ? [{ bookPrefix, tags }] : books.map((each) => ({ book: each, tags }));
    return {
      kind,
      name,
      book,
      bookPrefix,
      tenantBook,
      streams: [...read, { book: tenantBook, tags: [REWIND_TAG] }],
      fixed,
    };
  }

  /** What the handle leaves out is as the service was made. */
  private controlIn(tenant: Tenant, { fixed, service: { bookPrefix } }: ServiceSettings): Control<Data> {
    const { kind, name } = this.model;
    const { partitions, tag } = fixed as ControlOptions;
    return controlOf(inTenant(this.input, tenant), kind, name, { ...this.options, partitions, tag, bookPrefix }, true);
  }

  private async lagOf(
    tenant: Tenant,
    settings: ServiceSettings,
    signal: AbortSignal | undefined,
  ): ReturnType<LagCounter> {
    try {
      const { lag, health } = await describeConsumer(this.controlIn(tenant, settings), { signal }, true);
      return { lag, health };
    } catch (error) {
      if (!hasCode(error, "not_found")) throw error;
    }
    // The tenant has had no visit yet.
    const { streams, tenantBook } = settings.service;
    const count = ({ book, bookPrefix, tags: tag }: WatchedStream): Promise<Count> =>
      countIfThere(book === undefined ? tenant : tenant.book(book), { bookPrefix, tag, signal });
    const counts = await Promise.all(streams.filter(({ book }) => book !== tenantBook).map(count));
    return { lag: counts.reduce((sum, each) => sum + each.count, 0), health: "working" };
  }
}
