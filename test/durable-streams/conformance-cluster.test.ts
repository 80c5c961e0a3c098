import { startCluster } from "../../testbed/cluster.ts";
import { LONG_POLL_FLAGS, streamsConformance } from "./conformance.ts";

streamsConformance("Durable Streams on a cluster, through two gateways in turn", () =>
  startCluster({ gateways: 2, policy: "replace", detectMs: 10_000, args: { gateway: LONG_POLL_FLAGS } }),
);
