import { beforeAll } from "vitest";
import { type Nats, startNats } from "../../testbed/nats.ts";
import { natsConformance } from "./peer.ts";

let nats: Nats;
beforeAll(async () => {
  nats = await startNats();
});

natsConformance(() => nats);
