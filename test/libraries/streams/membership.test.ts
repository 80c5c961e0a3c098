import fc from "fast-check";
import { expect, test } from "vitest";
import {
  type ControlEntry,
  initialState,
  foldControl,
  ownedBy,
  type GroupState,
  tagOf,
} from "../../../packages/sdk/libraries/membership/group-state.ts";
import { type ConditionalEntry, Membership } from "../../../packages/sdk/libraries/membership/membership.ts";

const LEASE_MS = 1000;
const STEP_MS = 50;

/** A control book that judges conditions as the index does, with members whose reads and writes can be held up. */
class World {
  readonly log: ControlEntry[] = [];
  readonly state: GroupState;
  readonly members: Model[] = [];
  nowMs = 0;
  private joined = 0;

  constructor(partitions: number) {
    this.state = initialState({ partitions, began: 0 });
  }

  join() {
    this.members.push(new Model(this, `m${this.joined++}`));
  }

  append({ entry, unless = [] }: ConditionalEntry) {
    if (unless.some(({ tag, after }) => this.log.slice(after).some((other) => tagOf(other) === tag))) return undefined;
    if (entry.type === "commit") {
      // An accepted commit may carry outputs, so it must be the owner's, and follow on from the last one.
      const { slots } = this.state;
      const strays = entry.marks.filter(
        ([at, cursor]) => slots[at]!.owner !== entry.member || slots[at]!.cursor !== cursor - 1,
      );
      if (strays.length > 0) throw new Error(`${entry.member} committed ${JSON.stringify(strays)} out of turn`);
    }
    foldControl(this.state, entry, this.log.push(entry), "");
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
    return this.members.map(({ core }) => ownedBy(this.state, core.id).length);
  }
}

class Model {
  readonly core: Membership;
  private readonly world: World;
  private readonly state: GroupState;
  private outbox: ConditionalEntry[] = [];
  private wroteThrough = 0;
  private beatAtMs = -Infinity;
  private isBeatOut = false;

  constructor(world: World, id: string) {
    this.world = world;
    this.core = new Membership(id, LEASE_MS);
    this.state = structuredClone(world.state);
    this.core.loaded(this.state, world.nowMs);
  }

  read() {
    const { log, nowMs } = this.world;
    for (const entry of log.slice(this.state.position)) {
      foldControl(this.state, entry, this.state.position + 1, "");
      this.core.saw(entry, nowMs);
    }
    if (!this.isBeatOut || this.outbox.length > 0) return;
    this.core.beatCameBack(this.state, this.beatAtMs, nowMs);
    this.isBeatOut = false;
  }

  decide() {
    const { core, state, outbox } = this;
    const { nowMs } = this.world;
    if (outbox.length > 0 || state.position < this.wroteThrough) return;
    const member = core.id;
    if (nowMs - this.beatAtMs >= core.beatEveryMs(state)) {
      outbox.push({ entry: { type: "beat", member, name: member, leaseMs: LEASE_MS } });
      [this.beatAtMs, this.isBeatOut] = [nowMs, true];
    }
    const marks = ownedBy(state, member).map((at): [number, number] => [at, state.slots[at]!.cursor + 1]);
    const commit: ControlEntry = { type: "commit", member, n: core.nextCommit(), basis: state.position, marks };
    // Twice, as after an answer that was lost.
    if (this.isBeatOut)
      outbox.push(...[commit, commit].map((entry) => ({ entry, unless: core.fence(state.position) })));
    const move = core.move(state);
    outbox.push(...(move ? [{ entry: move }] : []), ...core.evictions(state, nowMs));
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
      expect(world.state.members).toHaveLength(counts.length);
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
