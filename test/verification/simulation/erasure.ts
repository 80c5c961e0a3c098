import assert from "node:assert/strict";
import { decodeHead } from "../../../packages/log/batch.ts";
import { ENTRY_SERIES } from "../../../packages/log/ports.ts";
import { Replay } from "../checkers/replay.ts";
import { filledSlots } from "../checkers/slots.ts";
import type { Client } from "./client.ts";
import * as front from "./front.ts";
import type { World } from "./world.ts";

/** Starts what `weftlog reclaim` does, and does not see it through. */
export function startErasure(client: Client) {
  client.link.call(front.command({ type: "erase" }, 0), () => {});
  client.link.call(front.petition({ type: "erase", seq: client.position }), () => {});
}

/** Does what `weftlog reclaim` does, and then looks through every file for records that were dead before. */
export function eraseAndVerify(world: World, client: Client) {
  const { state } = world;
  const before = new Replay(world.ledger);
  const asked = state.seq + 1;
  // It will have missed both checkpoints, and with them the entries and headers that it needs.
  const absentee = world.all("gateway").filter(({ process }) => process !== undefined)[1];
  absentee?.crash();
  client.insist("the erasure is asked", front.command({ type: "erase" }, 0));
  world.until("two checkpoints follow the erasure", () => (state.olderCheckpoint?.erasedAt ?? 0) >= asked);
  const { seq } = state;
  client.insist("storage is told to erase", front.petition({ type: "erase", seq }));
  const servers = world.all("storage").filter(({ process }) => process !== undefined);
  world.until("every server has erased", () => servers.every(({ diskId }) => (world.erased.get(diskId) ?? 0) >= seq));
  world.trace.event("world", "erasure is verified");
  absentee?.start();
  for (const { name, disk } of servers) {
    for (const { series, bytes } of disk.values().filter((value) => value.series !== ENTRY_SERIES)) {
      const head = decodeHead(bytes)!;
      const dead = filledSlots(bytes).filter((slot) => before.isDead(head, slot));
      assert(dead.length === 0, `erasure: ${name} still has slots ${dead.join()} of batch ${series}.${head.number}`);
    }
  }
}
