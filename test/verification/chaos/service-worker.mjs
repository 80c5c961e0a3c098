/**
 * A worker process that runs a group, two processors, a queue and two functions for every tenant that its token reaches.
 * It prints a line of JSON for each record and job that it handles.
 */
import { setTimeout as sleep } from "node:timers/promises";
import { connect } from "weftlog";
import { functions } from "weftlog/functions";
import { queue } from "weftlog/queue";
import { store } from "weftlog/store";
import { consumerGroup, processor, tumbling, windows } from "weftlog/streams";

const { url, token, leaseMs } = JSON.parse(process.env.SERVICE);
const client = await patiently(() => connect({ url, token, silenceMs: 2500 }));
const all = client.allTenants();
const orders = all.book("orders");
const options = { leaseMs, concurrency: 4 };
const ofStreams = { leaseMs, partitions: 4, retry: { attempts: 2 } };

/** A worker may start during an outage. */
async function patiently(start) {
  for (; ; await sleep(250)) {
    try {
      return await start();
    } catch (error) {
      if (error.code !== "unavailable" && error.code !== "outcome_unknown") throw error;
    }
  }
}

/** The error quotes the tenant's data, as a real one may. */
async function work({ life, fails, takesMs }) {
  if (fails) throw new Error(`${life} cannot be handled`);
  if (takesMs > 0) await sleep(takesMs);
}

/** All processes of a machine share the monotonic clock, so their lines can be put in order. */
function print(what, tenant, { life, id }, message) {
  const atMs = Number(process.hrtime.bigint()) / 1e6;
  console.log(JSON.stringify({ what, tenant, life, id, message, worker: process.pid, atMs }));
}

function die(error) {
  console.error(error);
  process.exit(1);
}

consumerGroup(orders, "audit", { ...options, ...ofStreams })
  .consume(async ({ tenant, data }) => {
    await work(data);
    print("order", tenant, data);
  })
  .subscribe({ error: die });

processor(orders, "totals", { ...ofStreams, snapshotBytes: 500 })
  .run(async ({ data }, step) => {
    await work({ ...data, takesMs: data.takesMs / 4 });
    const total = (step.state.get() ?? 0) + data.amount;
    step.state.set(total);
    step.emit({ book: "totals", data: { id: data.id, total } });
  })
  .subscribe({ error: die });

const eventTime = { of: ({ data }) => data.timeMs, late: { book: "late" }, idleMs: 3000 };
windows(orders, "windows", { ...ofStreams, window: tumbling(1000), eventTime })
  .aggregate({ initial: () => [], add: (ids, { data }) => [...ids, data.id] }, ({ key, start, end, value }, step) => {
    step.emit({ book: "windows", data: { key, start, end, ids: value } });
  })
  .subscribe({ error: die });

queue(all, "mail", { maxAttempts: Infinity, visibilityMs: leaseMs })
  .work(async (data, { tenant, id }) => {
    await work(data);
    print("job", tenant, data, id);
  }, options)
  .closed.catch(die);

const served = {
  async pay({ id, sleepMs }, call) {
    const count = await call.transaction(store(all.tenant(call.tenant), "accounts"), async (tx) => {
      const next = ((await tx.get("invocations")) ?? 0) + 1;
      tx.set("invocations", next);
      return next;
    });
    await call.sleep(sleepMs);
    await call.invoke("note", id);
    return count;
  },
  note: (id, call) => call.append({ book: "payments", data: id }),
};
// A lost lease counts as a crash, and here it is never the invocation's doing.
const worker = await patiently(() => functions(all, "app").serve(served, { ...options, maxCrashes: 1000 }));
worker.closed.catch(die);
