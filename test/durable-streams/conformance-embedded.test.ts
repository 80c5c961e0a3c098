import { startServer } from "../../testbed/server.ts";
import { LONG_POLL_FLAGS, streamsConformance } from "./conformance.ts";

streamsConformance("Durable Streams on a single process", async () => {
  const { url, token } = await startServer({ args: LONG_POLL_FLAGS });
  return { urls: [url], token };
});
