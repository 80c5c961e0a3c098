/** What the console can do, on a cluster. These tests also run on a single process: see test/console. */
import { describe } from "vitest";
import { startCluster } from "../../testbed/cluster.ts";
import { deadServers, fixingWork, health } from "../console/attention.ts";
import { invocations } from "../console/functions.ts";
import { useSite } from "../console/pages.ts";
import { queues, queuesOnTwoGateways } from "../console/queues.ts";
import { browsing } from "../console/records.ts";
import { changingSettings } from "../console/settings.ts";
import { revokingTokens } from "../console/tokens.ts";

useSite(async () => {
  const cluster = await startCluster({ syncAlways: false, detectMs: 5000, gateways: 2, orderers: 2, storage: 4 });
  return { url: cluster.urls[0], token: cluster.token, cluster };
});

// These need the first page to themselves, so they come first.
describe("health", health);
describe("fixing work", fixingWork);

describe("changing settings", changingSettings);
describe("invocations", invocations);
describe("revoking tokens", revokingTokens);
describe("browsing", browsing);
describe("queues", queues);
describe("queues on two gateways", queuesOnTwoGateways);

// This kills servers, so it comes last.
describe("dead servers", deadServers);
