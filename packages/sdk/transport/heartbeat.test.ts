import { expect, test } from "vitest";
import { Heartbeat, SILENT_TICKS, type ByteCounts } from "./heartbeat.ts";

function states(ticks: number, counts: (tick: number) => ByteCounts) {
  const heartbeat = new Heartbeat();
  return Array.from({ length: ticks }, (_, tick) => heartbeat.tick(counts(tick)));
}

test("silence brings a ping, and then death within the deadline", () => {
  const seen = states(SILENT_TICKS, () => ({ queued: 0, sent: 0, received: 1 }));
  expect(seen).toEqual(["alive", "ping", "alive", "alive", "dead"]);
});

test("a connection that answers its pings lives", () => {
  expect(states(50, (tick) => ({ queued: 0, sent: 0, received: Math.floor(tick / 3) }))).not.toContain("dead");
});

test("an upload ahead of the ping is life for as long as it moves", () => {
  const seen = states(40, (tick) => ({ queued: 1000, sent: Math.min(tick, 30), received: 0 }));
  expect(seen.indexOf("dead")).toBeGreaterThan(30);
});

test("small messages that the system goes on taking are not", () => {
  expect(states(SILENT_TICKS, (tick) => ({ queued: tick * 99, sent: tick * 99, received: 0 }))).toContain("dead");
});
