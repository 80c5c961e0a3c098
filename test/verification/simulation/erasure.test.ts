import { expect, test } from "vitest";
import { erasurePolicy } from "../../../packages/vlog/janitor/deadline.ts";
import { DeadlineMonitor } from "./erasure-deadline.ts";
import type { Machine } from "./machine.ts";
import { Scenario } from "./scenario.ts";

const TAG = "a-name-to-erase";

/** Three copies with a quorum of two, so that the last server can miss batches and keep its seat. */
async function start() {
  const scenario = await Scenario.start({ gateway: { cacheBytes: 1, erasure: erasurePolicy(20) } }, { policy: "mask" });
  const [monitor, servers] = [new DeadlineMonitor(scenario), scenario.serversOf("s1")];
  const laggard = servers.at(-1)!;
  const withhold = (type: string, machines: Machine[]) =>
    scenario.network.block((message, _, to) => message.type === type && machines.includes(to));
  const appendTagged = () => scenario.append({ records: [{ book: "pinned", tags: [TAG] }] });
  const eraseUntilDoneBy = async (machines: Machine[]) => {
    scenario.clients[0]!.erase({ tag: TAG }, () => monitor.expectGone([TAG]));
    await scenario.until("they have erased", () => machines.every(({ diskId }) => scenario.erased.get(diskId)));
  };
  return { scenario, monitor, servers, laggard, withhold, appendTagged, eraseUntilDoneBy };
}

test("a server that has erased does so again after it copies from one that has not", async () => {
  const { scenario, monitor, servers, laggard, withhold, appendTagged, eraseUntilDoneBy } = await start();
  const lifts = [withhold("store", [laggard]), withhold("fetched", [laggard])];
  withhold("live-slots-reply", servers.slice(0, -1));
  await appendTagged();
  await eraseUntilDoneBy([laggard]);
  for (const lift of lifts) lift();
  await scenario.settle(() => scenario.missingCopy());
  scenario.heal();
  await scenario.until("erasure is complete", () => monitor.isSettled);
  expect(scenario.trace.count("erased texts are gone")).toBe(1);
});

test("a batch that waits in memory behind a gap is not written once it has been erased", async () => {
  const { scenario, servers, laggard, withhold, appendTagged, eraseUntilDoneBy } = await start();
  const lift = withhold("store", [laggard]);
  withhold("fetched", [laggard]);
  await scenario.append();
  await scenario.clock.runFor(scenario.plan.timing.retryMs);
  lift();
  await appendTagged();
  await eraseUntilDoneBy(servers);
  await scenario.verify();
  expect(Buffer.concat(laggard.disk.values().map(({ bytes }) => bytes)).includes(TAG)).toBe(false);
});
