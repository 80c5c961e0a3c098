import { open } from "../../apps/cli/embedded.ts";
import { connect } from "../../packages/sdk/index.ts";
import { scratchDir } from "../support/scratch.ts";
import { startServer } from "../support/server.ts";
import { clientConformance } from "./conformance.ts";

clientConformance("the embedded client", () => open({ data: scratchDir() }));

clientConformance("the remote client", async () => {
  const { url, token } = await startServer();
  return connect({ url, token });
});
