/** The console on a single process. Each area's tests are in a file of their own, and share this server and browser. */
import { describe } from "vitest";
import { newIssuer } from "../../testbed/issuer.ts";
import { startServer } from "../../testbed/server.ts";
import { fixingWork, health } from "./attention.ts";
import { auditTrail } from "./audit.ts";
import { invocations, stuckWork } from "./functions.ts";
import { narrowTokens } from "./narrow-tokens.ts";
import { outage } from "./outage.ts";
import { useSite } from "./pages.ts";
import { queues } from "./queues.ts";
import { browsing, records } from "./records.ts";
import { changingSettings } from "./settings.ts";
import { signingIn } from "./signing-in.ts";
import { tenants } from "./tenants.ts";
import { creatingTokens, revokingTokens } from "./tokens.ts";
import { watching } from "./watching.ts";

useSite(async () => {
  const issuer = await newIssuer();
  const server = await startServer({ args: issuer.args });
  return { url: server.url, token: server.token, server, issuer };
});

// These need a server without tenants, so they come first.
describe("health", health);
describe("signing in", signingIn);

// The first page lists what other tests leave behind, and this needs its own findings to be in sight.
describe("fixing work", fixingWork);

describe("tenants", tenants);
describe("changing settings", changingSettings);
describe("creating tokens", creatingTokens);
describe("invocations", invocations);
describe("stuck work", stuckWork);
describe("revoking tokens", revokingTokens);
describe("narrow tokens", narrowTokens);
describe("the audit trail", auditTrail);
describe("browsing", browsing);
describe("records", records);
describe("queues", queues);

describe("watching", watching);

// The server that this starts again ends with its test, so it comes last.
describe("an outage", outage);
