import { open } from "../../apps/embedded/index.ts";
import { connect } from "../../packages/sdk/index.ts";
import { scratchDir } from "../../testbed/scratch.ts";
import { startServer } from "../../testbed/server.ts";
import { clientConformance } from "./conformance.ts";

clientConformance("the embedded client", () => open({ data: scratchDir() }));

clientConformance("the remote client", async () => {
  const { url, token } = await startServer();
  return connect({ url, token });
});
