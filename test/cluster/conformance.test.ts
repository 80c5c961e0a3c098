import { beforeAll } from "vitest";
import { type Cluster, startCluster } from "../../testbed/cluster.ts";
import { clientConformance } from "../client/conformance.ts";

let cluster: Cluster;

beforeAll(async () => {
  cluster = await startCluster({ policy: "replace", shards: 2, detectMs: 2000 });
});

clientConformance("the client of a cluster", () => cluster.connect());

clientConformance("the client of a gateway that forwards", async () => {
  const forwarder = await cluster.add("gateway", { args: ["--logs", "another"] });
  await forwarder.ready();
  return cluster.connect({ url: forwarder.url });
});
