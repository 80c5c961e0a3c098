import assert from "node:assert/strict";
import type { GatewayRole } from "../../../packages/vlog/role/gateway-role.ts";
import { type ShardWriter, SHARED_WINDOW_BYTES } from "../../../packages/vlog/write/shard-writer.ts";
import type { Process } from "./process.ts";
import type { World } from "./world.ts";

const SHARED_SLICE_SLOTS = 4096;

/**
 * Counts the states that only a gateway with several tenants gets into. They come too often in a real server to be
 * logged, so this looks at private fields, between the process's tasks. It changes nothing.
 */
export function watchSharing({ trace }: World, process: Process, gateway: GatewayRole) {
  const { bodies, indexer, writer } = {
    bodies: gateway["bodies"],
    indexer: gateway["indexer"],
    writer: gateway["writer"],
  };
  const [fetches, cache] = [bodies["fetches"], bodies["cache"]];
  const wasFull = new WeakMap<ShardWriter, number>();
  const lookAtLane = (lane: ShardWriter) => {
    const segment = lane["writing"]?.segment.id;
    if (wasFull.has(lane) && wasFull.get(lane) !== segment) trace.increment("seal meets a narrow window");
    wasFull.delete(lane);
    if (lane.queue.size === 0 || lane["window"].total < SHARED_WINDOW_BYTES) return;
    trace.increment("narrow window is full");
    wasFull.set(lane, segment!);
    const { bytes, submissions } = lane.unordered.at(-1)!;
    if (lane["window"].total - bytes.length >= SHARED_WINDOW_BYTES) trace.increment("light frame passes a full window");
    const waitingSinceMs = Math.min(...lane.queue["heap"]["items"].map(({ first }) => first!.item.arrivedMs));
    if (submissions[0]!.arrivedMs > waitingSinceMs) trace.increment("frame passes another tenant's in the fair queue");
  };
  process.inspect = () => {
    if (!gateway.weights.isShared) return;
    if (!writer.isIdle) writer["shardWriters"].forEach(lookAtLane);
    if (fetches["queue"].size > 0)
      trace.increment(fetches["turnBytes"] > 0 ? "fetch waits for its turn" : "fetch window is full");
    if (cache["lastEvicted"] && cache["owners"].size > 1) trace.increment("cache evicts among tenants");
    if (indexer["isWaiting"] && indexer["sliceSlots"] > SHARED_SLICE_SLOTS)
      trace.increment("fold stops after a short slice");
  };
  gateway.meter.ledger.onCharge = (victim, { culprit, resource, ms }) => {
    assert(
      victim !== culprit && ms > 0 && ms < Infinity,
      `ledger: tenant ${culprit} is charged ${ms} ms for ${victim}`,
    );
    trace.increment(`ledger charges for ${resource}`);
  };
}
