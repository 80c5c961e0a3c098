import { expect, test } from "vitest";
import { foldEntry } from "../../../packages/sdk/libraries/queue/core/fold.ts";
import { packState, unpackPart } from "../../../packages/sdk/libraries/queue/core/packing.ts";
import type { QueueAction, Arrival, QueueEntry } from "../../../packages/sdk/libraries/queue/core/records.ts";
import { QueueState } from "../../../packages/sdk/libraries/queue/core/state.ts";
import { Random } from "../../../testbed/random.ts";

const SEED = Number(process.env.SEED ?? Math.floor(Math.random() * 2 ** 31));
const MAX_ATTEMPTS = 3;

interface Plain {
  id: number;
  key: string | null;
  until: number;
  attempts: number;
  claim: number;
  out?: boolean;
  dead?: boolean;
}

/** The rules as docs/queue.md states them, over one plain list in the order of turns. */
class Model {
  list: Plain[] = [];

  apply(entry: QueueEntry, seq: number, now: number, admitted: Arrival[]) {
    const accepted = entry.type === "act" ? entry.actions.map((action) => this.act(action, now)) : [];
    for (const each of this.list) {
      if (each.out && each.until <= now) each.out = each.attempts >= MAX_ATTEMPTS ? this.bury(each) : false;
    }
    for (const [id, , key, until] of admitted) this.list.push({ id, key, until, attempts: 0, claim: 0 });
    const isFirst = (each: Plain) => !each.key || this.list.find(({ key, dead }) => key === each.key && !dead) === each;
    const ready = this.list.filter((each) => !each.dead && !each.out && each.until <= now && isFirst(each));
    if (entry.type !== "claim") return { accepted, claimed: [] };
    const rank = ({ id }: Plain) => (id % 2 === entry.prefer[0] ? 0 : 1);
    const claimed = ready.sort((a, b) => rank(a) - rank(b) || a.id - b.id).slice(0, entry.count);
    for (const each of claimed) {
      Object.assign(each, { out: true, until: now + entry.visibilityMs, claim: seq, attempts: each.attempts + 1 });
    }
    return { accepted, claimed: claimed.map(({ id, attempts }) => [id, attempts]) };
  }

  private act([verb, id, claim, ms]: QueueAction, now: number) {
    const each = this.list.find((message) => message.id === id)!;
    if (claim === undefined ? !each?.dead : each?.claim !== claim) return false;
    if (verb === "ack" || verb === "discard" || verb === "redrive") this.list.splice(this.list.indexOf(each), 1);
    if (verb === "redrive") this.list.push({ id, key: each.key, until: 0, attempts: 0, claim: 0 });
    if (verb === "extend") Object.assign(each, { out: true, until: now + ms });
    if (verb === "release") Object.assign(each, { out: false, until: 0, claim: 0, attempts: each.attempts - 1 });
    if (verb === "nack") Object.assign(each, { out: false, until: now + ms, claim: 0 });
    if (verb === "bury" || (verb === "nack" && each.attempts >= MAX_ATTEMPTS)) this.bury(each);
    return true;
  }

  private bury(each: Plain) {
    return Object.assign(each, { dead: true, out: false, claim: 0 }).out;
  }
}

function randomAction(random: Random, [id, claim]: [number, number]): QueueAction {
  const ms = random.integer(0, 20);
  return random.pick<QueueAction>([
    ["ack", id, claim],
    ["nack", id, claim, ms, "no"],
    ["nack", id, claim, 0, "no"],
    ["extend", id, claim, ms + 1],
    ["release", id, claim],
    ["bury", id, claim, "no"],
    ["redrive", id],
    ["discard", id],
  ]);
}

function restored(state: QueueState) {
  const copy = new QueueState(2);
  for (const part of packState(state)) unpackPart("jobs", copy, part);
  return copy;
}

function compare(seed: number) {
  const random = new Random(seed);
  const model = new Model();
  const pushes: Arrival[][] = [[], []];
  const taken = [0, 0];
  const receipts: [number, number][] = [[1, 1]];
  let state = new QueueState(2);
  for (let seq = 10, now = 1; seq < 2000; seq += 10, now += random.integer(0, 4)) {
    const partition = random.integer(0, 1);
    const key = random.chance(0.7) ? `k${partition}${random.integer(0, 2)}` : null;
    const line = pushes[partition]!;
    if (random.chance(0.4)) line.push([seq - 2 + partition, 1, key, random.chance(0.2) ? now + 15 : 0]);
    let entry: QueueEntry = {
      type: "act",
      actions: [0, 1].map(() => randomAction(random, random.pick(receipts.slice(-8)))),
    };
    let admitted: Arrival[] = [];
    if (random.chance(0.5)) {
      // As from a handle that lags: it starts before the cursor, and may end before it too.
      const to = random.integer(Math.max(line.length - 3, 0), line.length);
      const arrivals = line.slice(random.integer(0, taken[partition]!), to);
      const admissions = [{ partition, through: line[to - 1]?.[0] ?? 0, arrivals }];
      const [count, visibilityMs] = [random.integer(1, 3), random.integer(1, 30)];
      entry = { type: "claim", admissions, count, prefer: [partition], visibilityMs, maxAttempts: MAX_ATTEMPTS };
      admitted = line.slice(taken[partition], to);
      taken[partition]! += admitted.length;
    }
    const { accepted, claimed } = foldEntry(state, entry, seq, now);
    const outcome = { accepted, claimed: claimed.map(({ id, attempts }) => [id, attempts]) };
    expect(outcome, `SEED=${seed} at ${seq}`).toEqual(model.apply(entry, seq, now, admitted));
    expect(state.liveWeight, `SEED=${seed} at ${seq}`).toBe(model.list.length);
    for (const { id } of claimed) receipts.push([id, seq]);
    if (random.chance(0.1)) state = restored(state);
  }
}

test("the fold agrees with a plain model, also across snapshots", () => {
  for (let run = 0; run < 20; run++) compare(SEED + run);
});
