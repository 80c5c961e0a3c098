/** The chaos run's workers and checker of services, with one fault of each kind. */
import { beforeAll, expect, test } from "vitest";
import { startCluster } from "../../testbed/cluster.ts";
import { until } from "../../testbed/until.ts";
import { Services } from "../verification/chaos/services.ts";
import { checkServices, type ServicesHistory } from "../verification/checkers/services.ts";

/** Long enough for a worker to close the tenant before the time is up. */
const DELAY_MS = 6000;

let history: ServicesHistory;

/** How many tenants have been listed for a visit at that time or later. */
function listedFrom(shared: string, timeMs: number) {
  return [...shared.matchAll(/"dueAtMs":(\d+)/g)].filter(([, dueAtMs]) => Number(dueAtMs) >= timeMs).length;
}

beforeAll(async () => {
  const cluster = await startCluster({ policy: "replace" });
  const admin = await cluster.connect();
  const services = await Services.start(admin, cluster.urls, 2);
  const { workers } = services;
  const members = async () => (await services.audit.describe().catch(() => undefined))?.members ?? [];
  const hasMembers = (count: number) =>
    until(
      `${count} workers`,
      async () => (await members()).filter(({ partitions }) => partitions.length > 0).length === count,
      undefined,
      200,
    );
  await hasMembers(2);
  await admin.logs.add("second");
  await until("both logs' shards", async () => (await admin.shards.list()).length === 2);

  const add = (count: number) =>
    Promise.all(Array.from({ length: count }, (_, n) => services.add(n % 2 ? "main" : "second")));
  const [failing, ahead] = [await services.add("main", "failing"), await services.add("second", "ahead")];
  const [busy, deleted] = [await services.add("second", "busy"), await services.add("main")];
  const [usual, sleepers] = [await add(4), await add(2)];
  const give = (customers = usual) => Promise.all(customers.flatMap((each) => [each.order(2), each.push(1)]));
  await Promise.all([give([failing, ahead, deleted, ...usual]), ...usual.slice(0, 2).map((each) => each.invoke(50))]);
  await Promise.all([busy.order(50), busy.push(50)]);
  await workers.freeze(0, () => Promise.all([give(), hasMembers(1)]));
  await services.delete(deleted);
  await give([await services.add("second", "usual", deleted.tenant.name)]);

  // Only the shared list can wake these, once every worker that has seen their jobs is gone.
  for (let delayMs = DELAY_MS, isClosed = false; !isClosed; delayMs *= 2) {
    const dueAtMs = Date.now() + delayMs;
    await Promise.all(sleepers.map((each) => each.push(1, delayMs)));
    const hasClosed = async () =>
      (isClosed = listedFrom(await services.sharedText("mail/"), dueAtMs) >= sleepers.length);
    await until("the tenants to close", async () => (await hasClosed()) || Date.now() > dueAtMs, undefined, 500);
  }
  await Promise.all([busy.order(50), busy.push(50)]);
  await workers.kill(0, () => workers.kill(1, () => give()));
  history = await services.finish();
});

test("workers that are frozen and killed do every tenant's work exactly, also on a log that was added under them", () => {
  expect(checkServices(history)).toEqual([]);
  expect(history.customers).toHaveLength(10);
  expect(history.shared).toContain("dueAtMs");
});

const ofKind = (copy: ServicesHistory, kind = "usual") => copy.customers.find((each) => each.kind === kind)!;
const closed = (copy: ServicesHistory) => ofKind(copy).windows.closed;

test.each<[string, RegExp, (copy: ServicesHistory) => unknown]>([
  ["an order that the group skips", /^groups: .* never handled/, (copy) => (ofKind(copy).group.handled = [])],
  ["a lost output", /^processors: .* is lost/, (copy) => ofKind(copy, "busy").processor.outputs.pop()],
  ["a wrong total", /^processors: the state/, (copy) => ofKind(copy).processor.states["secret-b"]!++],
  ["a window that stays open", /^windows: .* is lost/, (copy) => closed(copy).pop()],
  ["a window that closes twice", /closed twice/, (copy) => closed(copy).push({ ...closed(copy)[0]!, ids: [] })],
  ["a window that closes early", /before its end/, (copy) => (closed(copy)[0]!.loggedMs = closed(copy)[0]!.start)],
  ["an order in another key's window", /has order/, (copy) => (closed(copy)[0]!.key = "other")],
  [
    "an order that is late too soon",
    /was late/,
    (copy) => ofKind(copy, "ahead").windows.late.push({ id: 1, loggedMs: Date.now() }),
  ],
  ["a lost wake-up", /^queue: job 1 is lost/, (copy) => (copy.customers.at(-2)!.queue.handled = [])],
  ["a job that is never acknowledged", /left over/, (copy) => (ofKind(copy).queue.left = 1)],
  ["an invocation that ends twice", /^invocations: .* twice/, (copy) => ofKind(copy).ends.push(1)],
  ["an invocation that never ends", /^invocations: .* lost/, (copy) => ofKind(copy).ends.pop()],
  [
    "an output of a step that failed",
    /had an effect/,
    (copy) => ofKind(copy, "failing").processor.outputs.push({ id: 1, total: 2 }),
  ],
  ["a failing job that is dropped", /always fail/, (copy) => (ofKind(copy, "failing").queue.left = 0)],
  ["a failing tenant that is not reported", /are set aside/, (copy) => copy.setAside[0]!.pop()],
  ["a tenant's name in a shared book", /holds "customer-/, (copy) => (copy.shared += ofKind(copy).name)],
  [
    "a tenant's data in a shared book",
    /holds "secret-/,
    (copy) => (copy.shared += JSON.stringify(ofKind(copy).orders.log)),
  ],
])("the same run fails with %s", (_, violation, tamper) => {
  const copy = structuredClone(history);
  tamper(copy);
  expect(checkServices(copy)).toContainEqual(expect.stringMatching(violation));
});
