import fc from "fast-check";
import { expect, test } from "vitest";
import { type Intent, Membership } from "../../../packages/sdk/libraries/streams/membership/membership.ts";
import {
  type Entry,
  firstRoster,
  fold,
  ownedBy,
  type Roster,
  tagOf,
} from "../../../packages/sdk/libraries/streams/membership/roster.ts";

const LEASE_MS = 1000;
const STEP_MS = 50;

/** A control book that judges conditions as the index does, with members whose reads and writes can be held up. */
class World {
  readonly log: Entry[] = [];
  readonly roster: Roster;
  readonly members: Model[] = [];
  nowMs = 0;
  private joined = 0;

  constructor(partitions: number) {
    this.roster = firstRoster({ partitions, began: 0 });
  }

  join() {
    this.members.push(new Model(this, `m${this.joined++}`));
  }

  append({ entry, unless = [] }: Intent) {
    if (unless.some(({ tag, after }) => this.log.slice(after).some((other) => tagOf(other) === tag))) return undefined;
    if (entry.type === "commit") {
      // An accepted commit may carry outputs, so it must be the owner's, and follow on from the last one.
      const { slots } = this.roster;
      const strays = entry.marks.filter(
        ([at, cursor]) => slots[at]!.owner !== entry.member || slots[at]!.cursor !== cursor - 1,
      );
      if (strays.length > 0) throw new Error(`${entry.member} committed ${JSON.stringify(strays)} out of turn`);
    }
    fold(this.roster, entry, this.log.push(entry), "");
    return this.log.length;
  }

  run(forMs: number, members = this.members) {
    for (const endMs = this.nowMs + forMs; this.nowMs < endMs; this.nowMs += STEP_MS) {
      for (const act of ["read", "decide", "write"] as const) for (const member of members) member[act]();
    }
  }

  /** Gives how many partitions were claimed meanwhile. */
  settle() {
    const from = this.log.length;
    this.run(2 * LEASE_MS);
    return this.log.slice(from).flatMap((entry) => (entry.type === "claim" ? entry.partitions : [])).length;
  }

  counts() {
    return this.members.map(({ core }) => ownedBy(this.roster, core.id).length);
  }
}

class Model {
  readonly core: Membership;
  private readonly world: World;
  private readonly roster: Roster;
  private outbox: Intent[] = [];
  private wroteThrough = 0;
  private beatAtMs = -Infinity;
  private isBeatOut = false;

  constructor(world: World, id: string) {
    this.world = world;
    this.core = new Membership(id, LEASE_MS);
    this.roster = structuredClone(world.roster);
    this.core.loaded(this.roster, world.nowMs);
  }

  read() {
    const { log, nowMs } = this.world;
    for (const entry of log.slice(this.roster.position)) {
      fold(this.roster, entry, this.roster.position + 1, "");
      this.core.saw(entry, nowMs);
    }
    if (!this.isBeatOut || this.outbox.length > 0) return;
    this.core.beatCameBack(this.roster, this.beatAtMs, nowMs);
    this.isBeatOut = false;
  }

  decide() {
    const { core, roster, outbox } = this;
    const { nowMs } = this.world;
    if (outbox.length > 0 || roster.position < this.wroteThrough) return;
    const member = core.id;
    if (nowMs - this.beatAtMs >= core.beatEveryMs(roster)) {
      outbox.push({ entry: { type: "beat", member, name: member, leaseMs: LEASE_MS } });
      [this.beatAtMs, this.isBeatOut] = [nowMs, true];
    }
    const marks = ownedBy(roster, member).map((at): [number, number] => [at, roster.slots[at]!.cursor + 1]);
    const commit: Entry = { type: "commit", member, n: core.nextCommit(), basis: roster.position, marks };
    // Twice, as after an answer that was lost.
    if (this.isBeatOut)
      outbox.push(...[commit, commit].map((entry) => ({ entry, unless: core.fence(roster.position) })));
    const move = core.move(roster);
    outbox.push(...(move ? [{ entry: move }] : []), ...core.evictions(roster, nowMs));
  }

  write() {
    for (const intent of this.outbox.splice(0)) this.wroteThrough = this.world.append(intent) ?? this.wroteThrough;
  }
}

const events = fc.array(
  fc.tuple(fc.constantFrom("join", "crash", "freeze", "rewind", "read", "decide", "write", "run"), fc.nat(99)),
  { maxLength: 60, size: "max" },
);

test("whatever members do, only an owner commits, and they settle evenly with the fewest moves", () => {
  const property = fc.property(fc.integer({ min: 1, max: 17 }), events, (partitions, script) => {
    const world = new World(partitions);
    for (const [event, pick] of script) {
      const member = world.members[pick % world.members.length];
      if (event === "join" || member === undefined) world.join();
      else if (event === "crash") world.members.splice(world.members.indexOf(member), 1);
      else if (event === "rewind") world.append({ entry: { type: "rewind", cursor: 0 } });
      else if (event === "run") world.run(3 * STEP_MS);
      else if (event !== "freeze") member[event]();
      else {
        member.decide();
        world.run(
          pick * 20,
          world.members.filter((other) => other !== member),
        );
      }
    }
    const expectEven = () => {
      const counts = world.counts();
      expect(counts.reduce((sum, count) => sum + count)).toBe(partitions);
      expect(Math.max(...counts) - Math.min(...counts)).toBeLessThanOrEqual(1);
      expect(world.roster.members).toHaveLength(counts.length);
    };
    world.join();
    world.settle();
    expectEven();
    world.join();
    expect(world.settle()).toBe(Math.floor(partitions / world.members.length));
    expectEven();
    const [orphans] = world.counts();
    world.members.shift();
    expect(world.settle()).toBe(orphans);
    expectEven();
  });
  fc.assert(property, { numRuns: 40, ...(process.env.SEED && { seed: Number(process.env.SEED) }) });
});

test("an outage counts against nobody's lease, and a crash only once the lease is over", () => {
  const world = new World(4);
  world.join();
  world.join();
  world.settle();
  const evictions = () => world.log.filter(({ type }) => type === "leave").length;
  world.run(60 * LEASE_MS, []);
  world.run(LEASE_MS / 4, world.members.slice(0, 1));
  world.settle();
  world.members.pop();
  world.run(0.7 * LEASE_MS);
  expect(evictions()).toBe(0);
  world.run(0.5 * LEASE_MS);
  expect([evictions(), world.counts()]).toEqual([1, [4]]);
});
