import assert from "node:assert/strict";
import { checkTenants } from "../checkers/check-tenants.ts";
import { Replay } from "../checkers/replay.ts";
import type { Client } from "./client.ts";
import { eraseAndVerify } from "./erasure.ts";
import type { Machine } from "./machine.ts";
import type { Tenant } from "./tenant.ts";
import type { World } from "./world.ts";

const PAUSE_MS = 50;

/**
 * With no fault left: all work must finish, copies return to full and every gateway serve. Then every checker runs.
 * The first tenant must have no quota, and never be deleted.
 */
export async function settleAndVerify(world: World, tenants: Tenant[], erases = false) {
  await world.until("every call is answered", () => tenants.every(({ isSettled }) => isSettled));
  await world.settle(() => world.missingCopy());
  if (erases) await eraseAndVerify(world);
  await probeGateways(world, tenants);
  const { seq } = world.state;
  const subscriptions = tenants.flatMap(({ history }) => history.subscriptions);
  await world.until("every subscriber has caught up", () =>
    subscriptions.every(({ cursor, endedMs }) => endedMs !== undefined || cursor >= seq),
  );
  await world.settle(() => world.missingCopy());
  const replay = new Replay(world.monitor);
  const claims = [...world.agreement.claims.values()];
  const violations = [
    ...replay.reclaimedAlive,
    ...replay.checkIndexes(claims),
    ...checkTenants(
      tenants.map(({ id, plan, history }) => ({ history, log: replay.logOf(id ?? replay.idOf(plan.name)) })),
    ),
  ];
  assert(violations.length === 0, firstOfEachChecker(violations).join("\n"));
}

function firstOfEachChecker(violations: string[]) {
  const checkers = violations.map((violation) => violation.split(":")[0]);
  return [...new Set(checkers)].map((checker) => violations[checkers.indexOf(checker)]);
}

/**
 * Through each gateway, appends to the first tenant, and gets its books whole and then its usage. The other active
 * tenants, and one idle one, are read through one gateway each.
 */
async function probeGateways(world: World, tenants: Tenant[]) {
  const running = world.all("gateway").filter(({ isLostForGood }) => !isLostForGood);
  await world.settle(() =>
    running.map(({ gateway }) => (gateway ? gateway.service.whyNotReady() : "a gateway is starting")).find(Boolean),
  );
  const [first, ...others] = tenants.filter(({ plan }, index) => !plan.isIdle || !tenants[index - 1]!.plan.isIdle);
  const probeOf = (tenant: Tenant, machine: Machine) =>
    tenant.addClient(`probe-${machine.name}`, { retryMs: 10_000, gateways: [machine] });
  const probes = [
    ...running.map((machine) => probeOf(first!, machine)),
    ...others.map((tenant) => probeOf(tenant, world.random.pick(running))),
  ];
  const appends = probes.slice(0, running.length).map((probe) => probe.append({ records: [{ book: "pinned" }] }));
  let unfinished = 0;
  /** A deleted tenant is asked once, and the checkers expect no answer. */
  const untilAnswered = (probe: Client, ask: (done: (answer: unknown) => void) => void) => {
    const attempt = () =>
      ask((answer) => (answer || probe.tenant.history.deletion ? unfinished-- : world.clock.after(PAUSE_MS, attempt)));
    unfinished++;
    attempt();
  };
  for (const probe of probes) {
    for (const book of probe.tenant.books)
      untilAnswered(probe, (done) => probe.read({ book, after: 0, limit: 10_000 }, ({ page }) => done(page)));
  }
  await world.until("every gateway takes an append", () => appends.every(({ outcome }) => typeof outcome === "number"));
  await world.until("every gateway gives every book", () => unfinished === 0);
  for (const probe of probes) untilAnswered(probe, (done) => probe.askUsage(({ usage }) => done(usage)));
  await world.until("every gateway gives every usage", () => unfinished === 0);
}
