import { expect, test } from "vitest";
import { initialState } from "../membership/group-state.ts";
import { Membership } from "../membership/membership.ts";
import { SharedLease } from "./lease.ts";

test("log time does not fall when a heartbeat comes back late, so what was due stays due", () => {
  const membership = new Membership("a", 1000);
  const lease = new SharedLease({ membership, log: { settings: { id: "service" } } } as never);
  function beat(loggedMs: number) {
    const members = [{ id: "a", name: "a", leaseMs: 1000, seenAt: new Date(loggedMs).toISOString() }];
    membership.beatCameBack({ ...initialState({ partitions: 1, began: 0 }), members }, 0, performance.now());
    return lease.logTimeMs;
  }
  const before = beat(1e6);
  expect(beat(1e6 - 60_000)).toBeGreaterThanOrEqual(before);
  expect(beat(2e6)).toBeGreaterThan(2e6 - 1);
});
