import assert from "node:assert/strict";
import { checkHistory } from "../checkers/check-history.ts";
import type { History } from "../checkers/history.ts";
import { Replay } from "../checkers/replay.ts";
import { Client } from "./client.ts";
import { eraseAndVerify } from "./erasure.ts";
import { TENANT } from "./front.ts";
import { BOOKS } from "./workload.ts";
import type { World } from "./world.ts";

/** With no fault left: all work must finish, copies return to full and every gateway serve. Then every checker runs. */
export function settleAndVerify(world: World, history: History, clients: Client[], erases = false) {
  world.until("every call is answered", () => clients.every(({ unanswered }) => unanswered === 0));
  world.settle(() => world.missingCopy());
  if (erases) eraseAndVerify(world, clients[0]!);
  probeGateways(world, history);
  const { seq } = world.state;
  world.until("every subscriber has caught up", () =>
    history.subscriptions.every(({ cursor, endedMs }) => endedMs !== undefined || cursor >= seq),
  );
  world.settle(() => world.missingCopy());
  const replay = new Replay(world.ledger);
  const claims = [...world.agreement.claims.values()];
  const violations = [
    ...replay.reclaimedAlive,
    ...replay.checkIndexes(claims),
    ...checkHistory(history, replay.logOf(TENANT)),
  ];
  assert(violations.length === 0, firstOfEachChecker(violations).join("\n"));
}

function firstOfEachChecker(violations: string[]) {
  const checkers = violations.map((violation) => violation.split(":")[0]);
  return [...new Set(checkers)].map((checker) => violations[checkers.indexOf(checker)]);
}

/** Through each gateway, appends to the pinned book and reads every book whole. */
function probeGateways(world: World, history: History) {
  const running = world.all("gateway").filter(({ isScrapped }) => !isScrapped);
  world.settle(() =>
    running.map(({ gateway }) => (gateway ? gateway.whyNotReady() : "a gateway is starting")).find(Boolean),
  );
  const probes = running.map((machine) => new Client(world, history, `probe-${machine.name}`, 10_000, [machine]));
  const appends = probes.map((probe) => probe.append({ records: [{ book: "pinned" }] }));
  let unread = probes.length * BOOKS.length;
  const readWhole = (probe: Client, book: string) =>
    probe.read({ book, after: 0, limit: 10_000 }, ({ page }) => {
      if (page === undefined) world.clock.after(50, () => readWhole(probe, book));
      else unread--;
    });
  for (const probe of probes) for (const book of BOOKS) readWhole(probe, book);
  world.until("every gateway takes an append", () => appends.every(({ outcome }) => typeof outcome === "number"));
  world.until("every gateway gives every book", () => unread === 0);
}
