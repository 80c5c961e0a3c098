import { setTimeout as sleep } from "node:timers/promises";
import { type Tenant, WeftlogError } from "../../../packages/sdk/index.ts";
import { isRetryable } from "../../../packages/sdk/internal/retry.ts";
import { retryOutages } from "../../../packages/sdk/libraries/bookkeeping/retry.ts";
import { type Call, functions } from "../../../packages/sdk/libraries/functions/index.ts";
import { queue } from "../../../packages/sdk/libraries/queue/index.ts";
import { store } from "../../../packages/sdk/libraries/store/index.ts";
import { consumerGroup, processor } from "../../../packages/sdk/libraries/streams/index.ts";
import { defer } from "../../../testbed/cleanup.ts";
import type { Random } from "../../../testbed/random.ts";
import { until } from "../../../testbed/until.ts";
import { collect } from "../../client/records.ts";
import type { Fates, LibraryHistory, Order, Transfer } from "../checkers/libraries.ts";
import { PATIENCE_MS } from "./patience.ts";

const KEYS = ["a", "b", "c", "d", "e"];
const ACCOUNTS = ["0", "1", "2", "3"];
const OPENING_BALANCE = 100;
/** Shorter than most faults, so that a worker behind a failed gateway is replaced, and wakes to find it so. */
const LEASE_MS = 1500;
const PARTITIONS = 4;
const PAUSE_MS = 300;
const POLL_MS = 200;

/** The libraries of one tenant, as one client has them. */
function handlesOf(tenant: Tenant) {
  const orders = tenant.book<Order>("orders");
  const options = { partitions: PARTITIONS, leaseMs: LEASE_MS };
  return {
    tenant,
    orders,
    group: consumerGroup(orders, "audit", options),
    totals: processor<Order, number>(orders, "totals", { ...options, snapshotBytes: 500 }),
    jobs: queue<number>(tenant, "jobs", { partitions: PARTITIONS, maxAttempts: Infinity, visibilityMs: LEASE_MS }),
    accounts: store<number>(tenant, "accounts"),
    app: functions(tenant, "app"),
  };
}

type Handles = ReturnType<typeof handlesOf>;

/** Each client runs a worker of every library, and gives them work. */
export class LibraryWorkload {
  readonly history: LibraryHistory;
  private readonly clients: Handles[];
  private readonly random: Random;
  private readonly incidents: string[];
  private readonly giving = new AbortController();
  private readonly working = new AbortController();
  private loops: Promise<void>[] = [];

  /** `tenants` is the same tenant through each client. The first must be patient enough to read the outcome. */
  constructor(tenants: Tenant[], random: Random, incidents: string[]) {
    this.clients = tenants.map(handlesOf);
    this.random = random;
    this.incidents = incidents;
    this.history = {
      name: tenants[0]!.name,
      orders: { fates: new Map(), log: [] },
      group: { handled: [] },
      processor: { outputs: [], states: {} },
      queue: { fates: new Map(), handled: [], left: 0 },
      store: { fates: new Map(), opening: ACCOUNTS.map(() => OPENING_BALANCE), log: [], snapshots: [] },
      functions: { fates: new Map(), appended: [], results: [], count: 0 },
    };
  }

  async start() {
    const { history } = this;
    const { tenant, accounts } = this.clients[0]!;
    await Promise.all([
      ...["orders", "totals", "transfers", "payments"].map((book) => tenant.book(book).create()),
      ...ACCOUNTS.map((key) => accounts.set(key, OPENING_BALANCE)),
    ]);
    defer(() => [this.giving, this.working].forEach((controller) => controller.abort()));
    await Promise.all(this.clients.map((client) => this.work(client)));
    this.loops = [
      this.give(history.orders.fates, (client, id) => this.order(client, id)),
      this.give(history.queue.fates, ({ jobs }, id) => jobs.push(id, { key: this.random.pick(KEYS) })),
      // Two, so that transactions conflict.
      this.give(history.store.fates, (client, id) => this.transfer(client, id)),
      this.give(history.store.fates, (client, id) => this.transfer(client, id)),
      this.give(history.functions.fates, (client, id) => this.invoke(client, id)),
      this.give(new Map(), async ({ accounts: bank }) => history.store.snapshots.push(await balancesOf(bank))),
    ];
  }

  /** Waits for all work to be done, and reads what it left. */
  async finish() {
    const { history } = this;
    const { tenant, group, totals, jobs, accounts, app } = this.clients[0]!;
    const signal = AbortSignal.timeout(PATIENCE_MS);
    const dataOf = async <Data>(book: string) =>
      (await collect(tenant.book<Data>(book).read({ linearizable: true, signal }))).map(({ data }) => data);
    const settle = (what: string, holds: () => Promise<boolean>) =>
      until(`${what} of ${history.name}`, holds, PATIENCE_MS, POLL_MS);
    let hasStopped = false;
    this.giving.abort();
    void Promise.all(this.loops).then(() => (hasStopped = true));
    await settle("the last calls", async () => hasStopped);

    history.orders.log = await dataOf<Order>("orders");
    await settle("the group", async () => (await group.describe()).lag === 0);
    await settle("the processor", async () => (await totals.describe()).lag === 0);
    history.processor.outputs = await dataOf("totals");
    for (const key of KEYS) history.processor.states[key] = await totals.get(key);

    await settle("the queue", async () => {
      const { ready, delayed, inFlight, dead } = await jobs.depth();
      history.queue.left = dead;
      return ready + delayed + inFlight === 0;
    });

    history.store.log = await dataOf<Transfer>("transfers");
    history.store.snapshots.push(await balancesOf(accounts));

    const ids = [...history.functions.fates.keys()];
    history.functions.results = await Promise.all(ids.map((id) => app.result<number>(`${id}`, { signal })));
    history.functions.appended = await dataOf("payments");
    history.functions.count = (await accounts.get("invocations")) ?? 0;
    this.working.abort();
  }

  private async work({ group, totals, jobs, accounts, app }: Handles) {
    const { history } = this;
    const { signal } = this.working;
    const ended = (what: string) => (error: unknown) => {
      if (!signal.aborted) this.incidents.push(`a ${what} of ${history.name} ended: ${String(error)}`);
    };
    const member = group.consume(({ data }) => void history.group.handled.push(data.id));
    const summing = totals.run(({ data: { id, amount } }, step) => {
      const total = (step.state.get() ?? 0) + amount;
      step.state.set(total);
      step.emit({ book: "totals", data: { id, total } });
    });
    const subscriptions = [
      member.subscribe({ error: ended("member") }),
      summing.subscribe({ error: ended("processor") }),
    ];
    signal.addEventListener("abort", () => subscriptions.forEach((each) => each.unsubscribe()));
    const consumer = jobs.work((id, job) => void history.queue.handled.push({ id, message: job.id }), { signal });
    consumer.closed.catch(ended("queue's worker"));
    const served = {
      async pay(id: number, call: Call) {
        const count = await call.transaction(accounts, async (tx) => {
          const next = ((await tx.get("invocations")) ?? 0) + 1;
          tx.set("invocations", next);
          return next;
        });
        await call.sleep(50);
        await call.invoke("note", id);
        return count;
      },
      note: (id: number, call: Call) => call.append({ book: "payments", data: id }),
    };
    // A lost lease counts as a crash, and here it is never the invocation's doing.
    const worker = await app.serve(served, { leaseMs: LEASE_MS, maxCrashes: 1000, signal });
    worker.closed.catch(ended("function's worker"));
  }

  /** Makes one call after another, through any client, and notes the fate of each. */
  private async give(fates: Fates, call: (client: Handles, id: number) => Promise<unknown>) {
    while (!this.giving.signal.aborted) {
      const id = fates.size + 1;
      fates.set(id, "unknown");
      try {
        await call(this.random.pick(this.clients), id);
        fates.set(id, "done");
      } catch (error) {
        if (this.working.signal.aborted) return;
        const isExcused = error instanceof WeftlogError && isRetryable(error);
        if (!isExcused) this.incidents.push(`a call of ${this.history.name} failed: ${String(error)}`);
        else if (error.code === "unavailable") fates.set(id, "refused");
      }
      await sleep(this.random.between(0, 2 * PAUSE_MS));
    }
  }

  private order({ orders }: Handles, id: number) {
    const key = this.random.pick(KEYS);
    return orders.append({ key, data: { id, key, amount: this.random.integer(1, 9) } });
  }

  /** It takes most of what is there, so a transaction that missed another would overdraw the account. */
  private transfer({ accounts }: Handles, id: number) {
    const from = this.random.integer(0, ACCOUNTS.length - 1);
    const to = (from + this.random.integer(1, ACCOUNTS.length - 1)) % ACCOUNTS.length;
    return accounts.transaction(async (tx) => {
      const [has, gets] = await tx.getMany([`${from}`, `${to}`]);
      const amount = Math.ceil(0.7 * has!);
      tx.set(`${from}`, has! - amount);
      tx.set(`${to}`, gets! + amount);
      tx.append({ book: "transfers", data: { id, from, to, amount } });
    });
  }

  /** Under its id a start may be repeated until it is known to have happened. */
  private invoke({ app }: Handles, id: number) {
    return retryOutages(this.working.signal, () => app.invoke("pay", id, { id: `${id}`, signal: this.working.signal }));
  }
}

async function balancesOf(accounts: Handles["accounts"]) {
  return (await accounts.getMany(ACCOUNTS)).map((balance) => balance ?? 0);
}
