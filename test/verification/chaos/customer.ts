import { type Tenant, WeftlogError } from "../../../packages/sdk/index.ts";
import { isRetryable } from "../../../packages/sdk/internal/retry.ts";
import { appBookName } from "../../../packages/sdk/libraries/bookkeeping/book-names.ts";
import { retryOutages } from "../../../packages/sdk/libraries/bookkeeping/retry.ts";
import { END_TAG, type EndEntry } from "../../../packages/sdk/libraries/functions/core/records.ts";
import { functions } from "../../../packages/sdk/libraries/functions/index.ts";
import { queue } from "../../../packages/sdk/libraries/queue/index.ts";
import { store } from "../../../packages/sdk/libraries/store/index.ts";
import { processor } from "../../../packages/sdk/libraries/streams/index.ts";
import { collect } from "../../client/records.ts";
import type { Fates } from "../checkers/libraries.ts";
import type { CustomerHistory, CustomerKind, TimedOrder } from "../checkers/services.ts";
import { PATIENCE_MS } from "./patience.ts";
import type { Handling } from "./service-workers.ts";

const BOOKS = ["orders", "totals", "windows", "late", "payments"];
const KEYS = Array.from("abcdefg", (letter) => `secret-${letter}`);
/** Just within the hour that a processor allows by default. */
const AHEAD_MS = 55 * 60_000;
const BUSY_HANDLER_MS = 40;

/** One life of a tenant of the services. It only gives work, through its own handle, and runs no worker. */
export class Customer {
  readonly tenant: Tenant;
  readonly history: CustomerHistory;
  readonly handlings: Handling[] = [];
  /** In every record and job. `life` tells it from an earlier tenant of the same name, and the rest instructs the handlers. */
  readonly marks: { life: string; fails: boolean; takesMs: number };

  constructor(tenant: Tenant, life: number, kind: CustomerKind) {
    this.tenant = tenant;
    this.marks = { life: `secret-${life}`, fails: kind === "failing", takesMs: kind === "busy" ? BUSY_HANDLER_MS : 0 };
    this.history = {
      name: tenant.name,
      kind,
      orders: { fates: new Map(), log: [] },
      group: { handled: [] },
      processor: { outputs: [], states: {} },
      windows: { closed: [], late: [] },
      queue: { fates: new Map(), handled: [] },
      functions: { fates: new Map(), appended: [], results: [], count: 0 },
      ends: [],
    };
  }

  get hasWork() {
    return [this.history.orders, this.history.queue, this.history.functions].some(({ fates }) => fates.size > 0);
  }

  async create(log: string) {
    await patiently(() => this.tenant.create({ log }));
    await patiently(() => Promise.all(BOOKS.map((book) => this.tenant.book(book).create())));
  }

  order(count: number) {
    const timeMs = Date.now() + (this.history.kind === "ahead" ? AHEAD_MS : 0);
    return give(this.history.orders.fates, count, (id) => {
      const key = KEYS[id % KEYS.length]!;
      return this.tenant.book("orders").append({ key, data: { id, key, amount: 1 + (id % 9), timeMs, ...this.marks } });
    });
  }

  push(count: number, delayMs?: number) {
    const mail = queue(this.tenant, "mail");
    return give(this.history.queue.fates, count, (id) => mail.push({ id, ...this.marks }, { delayMs }));
  }

  /** Under its id a start may be repeated until it is known to have happened. */
  invoke(sleepMs: number) {
    const app = functions(this.tenant, "app");
    return give(this.history.functions.fates, 1, (id) =>
      patiently(() => app.start("pay", { id, sleepMs, ...this.marks }, { id: `${id}` })),
    );
  }

  /** Brings the history up to date. It only reads, since an append could wake a tenant whose wake-up was lost. */
  async observe() {
    const { history, tenant } = this;
    const handled = this.handlings.toSorted((a, b) => a.atMs - b.atMs);
    history.group.handled = handled.filter(({ what }) => what === "order").map(({ id }) => id);
    history.queue.handled = handled.filter(({ what }) => what === "job").map(({ id, message }) => ({ id, message }));
    if (history.orders.fates.size > 0) {
      history.orders.log = await this.read<TimedOrder>("orders");
      history.processor.outputs = await this.read("totals");
      history.windows = { closed: await this.read("windows"), late: await this.read("late") };
      // Each look-up takes several requests, so they wait until every output is there.
      const isSummed = history.processor.outputs.length >= history.orders.log.length;
      const keys = new Set(isSummed ? history.orders.log.map(({ key }) => key) : []);
      const totals = processor<TimedOrder, number>(tenant.book<TimedOrder>("orders"), "totals");
      for (const key of keys) history.processor.states[key] = await totals.get(key);
    }
    if (history.functions.fates.size > 0) {
      const ends = (await this.read<EndEntry>(appBookName("app"), END_TAG)).filter((end) => end.function === "pay");
      history.ends = ends.map(({ id }) => Number(id));
      history.functions.results = ends.map(({ value }) => value as number);
      history.functions.appended = (await this.records<number>("payments")).map(({ data }) => data);
      history.functions.count = (await store<number>(tenant, "accounts").get("invocations")) ?? 0;
    }
  }

  /** Asking for a queue's depth appends to it, so call this only once the workers have stopped. */
  async countLeft() {
    if (this.history.queue.fates.size === 0) return;
    const mail = queue(this.tenant, "mail");
    const { ready, delayed, inFlight, dead } = await mail.depth().finally(() => mail.close());
    this.history.queue.left = ready + delayed + inFlight + dead;
  }

  private async read<Data>(book: string, tag?: string) {
    return (await this.records<Data>(book, tag)).map(({ data, time }) => ({ ...data, loggedMs: Date.parse(time) }));
  }

  private records<Data>(book: string, tag?: string) {
    return collect(this.tenant.book<Data>(book).read({ tag, linearizable: true }));
  }
}

export function patiently<Value>(attempt: () => Promise<Value>) {
  return retryOutages(AbortSignal.timeout(PATIENCE_MS), attempt);
}

/** Makes calls side by side, and notes the fate of each. */
async function give(fates: Fates, count: number, call: (id: number) => Promise<unknown>) {
  const giveOne = async () => {
    const id = fates.size + 1;
    fates.set(id, "unknown");
    try {
      await call(id);
      fates.set(id, "done");
    } catch (error) {
      if (!(error instanceof WeftlogError && isRetryable(error))) throw error;
      if (error.code === "unavailable") fates.set(id, "refused");
    }
  };
  await Promise.all(Array.from({ length: count }, giveOne));
}
