/** The programs whose work a sample of the libraries interrupts. The maker and the tests run this same code. */
import { functions } from "../../packages/sdk/libraries/functions/index.ts";
import { queue } from "../../packages/sdk/libraries/queue/index.ts";
import { store } from "../../packages/sdk/libraries/store/index.ts";
import * as streams from "../../packages/sdk/libraries/streams/index.ts";
import { until } from "../../testbed/until.ts";

export const HOUR_MS = 3_600_000;
export const AGES_MS = 500 * 365 * 24 * HOUR_MS;

/** A short lease, since a test waits it out to take over from the maker's workers. */
const SHARING = { partitions: 2, leaseMs: 1000 };
const BY_TIME = { ...SHARING, eventTime: { of: ({ data }) => data.at, latenessMs: 10, late: { book: "late" } } };

export const billing = (tenant) => streams.consumerGroup(tenant.book("orders"), "billing", SHARING);

export function totals(tenant) {
  const handle = streams.processor(tenant.book("payments"), "totals", { ...SHARING, snapshotBytes: 200 });
  const running = handle.run(({ key, data }, step) => {
    step.state.set((step.state.get() ?? 0) + data);
    step.emit({ book: "totals", key, data: step.state.get() });
  });
  return { handle, running };
}

/** Starts windows, timers and joins over the books `trips` and `fuel`. Each writes to the book of its own name. */
export function startEventTime(tenant) {
  const [trips, fuel] = [tenant.book("trips"), tenant.book("fuel")];
  const sum = { initial: () => 0, add: (km, { data }) => km + data.km, merge: (a, b) => a + b };
  const running = (handle, run) => {
    run(handle).subscribe();
    return handle;
  };
  const windows = (book, window) =>
    running(streams.windows(trips, book, { ...BY_TIME, window }), (handle) =>
      handle.aggregate(sum, ({ key, start, end, value }, step) => step.emit({ book, data: [key, start, end, value] })),
    );
  return [
    windows("tumbling", streams.tumbling(100)),
    windows("sliding", streams.sliding(200, 100)),
    windows("sessions", streams.session(50)),
    running(streams.timedProcessor(trips, "timers", BY_TIME), (handle) =>
      handle.run({
        onRecord: (_trip, step) => step.setTimer(step.time + 60, "parked"),
        onTimer: ({ key, at }, step) => step.emit({ book: "timers", data: [key, at] }),
      }),
    ),
    running(streams.join(trips, fuel, "pairs", { ...BY_TIME, withinMs: 20 }), (handle) =>
      handle.run((trip, fill, step) => step.emit({ book: "pairs", data: [trip.data.km, fill.data.litres] })),
    ),
    running(streams.joinTable(trips, fuel, "lookups", SHARING), (handle) =>
      handle.run((trip, fill, step) => step.emit({ book: "lookups", data: [trip.data.km, fill?.data.litres ?? 0] })),
    ),
  ];
}

export const caughtUp = (handle) => until("no lag", async () => (await handle.describe().catch(ifMissing))?.lag === 0);

/** A worker makes its books when it starts. */
export function ifMissing(error) {
  if (error.code !== "not_found") throw error;
}

export const mail = (tenant) => queue(tenant, "mail", { partitions: 2, maxAttempts: 2, visibilityMs: HOUR_MS });

export const stock = (tenant) => store(tenant, "stock");

export const app = (tenant) => functions(tenant, "app", { keepSeconds: AGES_MS / 1000 });

/** `effect(name, key)` is the body of every step. */
export function serveApp(tenant, effect) {
  const step = (call, name) => call.step(name, ({ key }) => effect(`${call.id} ${name}`, key));
  return app(tenant).serve(
    {
      async sleeper(ms, call) {
        const before = await step(call, "before");
        await call.sleep(ms);
        return [before, await step(call, "after")];
      },
      async order(item, call) {
        const left = await call.transaction(stock(tenant), async (tx) => {
          tx.set(item, (await tx.get(item)) - 1);
          return tx.get(item);
        });
        await call.append({ data: `sold ${item}` });
        const declined = await call
          .step("decline", decline, { retry: { attempts: 1 } })
          .catch(({ message }) => message);
        return [left, declined, await call.invoke("charge", 400)];
      },
      charge: async (cents, call) => [cents, await call.step("pay", ({ key }) => effect("pay", key))],
      locker: (_input, call) =>
        call.lock("till", { ttlMs: HOUR_MS }, async ({ token, signal }) => ({
          token,
          hasExpired: signal.aborted,
          counted: await step(call, "count"),
        })),
      failer: decline,
    },
    { leaseMs: 1000 },
  );
}

function decline() {
  throw new Error("declined");
}

/** A request of the Durable Streams protocol. */
export function streamRequest({ url, token }, method, path, headers = {}, body?) {
  return fetch(`${url}/v1/tenants/streams/streams/${path}`, {
    method,
    headers: { authorization: `Bearer ${token}`, "content-type": "application/json", ...headers },
    ...(body !== undefined && { body: JSON.stringify(body) }),
  });
}

export const asProducer = (epoch, seq) => ({ "producer-id": "writer", "producer-epoch": epoch, "producer-seq": seq });
