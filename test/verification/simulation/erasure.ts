import assert from "node:assert/strict";
import { decodeHead } from "../../../packages/log/batch.ts";
import { ENTRY_SERIES } from "../../../packages/log/ports.ts";
import { Replay } from "../checkers/replay.ts";
import { filledSlots } from "../checkers/slots.ts";
import type { World } from "./world.ts";

/** Makes the call of `weftlog reclaim`, and then looks through every file for records that were dead before it. */
export async function eraseAndVerify(world: World) {
  const before = new Replay(world.monitor);
  // This gateway will miss both checkpoints, and with them the entries and headers that it needs to catch up.
  const absent = world.all("gateway").filter(({ process }) => process !== undefined)[1];
  absent?.crash();
  await world.admin.complete("cluster.reclaim", {});
  // The call does not wait for a server that the leader takes for down, such as one that has just started again.
  const { seq } = world.state.erasure;
  const servers = world.all("storage").filter(({ process }) => process !== undefined);
  await world.until("every server has erased", () =>
    servers.every(({ diskId }) => (world.erased.get(diskId) ?? 0) >= seq),
  );
  world.trace.event("world", "erasure is verified");
  absent?.start();
  for (const { name, disk } of servers) {
    for (const { series, bytes } of disk.values().filter((value) => value.series !== ENTRY_SERIES)) {
      const head = decodeHead(bytes)!;
      const dead = filledSlots(bytes).filter((slot) => before.isDead(head, slot));
      assert(dead.length === 0, `erasure: ${name} still has slots ${dead.join()} of batch ${series}.${head.number}`);
    }
  }
}
