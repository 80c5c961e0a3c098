import { expect, test } from "vitest";
import { Visit } from "../pool/visit.ts";
import { OpenTenants } from "./open-tenants.ts";
import { Roster } from "./roster.ts";
import { SERVICE_PARTITIONS } from "./service-book.ts";
import { TenantTracker, type Tracked } from "./tenant-tracker.ts";

const DUE_AT_MS = 5000;
const change = (seq: number) => ({ id: 1, name: "acme", weight: 1, seq, time: 0 });

/** A tracker of every partition, with a visit under way for seq 7. A visit stays open until `close`. */
async function visiting() {
  const started: { entry: Tracked; visit: Visit; close: () => void }[] = [];
  const roster = new Roster();
  const visits = new OpenTenants<Tracked>({
    find: async () => [change(0)],
    start(entry) {
      const visit = new Visit({ seat: { usedMs: 0 } } as never);
      return { visit, ended: new Promise((close) => started.push({ entry, visit, close })) };
    },
    gone() {},
    tend: () => 0,
    failed() {},
  });
  const tracker = new TenantTracker(roster, visits);
  const terms = new Map(Array.from({ length: SERVICE_PARTITIONS }, (_, partition) => [partition, 1]));
  const log = { book: { tenant: { book: () => ({}) } } };
  const adopt = () => roster.adopt({ terms, log, notes: new Map(), leaving: new AbortController().signal } as never);
  await adopt();
  tracker.wake("main", change(7));
  visits.admit();
  const { entry, visit, close } = started[0]!;
  const catchUp = () => tracker.visited(entry, { outcome: { through: 7, dueAtMs: DUE_AT_MS }, waitingAt: 7 }, 0);
  async function countVisits() {
    const { ended } = visits.open.get(entry.id)!;
    close();
    await ended;
    return started.length;
  }
  return { roster, tracker, adopt, catchUp, countVisits, visit };
}

test("a wake-up that a visit has overtaken needs no other", async () => {
  const { tracker, catchUp, countVisits } = await visiting();
  catchUp();
  tracker.wake("main", change(7));
  expect([await countVisits(), tracker.nextDueAtMs]).toEqual([1, DUE_AT_MS]);
});

test("the same wake-up counts again once its partition was lost, and with it the uncommitted listing", async () => {
  const { roster, tracker, adopt, catchUp, countVisits } = await visiting();
  catchUp();
  roster.keepOnly(new Map());
  tracker.dropLost();
  await adopt();
  tracker.wake("main", change(7));
  expect(await countVisits()).toBe(2);
});

test("a wake-up between a visit's outcome and its closing does not wait for what is due later", async () => {
  const { tracker, catchUp, countVisits } = await visiting();
  catchUp();
  tracker.wake("main", change(8));
  expect([await countVisits(), tracker.nextDueAtMs]).toEqual([2, Infinity]);
});

test("a new tenant of the same name ends the visit to the old one, whose late wake-ups start none", async () => {
  const { roster, tracker, countVisits, visit } = await visiting();
  tracker.wake("other", { ...change(3), id: 2 });
  tracker.wake("main", change(9));
  expect([visit.ending.aborted, roster.uncommitted, await countVisits()]).toEqual([true, 1, 2]);
});
