import { startCluster } from "../../testbed/cluster.ts";
import { clientConformance } from "../client/conformance.ts";

const TWO_SHARDS = { policy: "replace", shards: 2, detectMs: 2000 } as const;

clientConformance("the client of a cluster", async () => (await startCluster(TWO_SHARDS)).connect());

clientConformance("the client of a gateway that forwards", async () => {
  const cluster = await startCluster(TWO_SHARDS);
  const forwarder = await cluster.add("gateway", { args: ["--logs", "another"] });
  await forwarder.ready();
  return cluster.connect({ url: forwarder.url });
});
