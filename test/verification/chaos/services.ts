import { setTimeout as sleep } from "node:timers/promises";
import { type Client, WeftlogError } from "../../../packages/sdk/index.ts";
import { queue } from "../../../packages/sdk/libraries/queue/index.ts";
import { consumerGroup, processor } from "../../../packages/sdk/libraries/streams/index.ts";
import { checkCustomer, type CustomerKind, type ServicesHistory } from "../checkers/services.ts";
import { Customer, patiently } from "./customer.ts";
import { ServiceWorkers } from "./service-workers.ts";

const PREFIX = "customer-";
/** It only ends a hang, and is longer than the pause of a tenant that an outage has set aside. */
const STALL_MS = 60_000;
const POLL_MS = 1000;
const READS_AT_ONCE = 16;

/** Worker processes under a service token, the tenants that they serve, and what came of their work. */
export class Services {
  readonly workers: ServiceWorkers;
  private readonly admin: Client;
  /** By the mark of their life. */
  private readonly customers = new Map<string, Customer>();
  private readonly deleted = new Set<Customer>();

  private constructor(admin: Client, workers: ServiceWorkers) {
    this.admin = admin;
    this.workers = workers;
  }

  static async start(admin: Client, urls: string[], workers: number) {
    const { token } = await admin.tokens.create({
      scopes: ["read", "append", "manage", "consume"],
      tenantPrefix: PREFIX,
    });
    return new Services(admin, new ServiceWorkers(workers, urls, token));
  }

  get audit() {
    return consumerGroup(this.all.book("orders"), "audit");
  }

  /** `name` is that of a deleted tenant, to be used again. */
  async add(log: string, kind: CustomerKind = "usual", name = PREFIX + this.customers.size) {
    const customer = new Customer(this.admin.tenant(name), this.customers.size, kind);
    this.customers.set(customer.marks.life, customer);
    await customer.create(log);
    return customer;
  }

  async delete(customer: Customer) {
    this.deleted.add(customer);
    await patiently(() => customer.tenant.delete()).catch((error: unknown) => {
      // A try whose answer was lost has done it.
      if (!(error instanceof WeftlogError && error.code === "not_found")) throw error;
    });
  }

  /** Waits until these tenants' work is done, or none of it has been for a long time. It wakes no tenant. */
  async settle(customers: Customer[]) {
    const undone = new Map(customers.map((customer) => [customer, Infinity]));
    let movedAtMs = performance.now();
    const look = async (customer: Customer) => {
      await customer.observe();
      const count = checkCustomer(customer.history).length;
      if (count < undone.get(customer)!) movedAtMs = performance.now();
      if (count === 0) undone.delete(customer);
      else undone.set(customer, count);
    };
    while (undone.size > 0 && performance.now() - movedAtMs < STALL_MS) {
      await sleep(POLL_MS);
      this.takeHandlings();
      await inBatches([...undone.keys()], look);
    }
  }

  /** Waits for all work, stops the workers, and reads what they left. */
  async finish(): Promise<ServicesHistory> {
    const customers = [...this.customers.values()].filter((each) => each.hasWork && !this.deleted.has(each));
    const failing = customers.filter(({ history }) => history.kind === "failing").map(({ tenant }) => tenant.name);
    await this.settle(customers);
    let setAside: string[][] = [];
    // The last jobs have yet to be acknowledged, and the lists of tenants to be committed.
    for (const endMs = performance.now() + STALL_MS; performance.now() < endMs; await sleep(POLL_MS)) {
      const { behind } = await queue(this.all, "mail").describe();
      const streams = [this.audit, processor(this.all.book("orders"), "totals")];
      const descriptions = await Promise.all(streams.map((each) => each.describe()));
      setAside = descriptions.map((each) => each.setAside.map(({ tenant }) => tenant));
      const isFailing = (name: string) => failing.includes(name);
      const isListed = setAside.every((names) => names.length === failing.length && names.every(isFailing));
      if (isListed && behind.every(({ tenant }) => isFailing(tenant))) break;
    }
    await this.workers.stop();
    this.takeHandlings();
    await inBatches(customers, (customer) => customer.observe().then(() => customer.countLeft()));
    return { customers: customers.map(({ history }) => history), setAside, shared: await this.sharedText() };
  }

  /** The text of every record in the books of `$services` whose names start with `prefix`. */
  async sharedText(prefix?: string) {
    const shared = this.admin.tenant("$services");
    const books: string[] = [];
    let text = "";
    for await (const { name } of shared.books({ prefix, hidden: true, linearizable: true })) books.push(name);
    await inBatches(books, async (book) => {
      for await (const { raw } of shared.book(book).read({ onTrimmed: "skip" })) {
        text += `${Buffer.from(raw).toString("latin1")}\n`;
      }
    });
    return text;
  }

  private get all() {
    return this.admin.allTenants({ prefix: PREFIX });
  }

  private takeHandlings() {
    this.workers.checkRunning();
    for (const handling of this.workers.takeHandlings()) {
      const { tenant, handlings } = this.customers.get(handling.life)!;
      if (handling.tenant !== tenant.name) throw new Error(`${tenant.name}'s work was handled as ${handling.tenant}'s`);
      handlings.push(handling);
    }
  }
}

async function inBatches<Item>(items: Item[], use: (item: Item) => Promise<unknown>) {
  for (let at = 0; at < items.length; at += READS_AT_ONCE)
    await Promise.all(items.slice(at, at + READS_AT_ONCE).map(use));
}
