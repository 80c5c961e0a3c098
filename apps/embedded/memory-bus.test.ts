import { busConformance } from "../../test/conformance/bus.ts";
import { MemoryBus } from "./memory-bus.ts";

busConformance(async () => {
  const bus = new MemoryBus();
  return { near: bus, far: bus, settle: async () => {} };
});
